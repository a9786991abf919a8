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
)

// Claimed is where the data of a claim is.
type Claimed struct {
	// Volume has a hostPath, local or nfs source.
	Volume v1.PersistentVolumeSpec
	// FirstUse is set while a hostPath may still be created, and is called once it exists.
	FirstUse func() error
}

// setUpClaim leaves a link at dir, so that containers restart whatever becomes of the claim's file.
func (s Set) setUpClaim(ctx context.Context, source *v1.PersistentVolumeClaimVolumeSource, dir string) error {
	claimed, err := s.Claim(source.ClaimName)
	if err != nil {
		return err
	}
	var path string
	volume := claimed.Volume
	switch {
	case isBlock(volume):
		return fmt.Errorf("claim %q has volumeMode Block, so it belongs in volumeDevices and not in volumeMounts", source.ClaimName)
	case volume.NFS != nil:
		return mountNFS(ctx, volume.NFS, volume.MountOptions, dir)
	case volume.Local != nil:
		path = volume.Local.Path
	default:
		path = volume.HostPath.Path
	}
	switch err = reach(ctx, path, os.Stat); {
	case err != nil:
	case volume.Local != nil:
		if err = checkClaimExists(source.ClaimName, path); err == nil {
			err = setUpHostPath(&v1.HostPathVolumeSource{Path: path, Type: new(v1.HostPathDirectory)})
		}
		if err == nil && !source.ReadOnly {
			err = s.applyClaimFSGroup(path)
		}
	case claimed.FirstUse != nil:
		if err = setUpHostPath(volume.HostPath); err == nil {
			syncFolder(filepath.Dir(path)) // or a power cut would leave the record without the folder
			err = claimed.FirstUse()
		}
	default:
		if err = checkClaimExists(source.ClaimName, path); err == nil {
			err = setUpHostPath(volume.HostPath)
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(filepath.Dir(dir), 0o700), os.Symlink(path, dir))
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
