package claims

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"podherd/agent/internal/desired"
)

// choose returns the volume for an unbound claim, nil if it may have a folder, or why it must wait.
// owners has the volumes that are bound, or named by a claim, by name.
func choose(claim *v1.PersistentVolumeClaim, volumes []*v1.PersistentVolume, owners map[string]key) (*v1.PersistentVolume, error) {
	named := claim.Spec.VolumeName
	var fitting []*v1.PersistentVolume
	for _, volume := range volumes {
		if named != "" && volume.Name != named {
			continue
		}
		if err := mismatch(claim, volume, owners); err == nil {
			fitting = append(fitting, volume)
		} else if named != "" || reservedFor(volume) == desired.NameOf(claim) {
			return nil, fmt.Errorf("persistentvolume %q %w", volume.Name, err)
		}
	}
	switch class := claim.Spec.StorageClassName; {
	case len(fitting) > 0:
		if i := slices.IndexFunc(fitting, func(v *v1.PersistentVolume) bool { return v.Spec.ClaimRef != nil }); i >= 0 {
			return fitting[i], nil
		}
		return slices.MinFunc(fitting, func(a, b *v1.PersistentVolume) int { return a.Spec.Capacity.Storage().Cmp(*b.Spec.Capacity.Storage()) }), nil
	case named != "":
		return nil, fmt.Errorf("persistentvolume %q not found", named)
	case modeOf(claim.Spec.VolumeMode) == v1.PersistentVolumeBlock:
		return nil, errors.New("no free PersistentVolume with volumeMode Block matches it, and a folder cannot stand in for a device")
	case claim.Spec.Selector != nil:
		return nil, errors.New("no free PersistentVolume matches its selector, class, size and access modes")
	case class != nil && *class == "":
		return nil, errors.New(`no free PersistentVolume matches its size and access modes, and storageClassName: "" rules out a local folder`)
	}
	return nil, nil
}

func reservedFor(volume *v1.PersistentVolume) key {
	if ref := volume.Spec.ClaimRef; ref != nil {
		return key{Namespace: cmp.Or(ref.Namespace, metav1.NamespaceDefault), Name: ref.Name}
	}
	return key{}
}

// mismatch says why a volume cannot serve a claim.
func mismatch(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume, owners map[string]key) error {
	own, want, have := desired.NameOf(claim), &claim.Spec, &volume.Spec
	paired := want.VolumeName == volume.Name || reservedFor(volume) == own
	class := *cmp.Or(want.StorageClassName, new(string))
	selector, _ := metav1.LabelSelectorAsSelector(cmp.Or(want.Selector, &metav1.LabelSelector{})) // checked with the manifest
	switch owner, taken := owners[volume.Name]; {
	case taken && owner != own:
		return fmt.Errorf("belongs to claim %s", owner)
	case have.ClaimRef != nil && reservedFor(volume) != own:
		return fmt.Errorf("is reserved for claim %s", reservedFor(volume))
	case modeOf(want.VolumeMode) != modeOf(have.VolumeMode):
		return fmt.Errorf("has volumeMode %s", modeOf(have.VolumeMode))
	case class != have.StorageClassName && !paired:
		return fmt.Errorf("has the storage class %q", have.StorageClassName)
	case !paired && (selector == nil || !selector.Matches(labels.Set(volume.Labels))):
		return errors.New("does not match the selector")
	case have.Capacity.Storage().Cmp(*want.Resources.Requests.Storage()) < 0:
		return errors.New("is smaller than the claim asks for")
	}
	for _, mode := range want.AccessModes {
		if !slices.Contains(have.AccessModes, mode) {
			return fmt.Errorf("lacks the access mode %s", mode)
		}
	}
	return nil
}

func modeOf(written *v1.PersistentVolumeMode) v1.PersistentVolumeMode {
	return *cmp.Or(written, new(v1.PersistentVolumeFilesystem))
}

// claimsOf returns the claims that a pod refers to.
func claimsOf(pod *v1.Pod) (keys []key) {
	for _, volume := range pod.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil {
			keys = append(keys, key{Namespace: pod.Namespace, Name: source.ClaimName})
		}
	}
	return keys
}
