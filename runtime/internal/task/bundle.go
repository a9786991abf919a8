package task

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// bundleLink leads to containerd's folder for a task whose root filesystem may not be in the node's mount table.
func (t *Tasks) bundleLink(id string) string { return filepath.Join(t.dir(id), "bundle") }

// leftoverBundle is [Tasks.bundle] for a task of which runc may know nothing. It returns "" if there is none.
func (t *Tasks) leftoverBundle(id string) (string, error) {
	if bundle, err := os.Readlink(t.bundleLink(id)); err == nil {
		return bundle, nil
	}
	suffix := filepath.Join("/", t.Conn.Namespace, id, "rootfs")
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		found := strings.HasSuffix(m.Mountpoint, suffix)
		return !found, found
	})
	if err != nil || len(mounts) == 0 {
		return "", err
	}
	return filepath.Dir(mounts[0].Mountpoint), nil
}

// MoveRootfs calls move with the node's mount of a launched container's root filesystem, if its runtime has no more use for that.
func (t *Tasks) MoveRootfs(id string, h Handler, move func(mount string) error) error {
	if !h.IsKnown() { // a sandbox such as gVisor may serve its files from there
		return nil
	}
	bundle, err := t.bundle(id)
	if err != nil || bundle == "" {
		return err
	} else if err := os.Symlink(bundle, t.bundleLink(id)); err != nil && !os.IsExist(err) {
		return err
	}
	return move(filepath.Join(bundle, "rootfs"))
}
