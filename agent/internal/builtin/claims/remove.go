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
)

// The refusals of Remove.
var (
	ErrUnknown = errors.New("there is no such claim")
	ErrRefused = errors.New("it cannot be removed")
)

// Remove ends a claim's binding and deletes its folder, and returns the claim as it was.
// The data of a PersistentVolume stays. A claim that is still wanted starts afresh.
func (b *Book) Remove(namespace, name string) (apitypes.Claim, error) {
	was, err := b.unbind(key{Namespace: namespace, Name: name})
	if err == nil {
		err = os.RemoveAll(b.trash()) // with what a crash left there
	}
	if err != nil {
		return was, fmt.Errorf("claim %s/%s: %w", namespace, name, err)
	}
	return was, nil
}

// trash takes a folder in one step, so that no pod can find half of it.
func (b *Book) trash() string { return filepath.Join(b.cfg.DataDir, ".trash") }

func (b *Book) unbind(k key) (apitypes.Claim, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	r, bound := b.records[k]
	was := b.entry(k, b.users())
	switch {
	case !b.told:
		return was, fmt.Errorf("%w: the manifests have not been read yet", ErrRefused)
	case !bound && b.claim(k) == nil:
		return was, ErrUnknown
	case !bound:
		return was, fmt.Errorf("%w: it is not bound, so it has no data; remove it from its manifest", ErrRefused)
	case len(was.Pods) > 0:
		return was, fmt.Errorf("%w: it is in use by pod %s; remove that first", ErrRefused, strings.Join(was.Pods, ", pod "))
	case r.Volume == "":
		if err := b.discard(b.folder(k)); err != nil {
			return was, err
		}
	}
	if err := state.Remove(b.recordPath(k)); err != nil {
		return was, err
	}
	delete(b.records, k)
	delete(b.holders, k)
	b.settle()
	return was, nil
}

func (b *Book) discard(dir string) error {
	resolved, err := filepath.EvalSymlinks(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return state.Remove(dir) // it may be a link that leads nowhere
	} else if err != nil {
		return err
	}
	if mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(resolved)); err != nil {
		return err
	} else if len(mounts) > 0 {
		return fmt.Errorf("%w: something is mounted at %s; unmount it first", ErrRefused, mounts[0].Mountpoint)
	}
	if err := state.MakeDir(b.trash()); err != nil {
		return err
	}
	if err := os.Rename(dir, filepath.Join(b.trash(), rand.Text())); err != nil {
		return err
	}
	return nil
}
