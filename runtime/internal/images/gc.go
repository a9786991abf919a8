package images

import (
	"cmp"
	"context"
	"errors"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"

	"podherd/internal/sorting"
)

// By default garbage collection starts when the disk is fuller than highPercent, and ends at lowPercent.
const highPercent, lowPercent = 85, 80

// Prune removes the images that nothing uses: those that were pulled and, if asked, the imported ones.
func (s *Store) Prune(ctx context.Context, imported bool) ([]Info, error) {
	return s.prune(ctx, imported, func() bool { return true })
}

// prune takes the layers of unfinished pulls and then the oldest images, for as long as more returns true.
func (s *Store) prune(ctx context.Context, imported bool, more func() bool) (removed []Info, err error) {
	err = s.locks.Do(ctx, "pruning images", func() error {
		_, unreleased := s.releaseUnfinished(ctx, func(leases.Lease) bool { return !more() })
		all, err := s.List(ctx)
		if err != nil {
			return err
		}
		sorting.Sort(all, func(a, b Info) int { return a.Updated.Compare(b.Updated) })
		for _, image := range all {
			if len(image.UsedBy) > 0 || image.Imported && !imported || !more() {
				continue
			}
			if now, err := s.conn.ImageService().Get(ctx, image.Name); err != nil && !errdefs.IsNotFound(err) {
				return err
			} else if !now.UpdatedAt.Equal(image.Updated) {
				continue // removed, pulled or imported meanwhile
			}
			if err := s.remove(ctx, image); err == nil {
				removed = append(removed, image)
			} else if !errors.Is(err, ErrInUse) {
				return err
			}
		}
		return unreleased
	})
	return removed, err
}

// collectGarbage removes pulled images that nothing uses, if the disk is running low.
func (s *Store) collectGarbage(ctx context.Context) {
	log := s.conn.Logger
	highThreshold := float64(cmp.Or(s.cfg.GCHigh, highPercent)) / 100
	lowThreshold := min(float64(cmp.Or(s.cfg.GCLow, lowPercent))/100, highThreshold)
	folders, err := s.Folders(ctx)
	if err != nil || diskUsage(folders) <= highThreshold { // a lost containerd is reported elsewhere
		s.diskLow.Store(false)
		return
	}
	removed, err := s.prune(ctx, false, func() bool { return diskUsage(folders) > lowThreshold })
	for _, image := range removed {
		log.Info("removed an unused image, as the disk is running low", "image", image.Name)
	}
	diskLow := diskUsage(folders) > highThreshold
	switch known := s.diskLow.Swap(diskLow); {
	case known || !diskLow || ctx.Err() != nil:
	case err != nil:
		log.Warn("the disk is running low, and images cannot be removed", "reason", err)
	default:
		log.Warn("the disk is running low, and all remaining images are in use or were imported", "folder", folders[0])
	}
}

// Folders returns where containerd keeps packed and unpacked layers.
func (s *Store) Folders(ctx context.Context) ([]string, error) {
	return cached(s.cache, "storage folders", func() ([]string, error) { return s.storageFolders(ctx) })
}

// PruneWhile removes pulled images that nothing uses, oldest first, for as long as more returns true.
func (s *Store) PruneWhile(ctx context.Context, more func() bool) ([]Info, error) {
	return s.prune(ctx, false, more)
}

// storageFolders asks containerd where it keeps packed and unpacked layers.
func (s *Store) storageFolders(ctx context.Context) (folders []string, err error) {
	found, err := s.conn.IntrospectionService().Plugins(ctx, `type=="io.containerd.content.v1"`, `type=="io.containerd.snapshotter.v1",id=="overlayfs"`)
	for _, plugin := range found.GetPlugins() {
		if root := plugin.GetExports()["root"]; root != "" {
			folders = append(folders, root)
		}
	}
	return folders, err
}

// diskUsage returns the largest share in use, of blocks or of inodes.
func diskUsage(folders []string) (share float64) {
	for _, folder := range folders {
		var disk unix.Statfs_t
		if unix.Statfs(folder, &disk) != nil {
			continue
		}
		if disk.Blocks > 0 {
			share = max(share, 1-float64(disk.Bavail)/float64(disk.Blocks))
		}
		if disk.Files > 0 {
			share = max(share, 1-float64(disk.Ffree)/float64(disk.Files))
		}
	}
	return share
}
