package claims

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/state"
	"podherd/internal/deadline"
)

// mount says on which mount a volume's folder was last seen. It is a stored format.
type mount struct {
	Path  string `json:"path"`
	Point string `json:"point"`
}

// folderOf returns "" unless the claim has a PersistentVolume that is a folder of the node.
func folderOf(volume *v1.PersistentVolume, r record) string {
	switch {
	case volume == nil || r.Volume == "" || modeOf(volume.Spec.VolumeMode) == v1.PersistentVolumeBlock:
		return ""
	case volume.Spec.Local != nil:
		return volume.Spec.Local.Path
	case volume.Spec.HostPath != nil:
		return volume.Spec.HostPath.Path
	}
	return ""
}

// CheckMounted fails while the disk that holds a claim's data is not mounted, for a container that is about to start.
func (b *Binder) CheckMounted(pod *v1.Pod, name string) error {
	k := key{Namespace: pod.Namespace, Name: name}
	defer b.lockFiles(k)()
	b.mu.Lock()
	r := b.records[k]
	volume := b.volumeOf(r)
	b.mu.Unlock()
	if volume != nil && folderOf(volume, r) == "" { // it was edited to another type
		return nil
	}
	_, err := b.followMount(r, r.Mount.Path)
	return err
}

// noteMounts covers the claims that an earlier release bound, whose pods may run until the next reboot.
func (b *Binder) noteMounts() {
	b.mu.Lock()
	known := b.known()
	b.mu.Unlock()
	for _, k := range known {
		unlock := b.lockFiles(k)
		b.mu.Lock()
		r := b.records[k]
		path := folderOf(b.volumeOf(r), r)
		b.mu.Unlock()
		if r.Mount == (mount{}) {
			_, _ = b.followMount(r, path) // with no mount to compare, it cannot fail
		}
		unlock()
	}
}

// followMount fails if path has lost its mount, and otherwise records the one that it is on. The claim's files must be locked.
func (b *Binder) followMount(r record, path string) (record, error) {
	if path == "" {
		return r, nil
	}
	now, err := checkMount(r, path)
	if err != nil {
		return r, fmt.Errorf("the data of claim %q is out of reach: %w", r.Name, err)
	} else if now == r.Mount || r.Mount == (mount{}) && now.Point == "/" {
		return r, nil
	}
	next := r
	if next.Mount = now; b.save(next) != nil {
		return r, nil // a full disk must not stop the pod; the next start tries again
	}
	if len(now.Point) < len(r.Mount.Point) {
		_ = os.Remove(filepath.Join(path, state.UnmountedMarker)) // an edited path needs none
	}
	b.change(func() { b.records[r.key()] = next })
	return next, nil
}

// checkMount returns the recorded mount if it cannot tell: whoever uses the path reports that it is dead.
func checkMount(r record, path string) (mount, error) {
	table, err := mountinfo.GetMounts(nil)
	holder, target := holderOf(table, path), ""
	// On a file server that is dead, following links would hang.
	if err == nil && !deadline.IsRemote(holder.FSType) {
		target, err = deadline.Call(path, mountTimeout, func() (string, error) { return filepath.EvalSymlinks(path) })
		if holder = holderOf(table, cmp.Or(target, path)); errors.Is(err, fs.ErrNotExist) && r.Mount.Path != path {
			err = nil // a hostPath that is about to be created
		}
	}
	now := mount{path, holder.Mountpoint}
	switch {
	case err != nil:
		return r.Mount, nil //nolint:nilerr // see above
	case r.Mount.Path != path || target != "" && !strings.HasPrefix(target+"/", r.Mount.Point+"/"): // the path, or a link in it, leads elsewhere now
		return now, nil
	}
	return now, state.CheckMounted(path, r.Mount.Point, now.Point)
}

// holderOf returns the mount that holds path, going by its name alone.
func holderOf(table []*mountinfo.Info, path string) *mountinfo.Info {
	found := &mountinfo.Info{Mountpoint: "/"}
	for _, m := range table {
		if len(m.Mountpoint) >= len(found.Mountpoint) && strings.HasPrefix(filepath.Clean(path)+"/", m.Mountpoint+"/") {
			found = m
		}
	}
	return found
}
