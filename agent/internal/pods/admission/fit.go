package admission

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"podherd/lifecycle/podspec"
)

// tenant is a pod and what it takes of the node.
type tenant struct {
	pod      *v1.Pod
	requests v1.ResourceList
	ports    []v1.ContainerPort
}

func newTenant(pod *v1.Pod) tenant {
	return tenant{pod, podspec.Requests(&pod.Spec), podspec.HostPorts(&pod.Spec)}
}

func (t tenant) name() string { return t.pod.Namespace + "/" + t.pod.Name }

// NodeMisfit says why a pod does not belong on this node, even if it were empty.
func NodeMisfit(pod *v1.Pod, node *v1.Node) string {
	if name := pod.Spec.NodeName; name != "" && name != node.Name {
		return fmt.Sprintf("its nodeName is %q, and this node is %q (see --node-name)", name, node.Name)
	}
	for _, key := range slices.Sorted(maps.Keys(pod.Spec.NodeSelector)) {
		if value, has := node.Labels[key]; !has || value != pod.Spec.NodeSelector[key] {
			return fmt.Sprintf("its nodeSelector needs the label %s=%s, which this node does not have (see --node-labels)", key, pod.Spec.NodeSelector[key])
		}
	}
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !matches {
		return "this node's labels do not match its required node affinity (see --node-labels)"
	}
	repels := func(t *v1.Taint) bool { return t.Effect != v1.TaintEffectPreferNoSchedule }
	if taint, found := corev1.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, pod.Spec.Tolerations, repels, true); found {
		return fmt.Sprintf("it does not tolerate this node's taint %s", taint.ToString())
	}
	return ""
}

// crowding says why a pod does not fit beside the others.
func crowding(t tenant, node *v1.Node, others []tenant) string {
	slices.SortFunc(others, func(a, b tenant) int {
		return cmp.Or(cmp.Compare(a.pod.Namespace, b.pod.Namespace), cmp.Compare(a.pod.Name, b.pod.Name))
	})
	var reasons []string
	for _, name := range slices.Sorted(maps.Keys(t.requests)) {
		wanted, total := t.requests[name], node.Status.Allocatable[name]
		free := total.DeepCopy()
		for _, other := range others {
			free.Sub(other.requests[name])
		}
		if free.Sign() < 0 {
			free.Set(0)
		}
		if wanted.Cmp(free) > 0 {
			reasons = append(reasons, fmt.Sprintf("Insufficient %s: it requests %s, and other pods' requests leave %s of this node's %s", name, &wanted, &free, &total))
		}
	}
	for _, other := range others {
		if port, found := clash(t.ports, other.ports); found {
			reasons = append(reasons, fmt.Sprintf("host port %d/%s is taken by pod %s", port.HostPort, port.Protocol, other.name()))
		}
	}
	if why := affinityMisfit(t, node, others); why != "" {
		reasons = append(reasons, why)
	}
	return strings.Join(reasons, "; ")
}

// listenerClash keeps a port rule from quietly taking the traffic of a program on the node.
func listenerClash(pod *v1.Pod, listened []v1.ContainerPort) string {
	if port, found := clash(podspec.HostPorts(&pod.Spec), listened); found {
		return fmt.Sprintf("host port %d/%s is taken: a program on this node listens on it at %s", port.HostPort, port.Protocol, port.HostIP)
	}
	return ""
}

// clash returns the first of taken that overlaps one of wanted.
func clash(wanted, taken []v1.ContainerPort) (v1.ContainerPort, bool) {
	everywhere := func(p v1.ContainerPort) bool { return p.HostIP == "" || p.HostIP == "0.0.0.0" || p.HostIP == "::" }
	for _, a := range wanted {
		for _, b := range taken {
			if a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || everywhere(a) || everywhere(b)) {
				return b, true
			}
		}
	}
	return v1.ContainerPort{}, false
}

var safeSysctls = []string{
	"kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports", "net.ipv4.ip_unprivileged_port_start",
	"net.ipv4.ping_group_range", "net.ipv4.tcp_syncookies", "net.ipv4.tcp_fin_timeout", "net.ipv4.tcp_keepalive_time",
	"net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes", "net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem",
}

func forbiddenSysctl(spec *v1.PodSpec, unsafe []string) Hold {
	for _, sysctl := range spec.SecurityContext.Sysctls {
		path := podspec.SysctlPath(sysctl.Name)
		if !slices.ContainsFunc(slices.Concat(safeSysctls, unsafe), func(pattern string) bool {
			prefix, open := strings.CutSuffix(podspec.SysctlPath(pattern), "*")
			return path == prefix || open && strings.HasPrefix(path, prefix)
		}) {
			return Hold{"SysctlForbidden", fmt.Sprintf("sysctl %s is not among the safe ones; allow it with --allowed-unsafe-sysctls", sysctl.Name)}
		}
	}
	return Hold{}
}
