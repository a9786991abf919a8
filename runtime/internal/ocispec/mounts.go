package ocispec

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"

	"podherd/internal/sorting"
)

// Bind puts a path of the node into the container.
type Bind struct {
	Source, Destination string
	ReadOnly            bool
	Propagation         v1.MountPropagationMode
	Options             []string // such as noexec
	// Device is set if the container may use the device that Source is.
	Device *specs.LinuxDeviceCgroup
}

var propagations = map[v1.MountPropagationMode]string{v1.MountPropagationHostToContainer: "rslave", v1.MountPropagationBidirectional: "rshared"}

// rootPropagation is the widest that any bind asks for.
func rootPropagation(binds []Bind) (widest string) {
	for _, bind := range binds {
		if widest != "rshared" {
			widest = cmp.Or(propagations[bind.Propagation], widest)
		}
	}
	return widest
}

// deviceRules denies every device but those that are bound, and those that the OCI runtime always allows.
func deviceRules(binds []Bind) []specs.LinuxDeviceCgroup {
	rules := []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}
	for _, bind := range binds {
		if bind.Device == nil {
			continue
		}
		rule := *bind.Device
		if rule.Access = "rw"; bind.ReadOnly {
			rule.Access = "r"
		}
		rules = append(rules, rule)
	}
	return rules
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
		options := append([]string{"rbind", cmp.Or(propagations[bind.Propagation], "rprivate"), access}, bind.Options...)
		all = append(all, specs.Mount{Destination: destination, Type: "bind", Source: bind.Source, Options: options})
	}
	sorting.Sort(all, func(a, b specs.Mount) int {
		return cmp.Compare(strings.Count(a.Destination, "/"), strings.Count(b.Destination, "/"))
	})
	return all
}
