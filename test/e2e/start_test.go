//go:build root

package e2e

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func TestStartOrder(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("init containers run one after another", func(n *node.Node) {
			p := n.Apply(pod("sequence",
				initStep("one", "say start; await go; say exit"),
				initStep("two", "say start; sleep 0.3; say exit"),
				app("web", exitsOnTerm),
			))
			p.WaitMark("one start")
			held := p.WaitWaiting("web", "PodInitializing")
			wantEqual(n, "phase", held.Status.Phase, v1.PodPending)
			wantEqual(n, "Initialized", held.Is(v1.PodInitialized), false)
			p.Set("go")
			p.WantOrder("one start", "one exit", "two start", "two exit", "web start")
			wantExit(n, p.WaitReady().Container("two").State, 0, "Completed")
		})

		n.Case("a sidecar holds the next until its hook and its startup probe have passed", func(n *node.Node) {
			p := n.Apply(pod("gates",
				sidecar("hooked", exitsOnTerm, postStart(execHook("sleep 1; mark hook done"))),
				sidecar("probed", exitsOnTerm, startup(execProbe("mark probe; [ -e /trace/up ] && mark probe passed", 100))),
				initStep("migrate", exitsAtOnce),
				app("web", exitsOnTerm),
			))
			p.WaitMarks("probe", 2)
			p.Set("up")
			p.WantOrder("hook done", "probed start", "probe passed", "migrate start", "migrate exit", "web start")
		})

		n.Case("a sidecar's readiness holds nothing but Ready", func(n *node.Node) {
			p := n.Apply(pod("unready",
				sidecar("proxy", exitsOnTerm, readiness(execProbe("[ -e /trace/up ]", 1))),
				app("web", exitsOnTerm),
			))
			state := p.WaitFor("web to be ready", func(s node.State) bool { return s.Container("web").Ready })
			wantEqual(n, "Ready", state.Is(v1.PodReady), false)
			p.Set("up")
			waitUp(p)
		})

		n.Case("a failed init container is retried alone", func(n *node.Node) {
			p := n.Apply(pod("retry",
				initStep("one", exitsAtOnce),
				initStep("two", "say start; mkdir /trace/ran && exit 1; say exit"),
				app("web", exitsOnTerm),
			))
			p.WantOrder("one start", "two start", "two start", "two exit", "web start")
		})

		n.Case("a failed init container fails a Never pod and stops its sidecars", func(n *node.Node) {
			p := n.Apply(pod("doomed", policy(v1.RestartPolicyNever),
				sidecar("proxy", exitsOnTerm),
				initStep("check", "await go; exit 3"),
				app("web", exitsOnTerm),
			))
			p.WaitMark("proxy start")
			p.Set("go")
			wantExit(n, p.WaitPhase(v1.PodFailed).Container("check").State, 3, "Error")
			p.WaitMark("proxy exit")
			p.WantCount("web start", 0)
		})
	})
}

func TestHooks(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.AddImages(n.Server())
		n.Start()

		n.Case("postStart holds the next app, and preStop the signal", func(n *node.Node) {
			p := start(n, pod("exec",
				app("web", exitsOnTerm, postStart(execHook("sleep 1; mark poststart done")), preStop(execHook("sleep 1; mark prestop done"))),
				app("next", exitsOnTerm),
			))
			p.Remove()
			p.WantOrder("poststart done", "next start", "prestop done", "web term")
		})

		n.Case("HTTP hooks reach the pod", func(n *node.Node) {
			greeting := httpGet(8080, "/mark/poststart")
			greeting.HTTPHeaders = []v1.HTTPHeader{{Name: "X-Mark", Value: "with a header"}}
			listening := probe(v1.ProbeHandler{TCPSocket: tcp(8080)}, 100)
			p := start(n, pod("http",
				sidecar("server", "exec testserver", fromImage(node.ServerImage), startup(listening)),
				app("web", exitsOnTerm,
					postStart(v1.LifecycleHandler{HTTPGet: greeting}),
					preStop(v1.LifecycleHandler{HTTPGet: httpGet(8080, "/mark/prestop")})),
			))
			p.Remove()
			p.WantOrder("poststart with a header", "prestop", "web term")
		})

		n.Case("sleep hooks take their time", func(n *node.Node) {
			applied := n.Now()
			p := start(n, pod("sleep", app("web", exitsOnTerm, postStart(sleepHook(3)), preStop(sleepHook(3))), app("next", exitsOnTerm)))
			wantAtLeast(n, "until the next app", p.WaitMark("next start")-applied, 3*time.Second)
			removed := n.Now()
			p.Remove()
			wantAtLeast(n, "until SIGTERM", p.WaitMark("web term")-removed, 3*time.Second)
		})

		n.Case("a failed postStart restarts the container, after its preStop", func(n *node.Node) {
			p := n.Apply(pod("failed-poststart", app("web", exitsOnTerm,
				postStart(execHook("await go; ! mkdir /trace/failed")), preStop(execHook("mark prestop")))))
			p.WaitMark("web start")
			p.Set("go")
			p.WantOrder("web start", "prestop", "web term", "web start")
			p.WaitEvent("FailedPostStartHook", "")
		})

		n.Case("a failed preStop does not hold up the stop", func(n *node.Node) {
			p := start(n, pod("failed-prestop", grace(3600), app("web", exitsOnTerm, preStop(execHook("exit 1")))))
			p.Remove()
			p.WaitGone()
			p.WantCount("web term", 1)
			p.WaitEvent("FailedPreStopHook", "")
		})

		n.Case("a stop interrupts a hung postStart", func(n *node.Node) {
			p := n.Apply(pod("hung", grace(3600), app("web", exitsOnTerm, postStart(execHook("mark hook; sleep 3600")))))
			p.WaitMark("web start")
			p.WaitMark("hook")
			p.Remove()
			p.WaitGone()
			p.WantCount("web term", 1)
		})
	})
}
