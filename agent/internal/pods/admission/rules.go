package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	corev1 "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// unschedulable admits if there is no why.
func unschedulable(why string) lifecycle.Held {
	if why == "" {
		return admit
	}
	return lifecycle.Held{Reason: lifecycle.ReasonUnschedulable, Message: why}
}

// NodeRule holds a pod whose node name, selector, affinity or tolerations, with those of its class, rule out this node.
func NodeRule(node *v1.Node, classes Classes) Rule {
	return func(pod *v1.Pod) lifecycle.Held {
		pod, _ = withRuntimeClass(pod, classes(pod))
		return unschedulable(nodeMismatch(pod, node))
	}
}

// nodeMismatch says why a pod does not belong on this node, even if it were empty.
func nodeMismatch(pod *v1.Pod, node *v1.Node) string {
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

// NodeMismatch says why a pod does not belong on a node, whatever its RuntimeClass says now or after an edit.
func NodeMismatch(pod *v1.Pod, node *v1.Node) string {
	if class := pod.Spec.RuntimeClassName; class != nil && *class != "" { // which may tolerate any taint
		node = &v1.Node{ObjectMeta: node.ObjectMeta}
	}
	return nodeMismatch(pod, node)
}

// SchedulingGatesRule holds a pod that has a scheduling gate.
func SchedulingGatesRule(pod *v1.Pod) lifecycle.Held {
	if gates := pod.Spec.SchedulingGates; len(gates) > 0 {
		return lifecycle.Held{Reason: v1.PodReasonSchedulingGated, Message: fmt.Sprintf("it has the scheduling gate %s, which only an edit of its manifest lifts", gates[0].Name)}
	}
	return admit
}

var safeSysctls = []string{
	"kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports", "net.ipv4.ip_unprivileged_port_start",
	"net.ipv4.ping_group_range", "net.ipv4.tcp_syncookies", "net.ipv4.tcp_fin_timeout", "net.ipv4.tcp_keepalive_time",
	"net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes", "net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem",
}

// SysctlRule holds a pod that sets a sysctl which is neither safe nor among unsafe. A final "*" matches any ending.
func SysctlRule(unsafe []string) Rule {
	allowed := slices.Concat(safeSysctls, unsafe)
	return func(pod *v1.Pod) lifecycle.Held {
		for _, sysctl := range pod.Spec.SecurityContext.Sysctls {
			path := podspec.SysctlPath(sysctl.Name)
			if !slices.ContainsFunc(allowed, func(pattern string) bool {
				prefix, open := strings.CutSuffix(podspec.SysctlPath(pattern), "*")
				return path == prefix || open && strings.HasPrefix(path, prefix)
			}) {
				return lifecycle.Held{Reason: "SysctlForbidden", Message: fmt.Sprintf("sysctl %s is not among the safe ones; allow it with --allowed-unsafe-sysctls", sysctl.Name)}
			}
		}
		return admit
	}
}
