//go:build root

package e2e

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/test/internal/node"
)

// installRuntime makes a program that runs the usual one, after it has marked the spec of a container that it creates.
func installRuntime(n *node.Node, name, usual, creating string) {
	n.Helper()
	script := fmt.Sprintf(`#!/bin/sh
bundle=$(echo "$*" | sed -n 's/.* --bundle \([^ ]*\).*/\1/p')
case "$*" in %s) sed -i 's/"HOSTNAME=/"BY=%s",&/' "${bundle:-.}/config.json" ;; esac
exec %s "$@"
`, creating, name, usual)
	n.WriteFile("/tmp/runtimes/draft", script)
	n.Must(os.Chmod("/tmp/runtimes/draft", 0o755))
	n.Must(os.Rename("/tmp/runtimes/draft", "/tmp/runtimes/"+name))
}

func TestRuntimeClasses(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.Setenv("PATH", os.Getenv("PATH")+":/tmp/runtimes")
		installRuntime(n, "containerd-shim-boxed-v1", node.Shim, "*start")
		n.Agent.Flags = []string{"--node-taints", "edge=yes:NoSchedule"}
		n.Start()
		const tolerant = "scheduling: {tolerations: [{key: edge, operator: Exists}]}"
		class := func(name, fields string) {
			putFile(n, "class-"+name, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: "+name+"}, "+fields+"}")
		}
		apply := func(name, spec string) *node.Pod {
			return n.Apply(pod(name, specFields(spec), app("web", "say by ${BY-runc}; "+firstRun("await go; exit 1"))))
		}

		// The class, and then its handler, are waited for.
		p := apply("wrapped", "runtimeClassName: wrapped, resources: {limits: {memory: 64Mi}}")
		waitHeld(p, `RuntimeClass "wrapped" is in no manifest`)
		class("wrapped", fmt.Sprintf("handler: wrapped, overhead: {podFixed: {memory: 16Mi, cpu: %d}}, %s", runtime.NumCPU(), tolerant))
		p.WaitEvent("FailedCreatePodSandBox", `handler "wrapped" is not installed`)
		wantWhy(n, "wrapped", "RuntimeMissing", "wrapped-container-runtime")
		p.WantCount("web start", 0)
		installRuntime(n, "wrapped-container-runtime", "runc", "*' create '*")
		class("plain", "handler: runc, "+tolerant)
		p.WaitMark("web by wrapped-container-runtime")
		limit := "/sys/fs/cgroup/memory/podherd/pod%s/memory.limit_in_bytes"
		if _, v1Missing := os.Stat("/sys/fs/cgroup/memory"); v1Missing != nil {
			limit = "/sys/fs/cgroup/podherd/pod%s/memory.max"
		}
		wantEqual(n, "the pod's limit, with the overhead", n.ReadFile(fmt.Sprintf(limit, p.State().UID)), fmt.Sprintln(80<<20))

		// The pod keeps its room and its runtime, with a new agent and without its class.
		n.CrashAgent()
		rival := apply("rival", "runtimeClassName: plain, overhead: {cpu: 1m}")
		waitHeld(rival, "Insufficient cpu")
		waitHeld(apply("lighter", "runtimeClassName: wrapped, overhead: {cpu: 1m}"), "overhead differs")
		n.Must(os.Remove(node.ManifestDir + "/class-wrapped.yaml"))
		n.Wait("the class to go", func() bool { return !strings.Contains(n.CLI("get", "manifests"), "class-wrapped") })
		p.Set("go")
		p.WaitMarks("web by wrapped-container-runtime", 2)
		p.Remove()
		rival.WaitMark("web by runc")
		rival.Set("go")

		class("picky", "handler: runc, scheduling: {nodeSelector: {disk: ssd}}")
		waitHeld(apply("picky", "runtimeClassName: picky"), "needs the label disk=ssd")
		waitHeld(apply("contrary", "runtimeClassName: picky, nodeSelector: {disk: nvme}"), `RuntimeClass "picky" has disk=ssd`)

		// A DaemonSet's pod waits for the class that tolerates the taint, and no edit of that class stops it.
		putFile(n, "daemon", `{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: daemon}, spec: {selector: {matchLabels: {app: daemon}}, template: {
			metadata: {labels: {app: daemon}},
			spec: {runtimeClassName: daemons, terminationGracePeriodSeconds: 0, containers: [{name: web, image: "`+node.BusyboxImage+`", command: [sleep, "3600"]}]}}}}`)
		daemon := func(phase v1.PodPhase) (uid types.UID) {
			for _, p := range n.Pods() {
				if p.Labels["app"] == "daemon" && p.Status.Phase == phase && p.DeletionTimestamp == nil {
					uid = p.UID
				}
			}
			return uid
		}
		n.Wait("the DaemonSet's pod", func() bool { return daemon(v1.PodPending) != "" })
		first := daemon(v1.PodPending)
		class("daemons", "handler: runc, "+tolerant)
		n.Wait("its start", func() bool { return daemon(v1.PodRunning) == first })
		class("daemons", "handler: runc, scheduling: {nodeSelector: {disk: ssd}}")
		n.CrashAgent() // so that the DaemonSet is judged again
		waitHeld(apply("after-edit", "runtimeClassName: daemons, nodeSelector: {disk: nvme}"), `RuntimeClass "daemons" has disk=ssd`)
		n.Must(os.Remove(node.ManifestDir + "/class-daemons.yaml"))
		n.Wait("the class to go", func() bool { return !strings.Contains(n.CLI("get", "manifests"), "class-daemons") })
		n.CrashAgent()
		waitHeld(apply("after-removal", "runtimeClassName: daemons"), `RuntimeClass "daemons" is in no manifest`)
		wantEqual(n, "the DaemonSet's pod", daemon(v1.PodRunning), first)

		// Under a shim of its own, the pod lasts as long as its first container.
		class("boxed", "handler: boxed, "+tolerant)
		boxed := n.Apply(pod("boxed", specFields("runtimeClassName: boxed"), initStep("setup", exitsAtOnce), app("web", "say by $BY; "+exitsOnTerm)))
		boxed.WaitMark("web by containerd-shim-boxed-v1")
		n.KillProcess(n.OnlyProcess("hold-pids").PID)
		n.Ctr("tasks", "kill", strings.TrimPrefix(waitUp(boxed).Container("web").ContainerID, "containerd://"))
		boxed.WaitMarks("setup start", 2)
	})
}

func TestOtherDefaultRuntime(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.Setenv("PATH", os.Getenv("PATH")+":/tmp/runtimes")
		_, err := n.Try(node.Podherd, "agent", "--oci-runtime", "quick")
		wantMatch(n, fmt.Sprint(err), `--oci-runtime "quick" cannot be run: .*not found`)
		installRuntime(n, "quick", "runc", "*' create '*")
		n.Start()
		const says = "say by ${BY-runc}; "
		early := start(n, pod("early", sidecar("proxy", exitsOnTerm), app("web", says+firstRun("await go; exit 1"))))

		n.Agent.Flags = []string{"--oci-runtime", "quick"}
		n.CrashAgent()
		n.Apply(pod("late", app("web", says+exitsOnTerm))).WaitMark("web by quick")
		putFile(n, "class", "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: usual}, handler: runc}")
		n.Apply(pod("classed", specFields("runtimeClassName: usual"), app("web", says+exitsOnTerm))).WaitMark("web by runc")
		early.Set("go")
		early.WantOrder("web by runc", "web by quick")
		early.WantCount("proxy start", 1)
	})
}
