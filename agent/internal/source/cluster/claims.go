package cluster

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/source/manifest/schema"
	"podherd/internal/apiserver"
	"podherd/lifecycle/podspec"
)

// awaitClaim polls, since a Node may not watch claims, until the pod can use the claim's volume or never will.
func (o *Objects) awaitClaim(ctx context.Context, pod *v1.Pod, name string, set func(apiserver.Object), fail func(error)) {
	for retry := apiserver.Backoff(); ; {
		volume, err := o.volumeOf(ctx, pod, name)
		if err == nil {
			set(volume)
			return
		}
		if fail(err); errors.Is(err, desired.ErrUnsupported) || !sleep(ctx, retry()) {
			return
		}
	}
}

func (o *Objects) volumeOf(ctx context.Context, pod *v1.Pod, name string) (*v1.PersistentVolume, error) {
	claim, err := o.cfg.Client.Claims(pod.Namespace).Get(ctx, name)
	if err == nil {
		err = checkClaim(pod, claim)
	}
	if err != nil {
		return nil, err
	}
	volume, err := o.cfg.Client.Volumes().Get(ctx, claim.Spec.VolumeName)
	if err != nil {
		return nil, err
	}
	if err := checkVolume(claim, volume, o.cfg.Node()); err != nil {
		return nil, fmt.Errorf("its volume %q %w", volume.Name, err)
	}
	return volume, nil
}

func checkClaim(pod *v1.Pod, claim *v1.PersistentVolumeClaim) error {
	ephemeral := slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Ephemeral != nil && podspec.EphemeralClaim(pod, v) == claim.Name })
	switch {
	case ephemeral && !metav1.IsControlledBy(claim, pod):
		return errors.New("it was not created for this pod, which is not its owner")
	case claim.DeletionTimestamp != nil && !slices.Contains(claim.Finalizers, "kubernetes.io/pvc-protection"):
		return errors.New("it is being deleted")
	case claim.Status.Phase != v1.ClaimBound || claim.Spec.VolumeName == "":
		return fmt.Errorf("it is not bound to a volume; its phase is %s", claim.Status.Phase)
	}
	return nil
}

// checkVolume's errors complete a sentence about the volume. node may be nil.
func checkVolume(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume, node *v1.Node) error {
	spec := &volume.Spec
	switch source := otherSource(spec.PersistentVolumeSource); {
	case spec.ClaimRef == nil || spec.ClaimRef.UID != claim.UID:
		return errors.New("is not bound to this claim")
	case source != "":
		return fmt.Errorf("needs a driver for %s, %w", source, desired.ErrUnsupported)
	case spec.CSI == nil && spec.VolumeMode != nil && *spec.VolumeMode == v1.PersistentVolumeBlock:
		return fmt.Errorf("has volumeMode Block and no CSI driver, %w", desired.ErrUnsupported)
	case len(spec.MountOptions) > 0 && (spec.Local != nil || spec.HostPath != nil):
		return fmt.Errorf("has mountOptions for a folder of the node, %w", desired.ErrUnsupported)
	case spec.NodeAffinity == nil || spec.NodeAffinity.Required == nil:
		return nil
	case node == nil:
		return errors.New("has a nodeAffinity, and the Node's labels are not known yet")
	}
	if matches, err := corev1.MatchNodeSelectorTerms(node, spec.NodeAffinity.Required); err != nil {
		return fmt.Errorf("has an invalid nodeAffinity: %w", err)
	} else if !matches {
		return errors.New("has a nodeAffinity that this node does not match")
	}
	return nil
}

// otherSource names a volume's type, unless it is one that podherd mounts.
func otherSource(source v1.PersistentVolumeSource) string {
	source.Local, source.HostPath, source.NFS, source.CSI = nil, nil, nil, nil
	fields := reflect.ValueOf(source)
	for _, f := range schema.Fields(fields.Type()) {
		if !fields.FieldByIndex(f.Index).IsZero() {
			return f.Name
		}
	}
	return ""
}
