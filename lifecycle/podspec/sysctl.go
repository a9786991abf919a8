package podspec

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// SysctlPath returns a sysctl's place under /proc/sys. The first "." or "/" in
// its name says which of the two separates the parts.
func SysctlPath(name string) string {
	if i := strings.IndexAny(name, "./"); i >= 0 && name[i] == '.' {
		return strings.NewReplacer(".", "/", "/", ".").Replace(name)
	}
	return name
}

// OwnsSysctl reports whether a sysctl belongs to a namespace that the pod does not share with the node.
func OwnsSysctl(spec *v1.PodSpec, name string) bool {
	path := SysctlPath(name)
	if strings.HasPrefix(path, "net/") {
		return !spec.HostNetwork
	}
	return !spec.HostIPC && slices.ContainsFunc([]string{"kernel/shm", "kernel/msg", "kernel/sem", "fs/mqueue/"},
		func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}
