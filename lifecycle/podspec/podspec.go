// Package podspec answers pure questions about a pod's spec that several
// packages ask. Nothing in it blocks or changes its arguments.
package podspec

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// IsSidecar reports whether an entry of initContainers runs beside the apps.
func IsSidecar(init *v1.Container) bool {
	return init.RestartPolicy != nil && *init.RestartPolicy == v1.ContainerRestartPolicyAlways
}

// Containers returns the init containers and then the apps, in spec order.
// The pointers lead into spec.
func Containers(spec *v1.PodSpec) []*v1.Container {
	all := make([]*v1.Container, 0, len(spec.InitContainers)+len(spec.Containers))
	for i := range spec.InitContainers {
		all = append(all, &spec.InitContainers[i])
	}
	for i := range spec.Containers {
		all = append(all, &spec.Containers[i])
	}
	return all
}

// Ephemerals returns the ephemeral containers. The pointers lead into spec.
func Ephemerals(spec *v1.PodSpec) (all []*v1.Container) {
	for i := range spec.EphemeralContainers {
		all = append(all, (*v1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon))
	}
	return all
}

// Ephemeral returns the ephemeral container of that name, or nil.
func Ephemeral(spec *v1.PodSpec, name string) *v1.EphemeralContainer {
	for i := range spec.EphemeralContainers {
		if spec.EphemeralContainers[i].Name == name {
			return &spec.EphemeralContainers[i]
		}
	}
	return nil
}

// Container returns the init container, app or ephemeral container of that name, or nil.
func Container(spec *v1.PodSpec, name string) *v1.Container {
	for _, c := range append(Containers(spec), Ephemerals(spec)...) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

// FieldPath returns how an event refers to a container, as in "spec.containers{web}".
func FieldPath(spec *v1.PodSpec, name string) string {
	if slices.ContainsFunc(spec.InitContainers, func(c v1.Container) bool { return c.Name == name }) {
		return "spec.initContainers{" + name + "}"
	} else if Ephemeral(spec, name) != nil {
		return "spec.ephemeralContainers{" + name + "}"
	}
	return "spec.containers{" + name + "}"
}

// Port resolves a port number or the name of one of the container's own ports.
func Port(c *v1.Container, port intstr.IntOrString) (int, error) {
	if port.Type == intstr.Int {
		return int(port.IntVal), nil
	}
	for _, p := range c.Ports {
		if p.Name == port.StrVal {
			return int(p.ContainerPort), nil
		}
	}
	return 0, fmt.Errorf("container %q has no port named %q", c.Name, port.StrVal)
}

// Expand replaces each $(NAME) that lookup knows, in one pass. "$$" becomes
// "$"; everything else stays as written.
func Expand(text string, lookup func(name string) (string, bool)) string {
	var out strings.Builder
	for closable := true; ; {
		before, rest, found := strings.Cut(text, "$")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		var name, after string
		opened := strings.HasPrefix(rest, "(")
		if opened && closable { // a search that failed is not repeated, or the time would be quadratic
			name, after, closable = strings.Cut(rest[1:], ")")
		}
		switch {
		case strings.HasPrefix(rest, "$"):
			out.WriteByte('$')
			text = rest[1:]
		case opened && closable:
			value, known := lookup(name)
			if !known {
				value = "$(" + name + ")"
			}
			out.WriteString(value)
			text = after
		default:
			out.WriteByte('$')
			text = rest
		}
	}
}

// ClusterDomain ends the DNS name of every Service, and of every pod that has a subdomain.
const ClusterDomain = "cluster.local"
