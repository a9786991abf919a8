package csi

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// mountsIn lists what is mounted at or below path, since some drivers stage in a folder of their own there.
// It does not touch path, where a dead mount may be.
func mountsIn(path string) ([]*mountinfo.Info, error) {
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return mountinfo.GetMounts(mountinfo.PrefixFilter(filepath.Join(parent, filepath.Base(path))))
}

// surelyUnmounted is false if the mount table cannot be read.
func surelyUnmounted(path string) bool {
	mounts, err := mountsIn(path)
	return err == nil && len(mounts) == 0
}

// noteMount follows a call that has succeeded. A driver need not mount anything, but one that has before must again.
func (w *volume) noteMount(path string, mounted *bool) error {
	mounts, err := mountsIn(path)
	if err != nil {
		return err
	} else if *mounted && len(mounts) == 0 {
		return fmt.Errorf("CSI driver %s reports success, but has not mounted %s again", w.record.Driver, path)
	}
	*mounted = len(mounts) > 0
	return nil
}

// detach unmounts without the driver, as far as it can.
func detach(path string) {
	mounts, _ := mountsIn(path)
	for _, m := range slices.Backward(mounts) {
		_ = unix.Unmount(m.Mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
}
