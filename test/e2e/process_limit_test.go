//go:build root

package e2e

import (
	"os"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

// cgroupLimit reads a file of the cgroup above all pods, or of one below it.
func cgroupLimit(n *node.Node, controller, path string) string {
	if _, v1Missing := os.Stat("/sys/fs/cgroup/" + controller); v1Missing != nil {
		controller, path = "", strings.Replace(path, "limit_in_bytes", "max", 1)
	}
	return strings.TrimSpace(n.ReadFile("/sys/fs/cgroup/" + controller + "/podherd/" + path))
}

func podProcessLimit(n *node.Node, p *node.Pod) string {
	return cgroupLimit(n, "pids", "pod"+string(p.State().UID)+"/pids.max")
}

// wantDefaultLimits checks that the pod, and all pods together, leave the machine some processes and memory.
func wantDefaultLimits(n *node.Node, p *node.Pod) {
	number := func(text string) int64 {
		value, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		n.Must(err)
		return value
	}
	one, all := number(podProcessLimit(n, p)), number(cgroupLimit(n, "pids", "pids.max"))
	machine := min(number(n.ReadFile("/proc/sys/kernel/pid_max")), number(n.ReadFile("/proc/sys/kernel/threads-max")))
	if one < 1000 || one >= all || all >= machine {
		n.Fatalf("a pod may have %d processes, all pods %d, and the machine %d", one, all, machine)
	}
	memory := number(strings.Fields(n.ReadFile("/proc/meminfo"))[1]) << 10
	if limit := number(cgroupLimit(n, "memory", "memory.limit_in_bytes")); limit < memory/2 || limit >= memory {
		n.Fatalf("all pods may use %d of the machine's %d bytes", limit, memory)
	}
	self, err := node.Get[v1.NodeList]("/api/v1/nodes")
	n.Must(err)
	wantEqual(n, "the memory that admission offers", self.Items[0].Status.Allocatable.Memory().Value(), number(cgroupLimit(n, "memory", "memory.limit_in_bytes")))
}

func TestProcessLimit(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		restartAgent := func(limit string) {
			n.Stop(n.Agent)
			n.Agent.Flags = []string{"--pod-max-pids", limit}
			n.StartAgent()
		}
		const forks = `(for i in $(seq 60); do sleep 1000 & done) 2>/dev/null || say refused; `
		old := start(n, pod("old", app("app", `say start; await go; `+forks+exitsOnTerm)))
		wantDefaultLimits(n, old)

		restartAgent("40")
		// While this one starts, the agent adopts the other, so the refusals come after its first look at either.
		later := start(n, pod("later", app("app", `say start; await go; `+forks+exitsOnTerm)))
		old.Set("go")
		later.Set("go")
		old.WaitMark("app refused")
		old.WaitEvent("ProcessLimitReached", "a pod may have 40,")
		later.WaitEvent("ProcessLimitReached", "a pod may have 40,")
		why, _ := n.Try(node.Podherd, "why", "old")
		wantMatch(n, why, "refused a new process", "--pod-max-pids")

		short := n.Apply(pod("short", policy("Never"), app("app", forks)))
		short.WaitEvent("ProcessLimitReached", "a pod may have 40,")

		restartAgent("-1")
		wantEqual(n, "the limit", podProcessLimit(n, old), "max")
		wantEqual(n, "restarts", old.State().Container("app").RestartCount, 0)
	})
}
