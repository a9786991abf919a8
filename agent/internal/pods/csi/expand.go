package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/internal/apiserver"
)

const noNodeExpansion = "volume.kubernetes.io/node-expansion-not-required"

// expansion is what a claim's status asks of this node.
type expansion struct {
	size resource.Quantity
	// due says that the driver is to be called, and settled that it need not be. With neither, the resizer has the next step.
	due, settled bool
	// tracked says that the resizer keeps the claim's allocatedResourceStatuses, and recorded that the claim has the size already.
	tracked, recorded bool
}

func expansionOf(claim *v1.PersistentVolumeClaim, capacity resource.Quantity, atMount bool) expansion {
	has, step := claim.Status.Capacity.Storage(), claim.Status.AllocatedResourceStatuses[v1.ResourceStorage]
	if atMount && has.Cmp(capacity) >= 0 {
		return expansion{size: capacity, settled: true}
	} else if step == "" && claim.Status.AllocatedResources == nil {
		return expansion{size: capacity, due: true, recorded: has.Cmp(capacity) >= 0}
	}
	e := expansion{size: *claim.Status.AllocatedResources.Storage(), tracked: true}
	if e.recorded = step == "" && has.Cmp(e.size) >= 0; e.recorded { // by the resizer, or by another node that shares the volume
		e.due = slices.Contains(claim.Spec.AccessModes, v1.ReadWriteMany) && !metav1.HasAnnotation(claim.ObjectMeta, noNodeExpansion)
		e.settled = !e.due
	} else {
		e.due = step == v1.PersistentVolumeClaimNodeResizePending || step == v1.PersistentVolumeClaimNodeResizeInProgress
	}
	return e
}

// expand has the driver grow what is on a volume that has grown, and says so in the claim.
func (w *volume) expand(ctx context.Context, c *connection, u *use, o objects, atMount bool) error {
	ref := o.volume.ClaimRef
	claim, err := w.cfg.Client.Claims(ref.Namespace).Get(ctx, ref.Name)
	if err != nil {
		return fmt.Errorf("get claim %q: %w", ref.Name, err)
	}
	if w.record.Size == 0 {
		w.record.Size = claim.Status.Capacity.Storage().Value()
	}
	e := expansionOf(claim, *o.volume.Capacity.Storage(), atMount)
	switch {
	case e.settled && atMount: // the size stays, since the pods that were here first may still need an expansion
		return nil
	case e.settled, e.due && !c.can.expand && (!e.tracked || e.recorded):
		return w.saveSize(e)
	case !e.due, e.recorded && w.record.Size >= e.size.Value(): // a volume may be larger than its claim says
		return nil
	case u.ReadOnly:
		w.cfg.Record(u.Pod.object(), v1.EventTypeWarning, "FileSystemResizeFailed", fmt.Sprintf("Volume %q is not expanded, since it is read-only", u.Names[0]))
		return nil
	case e.tracked && !e.recorded:
		if claim, err = w.patchClaim(ctx, claim, func(s *v1.PersistentVolumeClaimStatus) { setStep(s, v1.PersistentVolumeClaimNodeResizeInProgress) }); err != nil {
			return err
		}
	}
	if err := w.callExpand(ctx, c, u, o, e); err != nil {
		var unrecorded error
		if e.tracked && isFinal(err) {
			_, unrecorded = w.patchClaim(ctx, claim, func(s *v1.PersistentVolumeClaimStatus) { markFailed(s, err) })
		}
		if w.growsOffline = status.Code(err) == codes.FailedPrecondition; w.growsOffline && atMount {
			return unrecorded // the pod can use it as it is
		}
		return errors.Join(err, unrecorded)
	}
	w.cfg.Record(u.Pod.object(), v1.EventTypeNormal, "FileSystemResizeSuccessful",
		fmt.Sprintf("MountVolume.NodeExpandVolume succeeded for volume %q %s", u.PersistentVolume, w.cfg.NodeName))
	if !e.recorded {
		if _, err := w.patchClaim(ctx, claim, func(s *v1.PersistentVolumeClaimStatus) { markExpanded(s, e.size) }); err != nil {
			return err
		}
	}
	return w.saveSize(e)
}

func (w *volume) saveSize(e expansion) error {
	if w.record.Size == e.size.Value() {
		return nil
	}
	w.record.Size = e.size.Value()
	return w.save()
}

func (w *volume) callExpand(ctx context.Context, c *connection, u *use, o objects, e expansion) error {
	if !c.can.expand {
		return status.Errorf(codes.Unimplemented, "NodeExpand is not supported by the CSI driver %s", w.record.Driver)
	}
	secrets, err := w.secrets(ctx, o.volume.CSI.NodeExpandSecretRef)
	if err != nil {
		return err
	}
	_, err = call(ctx, w, "NodeExpandVolume", c.NodeExpandVolume, &spec.NodeExpandVolumeRequest{
		VolumeId: w.record.Handle, VolumePath: u.Path, StagingTargetPath: cmp.Or(w.record.Staging, w.record.stagingPath(w.cfg.Root, u.request)),
		CapacityRange: &spec.CapacityRange{RequiredBytes: e.size.Value()}, VolumeCapability: o.capability(c.can, u.Block, nil), Secrets: secrets,
	})
	return err
}

// patchClaim fails if the claim has changed since it was read.
func (w *volume) patchClaim(ctx context.Context, claim *v1.PersistentVolumeClaim, change func(*v1.PersistentVolumeClaimStatus)) (*v1.PersistentVolumeClaim, error) {
	before, after := claim.DeepCopy(), claim.DeepCopy()
	before.ResourceVersion = ""
	change(&after.Status)
	patch, err := apiserver.Diff(before, after)
	if err == nil {
		after, err = w.cfg.Client.Claims(claim.Namespace).Subresource("status").Patch(ctx, claim.Name, patch)
	}
	if err != nil {
		return nil, fmt.Errorf("write the status of claim %q: %w", claim.Name, err)
	}
	return after, nil
}

func setStep(s *v1.PersistentVolumeClaimStatus, step v1.ClaimResourceStatus) {
	if s.AllocatedResourceStatuses == nil {
		s.AllocatedResourceStatuses = map[v1.ResourceName]v1.ClaimResourceStatus{}
	}
	s.AllocatedResourceStatuses[v1.ResourceStorage] = step
}

func markFailed(s *v1.PersistentVolumeClaimStatus, err error) {
	if code := status.Code(err); code == codes.InvalidArgument || code == codes.OutOfRange || code == codes.NotFound {
		setStep(s, v1.PersistentVolumeClaimNodeResizeInfeasible)
	}
	i := slices.IndexFunc(s.Conditions, func(c v1.PersistentVolumeClaimCondition) bool {
		return c.Type == v1.PersistentVolumeClaimNodeResizeError
	})
	if i < 0 {
		i = len(s.Conditions)
		s.Conditions = append(s.Conditions, v1.PersistentVolumeClaimCondition{Type: v1.PersistentVolumeClaimNodeResizeError, LastTransitionTime: metav1.Now()})
	}
	s.Conditions[i].Status, s.Conditions[i].Message = v1.ConditionTrue, "failed to expand pvc with "+err.Error()
}

func markExpanded(s *v1.PersistentVolumeClaimStatus, size resource.Quantity) {
	if s.Capacity == nil {
		s.Capacity = v1.ResourceList{}
	}
	s.Capacity[v1.ResourceStorage] = size
	delete(s.AllocatedResourceStatuses, v1.ResourceStorage)
	s.Conditions = slices.DeleteFunc(s.Conditions, func(c v1.PersistentVolumeClaimCondition) bool {
		return slices.Contains([]v1.PersistentVolumeClaimConditionType{
			v1.PersistentVolumeClaimResizing, v1.PersistentVolumeClaimFileSystemResizePending,
			v1.PersistentVolumeClaimControllerResizeError, v1.PersistentVolumeClaimNodeResizeError,
		}, c.Type)
	})
}
