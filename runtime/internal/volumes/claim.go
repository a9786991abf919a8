package volumes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
)

// Claimed is where the data of a claim is.
type Claimed struct {
	// Volume has a hostPath, local, nfs or csi source.
	Volume v1.PersistentVolumeSpec
	// FirstUse is set while a hostPath may still be created, and is called once it exists.
	FirstUse func() error
	// Provided is true of a folder that podherd made for the claim.
	Provided bool
	// Name is that of a cluster's PersistentVolume.
	Name string
}

// setUpClaim leaves a link at dir, so that containers restart whatever becomes of the claim's file.
func (s Set) setUpClaim(ctx context.Context, named v1.Volume, dir string) error {
	source, asDevice := named.PersistentVolumeClaim, s.isDevice(named.Name)
	claimed, err := s.Claim(source.ClaimName)
	if err != nil {
		return err
	}
	var path string
	switch volume := claimed.Volume; {
	case isBlock(volume) && !asDevice:
		return fmt.Errorf("claim %q has volumeMode Block, so it belongs in volumeDevices and not in volumeMounts", source.ClaimName)
	case !isBlock(volume) && asDevice:
		return fmt.Errorf("claim %q has volumeMode Filesystem, so it belongs in volumeMounts and not in volumeDevices", source.ClaimName)
	case volume.CSI != nil && s.Publish != nil:
		return s.setUpFromDriver(ctx, named, claimed, dir)
	case volume.NFS != nil && !asDevice:
		return mountNFS(ctx, volume.NFS, volume.MountOptions, dir)
	case volume.Local != nil:
		path = volume.Local.Path
	case volume.HostPath != nil:
		path = volume.HostPath.Path
	default:
		return fmt.Errorf("claim %q is bound to a volume of type %s, which podherd does not support", source.ClaimName, sourceType(volume.PersistentVolumeSource))
	}
	err = deadline.At(path).RunOnNode(ctx, func(step deadline.Step) error { return s.prepareClaimed(source, claimed, path, step) })
	if err == nil && claimed.FirstUse != nil && claimed.Volume.HostPath != nil && !asDevice {
		err = claimed.FirstUse()
	}
	if err != nil {
		return err
	}
	return link(path, dir)
}

func link(path, dir string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(dir), 0o700), os.Symlink(path, dir))
}

// prepareClaimed checks the path of a claim's volume, and creates it at its first use.
func (s Set) prepareClaimed(source *v1.PersistentVolumeClaimVolumeSource, claimed Claimed, path string, step deadline.Step) error {
	volume := claimed.Volume
	if isBlock(volume) {
		return setUpHostPath(blockDevice(path))
	}
	if volume.Local == nil && claimed.FirstUse != nil {
		defer syncFolder(filepath.Dir(path)) // or a power cut would leave the record without the folder
		return setUpHostPath(volume.HostPath)
	}
	if err := checkClaimExists(source.ClaimName, path); err != nil {
		return err
	}
	if volume.Local == nil {
		return setUpHostPath(volume.HostPath)
	}
	if err := setUpHostPath(&v1.HostPathVolumeSource{Path: path, Type: new(v1.HostPathDirectory)}); err != nil || source.ReadOnly {
		return err
	}
	return s.applyClaimFSGroup(path, claimed.Provided, step)
}

func checkClaimExists(claim, path string) error {
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the data of claim %q is missing from %s; put it back, or make that folder to start afresh", claim, path)
	}
	return err
}

// syncFolder is a best effort: not every filesystem can.
func syncFolder(path string) {
	if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Fsync(fd)
		_ = unix.Close(fd)
	}
}
