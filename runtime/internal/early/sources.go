package early

import (
	"fmt"
	"slices"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"podherd/runtime/internal/volumes"
)

// Source is what a bind mount would get now. A container keeps what it got, whatever takes its place on the node.
type Source struct {
	Device, Inode uint64
	Flags         int64 // of the mount that it is in
}

// MountSources returns a Source for each bind mount. It fails if one has other mounts inside, which come and go.
func MountSources(mounts []specs.Mount) (sources []Source, err error) {
	binds := slices.DeleteFunc(slices.Clone(mounts), func(m specs.Mount) bool { return m.Type != "bind" })
	table, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	for _, bind := range binds {
		var file unix.Stat_t
		var mount unix.Statfs_t
		if err := unix.Stat(bind.Source, &file); err != nil {
			return nil, err
		} else if err := unix.Statfs(bind.Source, &mount); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(table, func(m *mountinfo.Info) bool {
			return m.Mountpoint != bind.Source && volumes.Within(m.Mountpoint, bind.Source)
		}) {
			return nil, fmt.Errorf("%s has mounts inside", bind.Source)
		}
		sources = append(sources, Source{Device: file.Dev, Inode: file.Ino, Flags: int64(mount.Flags)}) //nolint:unconvert // it has 32 bits on ARM
	}
	return sources, nil
}
