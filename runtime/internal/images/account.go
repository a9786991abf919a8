package images

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// Account is a user as an image's /etc/passwd and /etc/group know it.
type Account struct {
	UID, GID uint32
	Groups   []uint32 // its memberships, with GID
}

type accountKey struct{ snapshot, user string }

// Account resolves "user" or "user:group", each a name or a number. Empty means root.
func (s *Store) Account(ctx context.Context, image Image, user string) (Account, error) {
	user = cmp.Or(user, "0")
	key := accountKey{image.Snapshot, user}
	var account Account
	err := s.turns.take(ctx, "accounts of "+image.Snapshot, func() (err error) {
		account, err = s.accounts.get(key, func() (Account, error) { return s.lookUp(ctx, key) })
		return err
	})
	if err != nil {
		return Account{}, fmt.Errorf("look up user %q in the image: %w", user, err)
	}
	return account, nil
}

func (s *Store) lookUp(ctx context.Context, key accountKey) (Account, error) {
	snapshotter, err := s.conn.Snapshotter(ctx)
	if err != nil {
		return Account{}, err
	}
	view := containers.Container{Snapshotter: snapshotter, SnapshotKey: "podherd-view-" + rand.Text()}
	spec := specs.Spec{Root: &specs.Root{}, Process: &specs.Process{}, Linux: &specs.Linux{}}
	err = s.conn.Leased(ctx, func(ctx context.Context) error {
		snapshots := s.conn.SnapshotService(snapshotter)
		if _, err := snapshots.View(ctx, view.SnapshotKey, key.snapshot); err != nil {
			return err
		}
		defer func() { _ = snapshots.Remove(ctx, view.SnapshotKey) }() // or it goes with the lease
		name, _, _ := strings.Cut(key.user, ":")
		return oci.ApplyOpts(ctx, s.conn.Client, &view, &spec, oci.WithUser(key.user), oci.WithAdditionalGIDs(name))
	})
	found := spec.Process.User
	return Account{UID: found.UID, GID: found.GID, Groups: found.AdditionalGids}, err
}
