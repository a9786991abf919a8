package claims

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"

	"podherd/agent/internal/state"
	"podherd/internal/apitypes"
	"podherd/internal/deadline"
)

func refused(k key, format string, args ...any) error {
	return apitypes.Conflict(fmt.Sprintf("claim %s: it cannot be removed: ", k) + fmt.Sprintf(format, args...))
}

// Remove ends a claim's binding and deletes its folder, and returns the claim as it was.
// The data of a PersistentVolume stays. A claim that is still wanted is bound again, as a new one.
func (b *Binder) Remove(namespace, name string) (apitypes.Claim, error) {
	k := key{Namespace: namespace, Name: name}
	was, err := b.unbind(k)
	if err == nil {
		err = os.RemoveAll(b.trash()) // with what a crash left there
	}
	if err != nil {
		return was, fmt.Errorf("claim %s: %w", k, err)
	}
	return was, nil
}

// trash takes a folder in one step, so that no pod can find half of it.
func (b *Binder) trash() string { return filepath.Join(b.cfg.DataDir, ".trash") }

// unbind keeps a pod that comes meanwhile from using the claim, by the lock on its files.
func (b *Binder) unbind(k key) (apitypes.Claim, error) {
	defer b.lockFiles(k)()
	was, err := b.removable(k)
	if err == nil && was.Volume == "" {
		err = b.discard(k)
	}
	if err == nil {
		err = state.Remove(b.recordPath(k))
	}
	if err == nil {
		b.change(func() {
			delete(b.records, k)
			delete(b.holders, k)
		})
	}
	return was, err
}

func (b *Binder) removable(k key) (apitypes.Claim, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, bound := b.records[k]
	was := b.entry(k, b.users())
	switch {
	case b.claims == nil:
		return was, refused(k, "the manifests have not been read yet")
	case !bound && b.claims[k] == nil:
		return was, apitypes.NotFound(fmt.Sprintf("claim %s: there is no such claim", k))
	case !bound:
		return was, refused(k, "it is not bound, so it has no data; remove it from its manifest")
	case len(was.Pods) > 0:
		return was, refused(k, "it is in use by pod %s; remove that first", strings.Join(was.Pods, ", pod "))
	}
	return was, nil
}

func (b *Binder) discard(k key) error {
	dir := b.folder(k)
	resolved, err := deadline.Call(dir, mountTimeout, func() (string, error) { return filepath.EvalSymlinks(dir) })
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return state.Remove(dir) // it may be a link that leads nowhere
	case errors.Is(err, deadline.ErrExceeded):
		return refused(k, "%s does not answer; is it on a dead mount?", dir)
	case err != nil:
		return err
	}
	if mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(resolved)); err != nil {
		return err
	} else if len(mounts) > 0 {
		return refused(k, "something is mounted at %s; unmount it first", mounts[0].Mountpoint)
	}
	if err := state.MakeDir(b.trash()); err != nil {
		return err
	}
	return os.Rename(dir, filepath.Join(b.trash(), rand.Text()))
}
