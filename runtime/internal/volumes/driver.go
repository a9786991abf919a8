package volumes

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
)

// driversFolder is where CSI drivers mount, in the folder "volumes" of a pod's KubeletDir. Only they unmount there.
const driversFolder = "kubernetes.io~csi"

// Published is a volume that a CSI driver has mounted.
type Published struct {
	// Path is a folder, or the device of a block volume.
	Path string
	// ApplyFSGroup says that the pod's fsGroup is left to the node.
	ApplyFSGroup bool
}

func (s Set) setUpFromDriver(ctx context.Context, volume v1.Volume, claimed Claimed, dir string) error {
	published, err := s.Publish(ctx, volume, claimed)
	if err != nil {
		return err
	}
	if published.ApplyFSGroup {
		if err := s.ApplyFSGroup(ctx, published.Path); err != nil {
			return err
		}
	}
	return link(published.Path, dir)
}

// ApplyFSGroup applies the pod's fsGroup to what a driver has mounted at path.
func (s Set) ApplyFSGroup(ctx context.Context, path string) error {
	return deadline.At(path).RunOnNode(ctx, func(step deadline.Step) error { return s.applyClaimFSGroup(path, false, step) })
}
