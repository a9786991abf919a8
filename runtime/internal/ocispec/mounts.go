package ocispec

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Bind puts a path of the node into the container.
type Bind struct {
	Source, Destination string
	ReadOnly            bool
}

func mounts(binds []Bind) []specs.Mount {
	all := []specs.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc", Options: []string{"nosuid", "noexec", "nodev"}},
		{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "strictatime", "mode=755", "size=65536k"}},
		{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"}},
		{Destination: "/dev/mqueue", Type: "mqueue", Source: "mqueue", Options: []string{"nosuid", "noexec", "nodev"}},
		{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"nosuid", "noexec", "nodev", "ro"}},
		{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{"nosuid", "noexec", "nodev", "relatime", "ro"}},
	}
	for _, bind := range binds {
		destination, access := path.Join("/", bind.Destination), "rw"
		if bind.ReadOnly {
			access = "ro"
		}
		all = slices.DeleteFunc(all, func(m specs.Mount) bool {
			// Mounting into a /dev that is the node's would make files there.
			return m.Destination == destination || destination == "/dev" && m.Type != "bind" && strings.HasPrefix(m.Destination, "/dev/")
		})
		all = append(all, specs.Mount{Destination: destination, Type: "bind", Source: bind.Source, Options: []string{"rbind", "rprivate", access}})
	}
	slices.SortStableFunc(all, func(a, b specs.Mount) int {
		return cmp.Compare(strings.Count(a.Destination, "/"), strings.Count(b.Destination, "/"))
	})
	return all
}
