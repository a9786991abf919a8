package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/moby/sys/user"
)

// LookUpUser is a user as an image's /etc/passwd and /etc/group define it.
type User struct {
	UID, GID uint32
	Groups   []uint32 // its memberships, with GID
}

type userKey struct{ snapshot, user string }

// LookUpUser resolves "user" or "user:group", each a name or a number. Empty means root.
// The first time for an image and a user, it calls inspect to read the image's files.
func (s *Store) LookUpUser(ctx context.Context, image Image, name string, inspect func(read func(fs.FS) error) error) (User, error) {
	name = cmp.Or(name, "0")
	var resolved User
	err := s.locks.Do(ctx, "users of "+image.Snapshot, func() (err error) {
		resolved, err = cached(s.cache, userKey{image.Snapshot, name}, func() (found User, err error) {
			err = inspect(func(root fs.FS) (err error) {
				found, err = lookUpUser(root, name)
				return err
			})
			return found, err
		})
		return err
	})
	if err != nil {
		return User{}, fmt.Errorf("look up user %q in the image: %w", name, err)
	}
	return resolved, nil
}

// lookUpUser follows containerd's rules. Its own oci.WithUser would link in
// text/template, whose cost package apparmor explains.
func lookUpUser(root fs.FS, name string) (User, error) {
	root = regularFiles{root}
	who, group, hasGroup := strings.Cut(name, ":")
	uid, numeric, err := parseID(who)
	if err != nil {
		return User{}, err
	}
	entry, err := oci.UserFromFS(root, func(u user.User) bool { return numeric && u.Uid == int(uid) || !numeric && u.Name == who })
	known := err == nil
	if !known && (!numeric || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, oci.ErrNoUsersFound)) {
		return User{}, err
	}
	resolved := User{UID: uid}
	if known {
		resolved = User{UID: uint32(entry.Uid), GID: uint32(entry.Gid)}
	}
	if hasGroup {
		if resolved.GID, numeric, err = parseID(group); err == nil && !numeric {
			resolved.GID, err = oci.GIDFromFS(root, func(g user.Group) bool { return g.Name == group })
		}
		if err != nil {
			return User{}, err
		}
	}
	resolved.Groups = []uint32{resolved.GID}
	if !known {
		return resolved, nil
	}
	_, err = oci.GIDFromFS(root, func(g user.Group) bool {
		if g.Name != entry.Name && slices.Contains(g.List, entry.Name) && !slices.Contains(resolved.Groups, uint32(g.Gid)) {
			resolved.Groups = append(resolved.Groups, uint32(g.Gid))
		}
		return false // so that it shows every group
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, oci.ErrNoGroupsFound) {
		err = nil
	}
	return resolved, err
}

// regularFiles opens nothing else: opening a FIFO or a device of an image could block for good.
type regularFiles struct{ fs.FS }

func (r regularFiles) Open(name string) (fs.File, error) {
	if info, err := fs.Stat(r.FS, name); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("/%s is not a regular file", name)
	}
	return r.FS.Open(name)
}

// ReadLink and Lstat let containerd follow absolute links within the image.
func (r regularFiles) ReadLink(name string) (string, error)   { return fs.ReadLink(r.FS, name) }
func (r regularFiles) Lstat(name string) (fs.FileInfo, error) { return fs.Lstat(r.FS, name) }

func parseID(text string) (id uint32, numeric bool, err error) {
	number, err := strconv.ParseInt(text, 10, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		return 0, false, nil
	} else if number < 0 || number > math.MaxInt32 {
		return 0, true, fmt.Errorf("%s is out of range", text)
	}
	return uint32(number), true, nil
}
