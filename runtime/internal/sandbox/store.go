package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"podherd/runtime/internal/keylock"
)

// A Store holds sandboxes' mounts in a mount namespace of their own, which lasts without the agent. An OCI
// runtime reads and copies the node's mount table at every start, so a stored sandbox is in that table only
// while one of its containers starts. The namespace exists only while it holds a sandbox.
type Store struct {
	namespace mountNamespace
	root      atomic.Pointer[openRoot] // nil without the namespace
	lifetime  sync.RWMutex             // held for writing while that is made or removed
	sandboxes keylock.Locks            // by folder: held while its mounts change

	mu    sync.Mutex
	users map[string][]string // by folder: the containers that need its mounts on the node
}

type openRoot struct {
	file *os.File
	path string // which a program that the agent runs can use too
}

// storable are the mounts of a sandbox that may be in a Store.
var storable = []string{"net", "uts", "ipc", "shm"}

// OpenStore adopts the namespace that is pinned at the path, if there is one.
func OpenStore(pin string) (*Store, error) {
	st := &Store{namespace: mountNamespace(pin), users: map[string][]string{}}
	if Pinned(pin) {
		if err := st.open(); err != nil {
			return nil, fmt.Errorf("open the pods' sandboxes: %w", err)
		}
	}
	return st, st.removeIfEmpty()
}

// Close leaves the namespace as it is.
func (st *Store) Close() {
	st.lifetime.Lock()
	defer st.lifetime.Unlock()
	st.setRoot(nil)
}

func (st *Store) open() error {
	return st.namespace.enter(func() error {
		root, err := os.Open("/")
		if err == nil {
			st.setRoot(&openRoot{root, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), root.Fd())})
		}
		return err
	})
}

func (st *Store) setRoot(root *openRoot) {
	if old := st.root.Swap(root); old != nil {
		_ = old.file.Close()
	}
}

// path leads into the namespace. It is empty if there is none.
func (st *Store) path(names ...string) string {
	if st == nil {
		return ""
	} else if root := st.root.Load(); root != nil {
		return root.path + "/" + filepath.Join(names...)
	}
	return ""
}

// addFolder makes the namespace too, if that is missing.
func (st *Store) addFolder(name string) error {
	st.lifetime.RLock()
	added := Pinned(string(st.namespace)) && os.Mkdir(st.path(name), 0o700) == nil
	if st.lifetime.RUnlock(); added {
		return nil
	}
	st.lifetime.Lock()
	defer st.lifetime.Unlock()
	if !Pinned(string(st.namespace)) {
		if err := st.namespace.create(); err != nil {
			return errors.Join(err, st.namespace.remove())
		}
		st.setRoot(nil)
	}
	if st.root.Load() == nil {
		if err := st.open(); err != nil {
			return err
		}
	}
	return os.Mkdir(st.path(name), 0o700)
}

func (st *Store) removeIfEmpty() error {
	st.lifetime.Lock()
	defer st.lifetime.Unlock()
	if Pinned(string(st.namespace)) {
		if entries, err := os.ReadDir(st.path()); err != nil || len(entries) > 0 {
			return err
		}
	}
	st.setRoot(nil)
	return st.namespace.remove()
}

// change keeps other changes away from a sandbox's mounts, and the namespace in place.
func (st *Store) change(s Sandbox, do func() error) error {
	return st.sandboxes.Do(context.Background(), s.Dir, func() error {
		st.lifetime.RLock()
		defer st.lifetime.RUnlock()
		return do()
	})
}

// setUser records whether a container needs the sandbox's mounts on the node.
func (st *Store) setUser(s Sandbox, id string, needs bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.users[s.Dir] = slices.DeleteFunc(st.users[s.Dir], func(other string) bool { return other == id }); needs {
		st.users[s.Dir] = append(st.users[s.Dir], id)
	} else if len(st.users[s.Dir]) == 0 {
		delete(st.users, s.Dir)
	}
}

func (st *Store) hasUsers(s Sandbox) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	return len(st.users[s.Dir]) > 0
}

func (st *Store) forgetUsers(s Sandbox) {
	st.mu.Lock()
	defer st.mu.Unlock()
	delete(st.users, s.Dir)
}

func (s Sandbox) storedPath(name string) string { return s.Store.path(filepath.Base(s.Dir), name) }

// find returns a path to one of the sandbox's mounts that the agent can use for as long as the sandbox lasts.
func (s Sandbox) find(name string) string {
	if stored := s.storedPath(name); isMounted(stored) {
		return stored
	}
	return s.path(name)
}

// isMounted is for a storable mount.
func isMounted(path string) bool {
	if filepath.Base(path) != "shm" {
		return Pinned(path)
	}
	return isMountPoint(path)
}

// isMountPoint is for a mount of another filesystem than its folder's.
func isMountPoint(path string) bool {
	var mount, dir syscall.Stat_t
	return syscall.Stat(path, &mount) == nil && syscall.Stat(filepath.Dir(path), &dir) == nil && mount.Dev != dir.Dev
}

// storedMounts lists those that are also on the node, or those that are not.
func (s Sandbox) storedMounts(onNode bool) []string {
	return slices.DeleteFunc(slices.Clone(storable), func(name string) bool {
		return !isMounted(s.storedPath(name)) || isMounted(s.path(name)) != onNode
	})
}

// AddToStore copies the mounts of a new sandbox, its network's only if asked. After a failure it works as before.
func (s Sandbox) AddToStore(network bool) error {
	names := slices.DeleteFunc(slices.Clone(storable), func(name string) bool { return name == "net" && !network || !isMounted(s.path(name)) })
	copies, dir := mountCopies{}, filepath.Base(s.Dir)
	defer copies.close()
	if err := copies.take(s.Dir, names); err != nil {
		return err
	} else if err := s.Store.addFolder(dir); err != nil {
		return err
	}
	return s.Store.change(s, func() error {
		return s.Store.namespace.enter(func() (err error) {
			for _, name := range names {
				if path := filepath.Join(dir, name); name == "shm" {
					err = errors.Join(err, os.Mkdir(path, 0o700))
				} else {
					err = errors.Join(err, os.WriteFile(path, nil, 0o400))
				}
			}
			return errors.Join(err, copies.mountIn(dir))
		})
	})
}

// MountOnNode puts a stored sandbox's mounts where [Sandbox.Namespaces] and [Sandbox.Shm] say, for
// the start of one container. They stay until [Sandbox.Release] is called with the same id.
func (s Sandbox) MountOnNode(id string) error {
	if !s.IsStored() {
		return nil
	}
	s.Store.setUser(s, id, true)
	return s.Store.change(s, func() error {
		names, copies := s.storedMounts(false), mountCopies{}
		if len(names) == 0 {
			return nil
		}
		defer copies.close()
		if err := s.Store.namespace.enter(func() error { return copies.take(filepath.Base(s.Dir), names) }); err != nil {
			return err
		}
		return copies.mountIn(s.Dir)
	})
}

// Release says that the OCI runtime will no longer look for a container's mounts. It does not block.
func (s Sandbox) Release(id string) {
	if s.IsStored() {
		s.Store.setUser(s, id, false)
		go s.unmountOnNode() // each unmount waits for the other CPUs
	}
}

// unmountOnNode may fail: a mount that stays only slows the starts of others.
func (s Sandbox) unmountOnNode() {
	_ = s.Store.change(s, func() (err error) {
		for _, name := range s.storedMounts(true) {
			if !s.Store.hasUsers(s) {
				err = errors.Join(err, unix.Unmount(s.path(name), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW))
			}
		}
		return err
	})
}

// IsStored reports whether the sandbox is in its Store.
func (s Sandbox) IsStored() bool {
	_, err := os.Lstat(s.storedPath(""))
	return err == nil
}

// removeFromStore needs no unmount: deleting a mount point of another namespace detaches what is mounted there.
func (s Sandbox) removeFromStore() error {
	if !s.IsStored() {
		return nil
	} else if err := s.releaseAllRootfs(); err != nil {
		return err
	}
	err := s.Store.change(s, func() error {
		if err := ignoreMissing(os.Remove(s.Store.path(s.rootfsFolder()))); err != nil {
			return err
		}
		for _, name := range append(slices.Clone(storable), "") {
			if err := ignoreMissing(os.Remove(s.storedPath(name))); err != nil {
				return err
			}
		}
		return nil
	})
	s.Store.forgetUsers(s)
	return errors.Join(err, s.Store.removeIfEmpty())
}
