package daemon

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"time"

	diffapi "github.com/containerd/containerd/api/services/diff/v1"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/diff"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/mount"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
)

// Snapshotter names the snapshotter to use: overlayfs, unless containerd could not load it.
func (c *Conn) Snapshotter(ctx context.Context) (string, error) {
	if known := c.snapshotter.Load(); known != nil {
		return *known, nil
	}
	found, err := c.IntrospectionService().Plugins(ctx, `type=="io.containerd.snapshotter.v1",id=="overlayfs"`)
	if err != nil {
		return "", fmt.Errorf("list snapshotters: %w", err)
	}
	name := "overlayfs"
	if len(found.GetPlugins()) == 0 || found.GetPlugins()[0].GetInitErr() != nil {
		name = "native"
		c.Logger.Warn("containerd has no overlayfs here; each container gets a full copy of its image")
	}
	c.snapshotter.Store(&name)
	return name, nil
}

// Leased calls do with a lease that keeps what it makes from being collected.
// Unlike the client's own leases, it is also released after a cancellation.
func (c *Conn) Leased(ctx context.Context, do func(context.Context) error) error {
	lease := leases.Lease{ID: "podherd-" + rand.Text()}
	c.leases.Store(lease.ID, struct{}{})
	defer c.leases.Delete(lease.ID)
	creating, cancel := WithGrace(ctx)
	defer cancel()
	if _, err := c.LeasesService().Create(creating, leases.WithID(lease.ID), leases.WithLabel(OwnerLabel, c.Owner), leases.WithExpiration(24*time.Hour)); err != nil {
		return fmt.Errorf("create lease: %w", err)
	}
	defer func() {
		deleting, cancel := WithGrace(ctx)
		defer cancel()
		_ = c.LeasesService().Delete(deleting, lease) // if not now, then by SweepLeases
	}()
	return do(leases.WithLease(ctx, lease.ID))
}

// SweepLeases deletes the leases that a crash of the agent or of containerd left behind.
func (c *Conn) SweepLeases(ctx context.Context) error {
	all, err := c.LeasesService().List(ctx)
	if err != nil {
		return fmt.Errorf("list leases: %w", err)
	}
	for _, lease := range all {
		if _, used := c.leases.Load(lease.ID); !used && lease.Labels[OwnerLabel] == c.Owner {
			if err := IgnoreNotFound(c.LeasesService().Delete(ctx, lease)); err != nil {
				return fmt.Errorf("delete lease: %w", err)
			}
		}
	}
	return nil
}

// syncingDiff puts each unpacked layer on disk before its snapshot is
// committed. containerd syncs its database but not these files, so a power
// cut would otherwise leave a complete-looking image of empty files.
type syncingDiff struct{ conn *Conn }

func (d syncingDiff) service() containerd.DiffService {
	conn, _ := d.conn.Conn().(*grpc.ClientConn)
	return containerd.NewDiffServiceFromClient(diffapi.NewDiffClient(conn))
}

func (d syncingDiff) Compare(ctx context.Context, lower, upper []mount.Mount, opts ...diff.Opt) (imagespec.Descriptor, error) {
	return d.service().Compare(ctx, lower, upper, opts...)
}

func (d syncingDiff) Apply(ctx context.Context, layer imagespec.Descriptor, mounts []mount.Mount, opts ...diff.ApplyOpt) (imagespec.Descriptor, error) {
	applied, err := d.service().Apply(ctx, layer, mounts, opts...)
	if err != nil {
		return applied, err
	}
	for _, m := range mounts {
		if err := syncFilesystem(WritableDir(m)); err != nil {
			return applied, fmt.Errorf("sync layer %s: %w", layer.Digest, err)
		}
	}
	return applied, nil
}

// WritableDir returns the folder that takes the writes to a snapshot's mount.
func WritableDir(m mount.Mount) string {
	for _, option := range m.Options {
		if dir, ok := strings.CutPrefix(option, "upperdir="); ok {
			return dir
		}
	}
	return m.Source
}

func syncFilesystem(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return unix.Syncfs(int(dir.Fd()))
}
