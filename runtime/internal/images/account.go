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

// LookUpUser is a user as an image's /etc/passwd and /etc/group know it.
type User struct {
	UID, GID uint32
	Groups   []uint32 // its memberships, with GID
}

type accountKey struct{ snapshot, user string }

// LookUpUser resolves "user" or "user:group", each a name or a number. Empty means root.
// The first time for an image and a user, it calls inspect for a look at the image's files.
func (s *Store) LookUpUser(ctx context.Context, image Image, name string, inspect func(read func(fs.FS) error) error) (User, error) {
	name = cmp.Or(name, "0")
	var account User
	err := s.turns.take(ctx, "accounts of "+image.Snapshot, func() (err error) {
		account, err = s.accounts.get(accountKey{image.Snapshot, name}, func() (found User, err error) {
			err = inspect(func(root fs.FS) (err error) {
				found, err = lookUp(root, name)
				return err
			})
			return found, err
		})
		return err
	})
	if err != nil {
		return User{}, fmt.Errorf("look up user %q in the image: %w", name, err)
	}
	return account, nil
}

// lookUp follows containerd's rules. Its own oci.WithUser would link in
// text/template, whose cost package apparmor explains.
func lookUp(root fs.FS, name string) (User, error) {
	who, group, grouped := strings.Cut(name, ":")
	uid, numbered, err := parseID(who)
	if err != nil {
		return User{}, err
	}
	entry, err := oci.UserFromFS(root, func(u user.User) bool { return numbered && u.Uid == int(uid) || !numbered && u.Name == who })
	known := err == nil
	if !known && (!numbered || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, oci.ErrNoUsersFound)) {
		return User{}, err
	}
	account := User{UID: uid}
	if known {
		account = User{UID: uint32(entry.Uid), GID: uint32(entry.Gid)}
	}
	if grouped {
		if account.GID, numbered, err = parseID(group); err == nil && !numbered {
			account.GID, err = oci.GIDFromFS(root, func(g user.Group) bool { return g.Name == group })
		}
		if err != nil {
			return User{}, err
		}
	}
	account.Groups = []uint32{account.GID}
	if !known {
		return account, nil
	}
	_, err = oci.GIDFromFS(root, func(g user.Group) bool {
		if g.Name != entry.Name && slices.Contains(g.List, entry.Name) && !slices.Contains(account.Groups, uint32(g.Gid)) {
			account.Groups = append(account.Groups, uint32(g.Gid))
		}
		return false // so that it shows every group
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, oci.ErrNoGroupsFound) {
		err = nil
	}
	return account, err
}

func parseID(text string) (id uint32, numbered bool, err error) {
	number, err := strconv.ParseInt(text, 10, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		return 0, false, nil
	} else if number < 0 || number > math.MaxInt32 {
		return 0, true, fmt.Errorf("%s is out of range", text)
	}
	return uint32(number), true, nil
}
