//go:build root

package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

var joins = flag.Int("joins", 20, "how often a pod joins a shim while the last one leaves it")

// shimPID returns the parent of the pod's container "web".
func shimPID(n *node.Node, p *node.Pod) int {
	n.Helper()
	id := strings.TrimPrefix(p.State().Container("web").ContainerID, "containerd://")
	text := n.ReadFile("/run/containerd/io.containerd.runtime.v2.task/podherd/" + id + "/init.pid")
	_, rest, _ := strings.Cut(n.ReadFile("/proc/"+text+"/status"), "PPid:")
	pid, err := strconv.Atoi(strings.Fields(rest)[0])
	n.Must(err)
	return pid
}

// wantShims wants the pods of each group in one shim, and no two groups in the same.
func wantShims(n *node.Node, groups ...[]*node.Pod) {
	n.Helper()
	var seen []int
	for _, group := range groups {
		shim := shimPID(n, group[0])
		wantEqual(n, group[0].Spec.Name+" is in the shim of an earlier group", slices.Contains(seen, shim), false)
		for _, p := range group[1:] {
			wantEqual(n, "the shim of "+p.Spec.Name, shimPID(n, p), shim)
		}
		seen = append(seen, shim)
	}
}

func together(pods ...*node.Pod) []*node.Pod { return pods }

func startWeb(n *node.Node, name string) *node.Pod {
	n.Helper()
	return start(n, pod(name, app("web", exitsOnTerm)))
}

// bundles counts containerd's folders for tasks.
func bundles() int {
	found, _ := filepath.Glob("/run/containerd/io.containerd.runtime.v2.task/*/*")
	return len(found)
}

// wantBackInOrder wants two pods to say why they ended and to start again, the first behind its init step and sidecar.
func wantBackInOrder(n *node.Node, why string, ordered, plain *node.Pod) {
	n.Helper()
	for _, p := range together(ordered, plain) {
		p.WaitEvent("Exited", why)
		p.WaitMarks("web start", 2)
		p.WaitRestarted("web", 1)
		p.WaitReady()
	}
	wantAtLeast(n, "from the init step to the sidecar", ordered.WaitMarks("proxy start", 2)[1]-ordered.WaitMarks("setup start", 2)[1], 0)
}

func TestSharedShims(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.Agent.Flags = []string{"--pods-per-shim", "1"}
		n.Start()
		old := startWeb(n, "old")
		n.Agent.Flags = []string{"--unshared-pods", "2", "--pods-per-shim", "3"}
		n.CrashAgent()

		early, first := startWeb(n, "early"), startWeb(n, "first")
		b := startBystander(n, "bystander")
		critical := start(n, pod("critical", func(s *v1.PodSpec) { s.PriorityClassName = "system-node-critical" }, app("web", exitsOnTerm)))
		n.Kill(n.Agent)
		n.Kill(n.Containerd)
		n.Start()
		crasher := start(n, pod("crasher", app("web", firstRun("await crash; exit 1"))))
		ordered := start(n, pod("ordered", initStep("setup", exitsAtOnce), sidecar("proxy", exitsOnTerm), app("web", exitsOnTerm)))
		wantShims(n, together(old), together(early), together(critical), together(first, b.Pod, crasher), together(ordered))

		// The shim outlasts the pod that started it, with its bundle and log pipe, also for an agent that never saw that pod.
		first.Remove()
		first.WaitGone()
		n.CrashAgent()
		crasher.Set("crash")
		crasher.WaitRestarted("web", 1)
		late, doomed := startWeb(n, "late"), startWeb(n, "doomed")
		wantShims(n, together(b.Pod, crasher, late), together(ordered, doomed))

		n.KillProcess(shimPID(n, doomed))
		wantBackInOrder(n, "containerd shim died: 2 pods shared it", ordered, doomed)
		wantWhy(n, "doomed", "Interrupted", "2 pods shared it")
		b.wantUndisturbed()

		// Nobody sees these two shims die.
		n.Wait("ended tasks to be deleted", func() bool { return bundles() == 10 })
		shared, own := shimPID(n, late), shimPID(n, early)
		n.Kill(n.Agent)
		n.KillProcess(shared)
		n.KillProcess(own)
		n.Wait("containerd to clean up", func() bool { return bundles() == 5 })
		n.StartAgent()
		wantBackInOrder(n, "(Unknown) because the pod's containerd shim died: 3 pods shared it", b.Pod, late)
		early.WaitEvent("Exited", "(Unknown) because the pod's containerd shim died")
		early.WaitMarks("web start", 2)
		crasher.WaitMarks("web start", 3)
		wantEqual(n, "copies of the apps", len(n.Processes("NAME=web")), 8)
	})
}

func TestSharedShimEndsWhileAPodJoins(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		wrapRunc(n, `case " $* " in *" create "*)
	if [ -e $dir/gate ]; then nice -n 19 sh -c "while [ -e $dir/gate ]; do :; done"; fi
esac
exec $runc "$@"
`)
		n.Agent.Flags = []string{"--unshared-pods", "0"}
		n.Start()
		last := startWeb(n, "round-0")
		for round := 1; round <= *joins; round++ {
			next := n.Prepare(pod(fmt.Sprint("round-", round), app("web", exitsOnTerm)))
			steps := []func(){next.Save, last.Remove}
			steps[round%2]()
			time.Sleep(time.Duration(round%10) * 10 * time.Millisecond) // moves the delete across the create
			steps[1-round%2]()
			wantEqual(n, "restarts", waitUp(next).Container("web").RestartCount, 0)
			last.WaitGone()
			for _, event := range slices.Concat(next.Events(), last.Events()) {
				wantEqual(n, "the type of the event "+event.Message, event.Type, v1.EventTypeNormal)
			}
			last = next
		}

		// Creates that are slow but at work add no shims, whether those are starting or open.
		ending := shimPID(n, last)
		last.Remove()
		shims := map[int]bool{}
		for wave, slowFor := range []time.Duration{12 * time.Second, 5 * time.Second} {
			n.WriteFile(wrapperDir+"/gate", "")
			var crowd []*node.Pod
			for i := range 6 {
				crowd = append(crowd, n.Apply(pod(fmt.Sprint("crowd-", wave, "-", i), app("web", exitsOnTerm))))
			}
			letPass(n, slowFor)
			n.Must(os.Remove(wrapperDir + "/gate"))
			for _, p := range crowd {
				wantEqual(n, "restarts", waitUp(p).Container("web").RestartCount, 0)
				shims[shimPID(n, p)] = true
			}
			delete(shims, ending) // a pod may have got in as it closed
			wantEqual(n, "shims beyond those that may fill at a time", max(0, len(shims)-min(4, runtime.NumCPU())), 0)
		}
	})
}

func TestSharedShimFrozen(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.Agent.Flags = []string{"--unshared-pods", "0"}
		n.Start()
		quick, kept := startWeb(n, "quick"), startWeb(n, "kept")
		slow := start(n, pod("slow", grace(3600), app("web", stopsAfter("await go; say exit; exit 7"), preStop(sleepHook(30)))))
		wantShims(n, together(quick, kept, slow))
		n.Must(syscall.Kill(shimPID(n, kept), syscall.SIGSTOP))
		slow.Remove()
		slow.WaitEvent("Stopping", "")
		n.CrashAgent()

		// The first wants the shim killed while the other is in its preStop hook, and has had no signal.
		quick.Remove()
		b := startBystander(n, "newcomer")
		quick.WaitEvent("ShimNotResponding", "waiting for it, since it is shared with 2 other pods")
		slow.WaitMark("web term")
		slow.Set("go")
		slow.WaitEvent("Exited", "web exited with code 7")
		slow.WaitGone()
		quick.WaitGone()
		quick.WantOrder("web term", "web exit")
		kept.WaitEvent("ShimNotResponding", "another pod that shared it")
		kept.WaitEvent("Exited", "3 pods shared it")
		kept.WaitRestarted("web", 1)
		b.wantUndisturbed()
	})
}

// A starting containerd kills the containers of a shim that does not answer it.
func TestSharedShimFrozenWhileContainerdRestarts(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.Agent.Flags = []string{"--unshared-pods", "2"}
		n.Start()
		b, alone := startBystander(n, "bystander"), startWeb(n, "alone")
		ordered := start(n, pod("ordered", initStep("setup", exitsAtOnce), sidecar("proxy", exitsOnTerm), app("web", exitsOnTerm)))
		plain := startWeb(n, "plain")
		wantShims(n, together(ordered, plain))
		frozen := shimPID(n, plain)
		n.Must(syscall.Kill(frozen, syscall.SIGSTOP))
		n.Must(syscall.Kill(shimPID(n, alone), syscall.SIGSTOP))
		n.Kill(n.Containerd)
		n.StartContainerd()

		wantBackInOrder(n, "containerd shim died: 2 pods shared it", ordered, plain)
		plain.WaitEvent("ShimNotResponding", "containerd restarted meanwhile")
		alone.WaitEvent("ShimNotResponding", "containerd restarted meanwhile")
		alone.WaitMarks("web start", 2)
		n.Wait("the frozen shim to go", func() bool { return syscall.Kill(frozen, 0) != nil })
		wantEqual(n, "copies of the apps", len(n.Processes("NAME=web")), 4)
		n.Wait("only the folders of running tasks to be left", func() bool { return bundles() == 6 })
		b.wantUndisturbed()
	})
}

// On containerd 1.6, a create that hangs keeps the shim from answering for any pod.
func TestSharedShimBlockedByOnePod(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		wrapRunc(n, `case " $* " in *" create "*)
	if rm $dir/gate 2>/dev/null; then sleep 3600 </dev/null >/dev/null 2>&1; fi
esac
exec $runc "$@"
`)
		n.Agent.Flags = []string{"--unshared-pods", "0"}
		n.Start()
		leaver := startWeb(n, "leaver")
		b := startBystander(n, "bystander")
		hangCreate := func(name string) *node.Pod {
			n.WriteFile(wrapperDir+"/gate", "")
			p := n.Apply(pod(name, app("web", exitsOnTerm)))
			n.Wait("the create to hang", func() bool { _, err := os.Stat(wrapperDir + "/gate"); return err != nil })
			return p
		}
		stuck := hangCreate("stuck")

		newcomer := startWeb(n, "newcomer")
		leaver.Remove()
		leaver.WaitMark("web exit")
		leaver.WaitGone()
		leaver.WantOrder("web term", "web exit")
		wantEqual(n, "restarts", waitUp(stuck).Container("web").RestartCount, 0)
		wantShims(n, together(b.Pod), together(stuck))
		b.wantUndisturbed()

		// The create goes on in the shim when the agent that asked for it dies.
		newcomer.Remove()
		newcomer.WaitGone()
		abandoned := hangCreate("abandoned")
		n.CrashAgent()
		wantEqual(n, "restarts", waitUp(abandoned).Container("web").RestartCount, 0)
		b.wantUndisturbed()
	})
}

// hangLaunch starts a pod whose first call of runc's verb never returns, and wants an event that says so. On containerd 1.6
// that blocks the shim for all of its pods, and cancelling the call does not end it.
func hangLaunch(n *node.Node, verb, reason, message string) (stuck, kept *node.Pod) {
	wrapRunc(n, `case " $* " in *" `+verb+` "*)
	if rm $dir/gate 2>/dev/null; then while :; do sleep 0.1 </dev/null >/dev/null 2>&1; done; fi
esac
exec $runc "$@"
`)
	n.Agent.Flags = []string{"--unshared-pods", "0"}
	n.Start()
	kept, leaver := startWeb(n, "kept"), startWeb(n, "leaver")
	n.WriteFile(wrapperDir+"/gate", "")
	stuck = n.Apply(pod("stuck", app("web", exitsOnTerm, postStart(execHook("mark web hook")))))
	n.Wait("the launch to hang", func() bool { _, err := os.Stat(wrapperDir + "/gate"); return err != nil })
	leaver.Remove()
	letPass(n, 35*time.Second) // most of the launch's time
	stuck.WaitEvent(reason, message)
	leaver.WaitGone()
	leaver.WantOrder("web term", "web exit")
	stuck.WaitMark("web hook")
	waitUp(stuck)
	kept.WantCount("web start", 1)
	return stuck, kept
}

func TestSharedShimEndsAHungLaunchOfAHook(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		stuck, kept := hangLaunch(n, "exec", "FailedPostStartHook", "did not launch the process in time")
		wantShims(n, together(kept), together(stuck))
	})
}

func TestSharedShimEndsAHungLaunchOfAContainer(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		stuck, _ := hangLaunch(n, "start", "Failed", "did not answer Tasks/Start")
		wantEqual(n, "restarts", stuck.State().Container("web").RestartCount, 0)
	})
}

// containerd gives up after 5 s, which a small machine can need for all the containers of a shim.
func TestSharedShimDiesAndContainerdFailsToCleanUp(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		wrapRunc(n, `case " $* " in *" delete "*)
	if rm $dir/gate 2>/dev/null; then while kill -0 $PPID; do sleep 0.1; done </dev/null >/dev/null 2>&1; exit 1; fi
esac
exec $runc "$@"
`)
		n.Agent.Flags = []string{"--unshared-pods", "0"}
		n.Start()
		pods := together(startWeb(n, "one"), startWeb(n, "two"))
		n.WriteFile(wrapperDir+"/gate", "")
		n.KillProcess(shimPID(n, pods[0]))
		for _, p := range pods {
			p.WaitEvent("Exited", "2 pods shared it")
			p.WaitRestarted("web", 1)
			p.WaitMarks("web start", 2)
		}
		wantEqual(n, "copies of the apps", len(n.Processes("NAME=web")), 2)
		wantEqual(n, "mounted root filesystems", rootfsMounts(n), [2]int{0, 2})
		wantEqual(n, "containerd's folders for tasks", bundles(), 2)
	})
}
