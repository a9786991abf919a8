package ocispec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"
)

// Effective returns a container's security context, with the pod's values where it has none.
func Effective(pod *v1.Pod, c *v1.Container) v1.SecurityContext {
	var s v1.SecurityContext
	if c.SecurityContext != nil {
		s = *c.SecurityContext
	}
	inherited := cmp.Or(pod.Spec.SecurityContext, &v1.PodSecurityContext{})
	s.RunAsUser = cmp.Or(s.RunAsUser, inherited.RunAsUser)
	s.RunAsGroup = cmp.Or(s.RunAsGroup, inherited.RunAsGroup)
	s.RunAsNonRoot = cmp.Or(s.RunAsNonRoot, inherited.RunAsNonRoot)
	s.SeccompProfile = cmp.Or(s.SeccompProfile, inherited.SeccompProfile)
	s.AppArmorProfile = cmp.Or(s.AppArmorProfile, annotatedAppArmor(pod, c), inherited.AppArmorProfile)
	return s
}

// annotatedAppArmor reads the annotation that came before the field.
func annotatedAppArmor(pod *v1.Pod, c *v1.Container) *v1.AppArmorProfile {
	switch value := pod.Annotations[v1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix+c.Name]; value {
	case "":
		return nil
	case v1.DeprecatedAppArmorBetaProfileRuntimeDefault:
		return &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeRuntimeDefault}
	case v1.DeprecatedAppArmorBetaProfileNameUnconfined:
		return &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeUnconfined}
	default:
		name := strings.TrimPrefix(value, v1.DeprecatedAppArmorBetaProfileNamePrefix)
		return &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeLocalhost, LocalhostProfile: &name}
	}
}

// IsTrue reads an optional flag.
func IsTrue(flag *bool) bool { return flag != nil && *flag }

// UserName returns the "user" or "user:group" to look up in the image. It fails if that breaks runAsNonRoot.
func UserName(s v1.SecurityContext, imageUser string) (string, error) {
	user, group, _ := strings.Cut(imageUser, ":")
	if s.RunAsUser != nil {
		user, group = strconv.FormatInt(*s.RunAsUser, 10), ""
	}
	if s.RunAsGroup != nil {
		group = strconv.FormatInt(*s.RunAsGroup, 10)
	}
	user = cmp.Or(user, "0")
	switch uid, notNumber := strconv.ParseUint(user, 10, 32); {
	case !IsTrue(s.RunAsNonRoot):
	case notNumber != nil:
		return "", fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), cannot verify user is non-root", user)
	case uid == 0 && s.RunAsUser != nil:
		return "", errors.New("container's runAsUser breaks non-root policy")
	case uid == 0:
		return "", errors.New("container has runAsNonRoot and image will run as root")
	}
	return strings.TrimSuffix(user+":"+group, ":"), nil
}

// Groups returns a process's groups, given its own and its memberships in the image.
func Groups(pod *v1.PodSecurityContext, gid uint32, memberships []uint32) []uint32 {
	pod = cmp.Or(pod, &v1.PodSecurityContext{})
	groups := []uint32{gid}
	pod = cmp.Or(pod, &v1.PodSecurityContext{})
	if policy := pod.SupplementalGroupsPolicy; policy == nil || *policy != v1.SupplementalGroupsPolicyStrict {
		groups = append(groups, memberships...)
	}
	if pod.FSGroup != nil {
		groups = append(groups, uint32(*pod.FSGroup))
	}
	for _, group := range pod.SupplementalGroups {
		groups = append(groups, uint32(group))
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

// Node is what the node can grant to a container.
type Node struct {
	Capabilities []string
	Devices      []specs.LinuxDevice // needed only for a privileged container
}

// ApplySecurityContext applies all of a security context but the user and the profiles.
func ApplySecurityContext(spec *specs.Spec, s v1.SecurityContext, node Node) error {
	granted, err := capabilities(s, node.Capabilities)
	if err != nil {
		return err
	}
	spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: granted, Permitted: granted, Effective: granted}
	spec.Process.NoNewPrivileges = s.AllowPrivilegeEscalation != nil && !*s.AllowPrivilegeEscalation
	spec.Root.Readonly = IsTrue(s.ReadOnlyRootFilesystem)
	if IsTrue(s.Privileged) {
		applyPrivileged(spec, node.Devices)
	}
	return nil
}

func capabilities(s v1.SecurityContext, available []string) ([]string, error) {
	if IsTrue(s.Privileged) {
		return available, nil
	}
	granted := slices.DeleteFunc(slices.Clone(defaultCapabilities), func(name string) bool { return !slices.Contains(available, name) })
	if s.Capabilities == nil {
		return granted, nil
	}
	const all = "CAP_ALL"
	add, drop := withCapPrefix(s.Capabilities.Add), withCapPrefix(s.Capabilities.Drop)
	if slices.Contains(add, all) {
		granted = slices.Clone(available)
	}
	if slices.Contains(drop, all) {
		granted = nil
	}
	for _, name := range add {
		switch {
		case name == all || slices.Contains(granted, name) || slices.Contains(drop, name):
		case slices.Contains(available, name):
			granted = append(granted, name)
		default:
			return nil, fmt.Errorf("capability %s cannot be added: this node does not have it", name)
		}
	}
	return slices.DeleteFunc(granted, func(name string) bool { return slices.Contains(drop, name) }), nil
}

func withCapPrefix(list []v1.Capability) (names []string) {
	for _, name := range list {
		names = append(names, "CAP_"+strings.TrimPrefix(strings.ToUpper(string(name)), "CAP_"))
	}
	return names
}

func applyPrivileged(spec *specs.Spec, devices []specs.LinuxDevice) {
	linux := spec.Linux
	linux.MaskedPaths, linux.ReadonlyPaths = nil, nil
	linux.Namespaces = slices.DeleteFunc(linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == specs.CgroupNamespace })
	linux.Resources.Devices = []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}
	for _, device := range devices {
		if !slices.ContainsFunc(linux.Devices, func(d specs.LinuxDevice) bool { return d.Path == device.Path }) {
			linux.Devices = append(linux.Devices, device)
		}
	}
	for i, m := range spec.Mounts {
		if m.Type == "sysfs" || m.Type == "cgroup" {
			spec.Mounts[i].Options = append(slices.DeleteFunc(slices.Clone(m.Options), func(o string) bool { return o == "ro" }), "rw")
		}
	}
}
