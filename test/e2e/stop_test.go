//go:build root

package e2e

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func TestStopOrder(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("apps stop together, then sidecars in reverse", func(n *node.Node) {
			p := start(n, pod("order", grace(3600),
				sidecar("first", stopsAfter("sleep 0.3")),
				sidecar("second", stopsAfter("sleep 0.3")),
				app("slow", stopsAfter("await go")),
				app("slower", stopsAfter("await go; sleep 1")),
			))
			p.Remove()
			p.WaitMark("slow term")
			p.WaitMark("slower term")
			wantMatch(n, n.CLI("get", "pods", "order"), `^order .* Terminating `)
			p.Set("go")
			p.WantOrder("slower exit", "second term", "second exit", "first term", "first exit")
			p.WaitGone()
			p.WaitEvent("Killing", "Stopping container first")
			p.WaitEvent("Exited", "after SIGTERM")
		})

		n.Case("a sidecar that dies while the app drains is restarted until its turn", func(n *node.Node) {
			p := start(n, pod("draining", grace(3600),
				sidecar("proxy", firstRun("await crash; exit 1")),
				app("web", stopsAfter("await go")),
			))
			p.Remove()
			p.WaitMark("web term")
			p.Set("crash")
			p.WaitMarks("proxy start", 2)
			p.Set("go")
			p.WantOrder("web exit", "proxy term")
		})

		n.Case("a finished job stops its sidecars", func(n *node.Node) {
			p := start(n, pod("job", policy(v1.RestartPolicyNever),
				sidecar("first", exitsOnTerm),
				sidecar("second", stopsAfter("exit 1")),
				app("job", "say start; await go; say exit"),
			))
			p.Set("go")
			p.WantOrder("job exit", "second term", "first term", "first exit")
			p.WaitPhase(v1.PodSucceeded)
		})

		n.Case("a stop during init starts nothing more", func(n *node.Node) {
			p := n.Apply(pod("early", sidecar("proxy", exitsOnTerm), initStep("setup", exitsOnTerm), app("web", exitsOnTerm)))
			p.WaitMark("proxy start")
			p.WaitMark("setup start")
			p.Remove()
			p.WaitGone()
			p.WantOrder("setup exit", "proxy term")
			p.WantCount("web start", 0)
		})
	})
}

func TestGracePeriod(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		quitter := n.Busybox().With("docker.io/library/quitter:1")
		quitter.Config.StopSignal = "SIGQUIT"
		n.AddImages(quitter)
		n.Start()

		n.Case("an app that ignores SIGTERM uses it up, and the sidecar still gets two seconds", func(n *node.Node) {
			p := start(n, pod("deaf", grace(4), sidecar("proxy", ignoresTerm), app("web", ignoresTerm)))
			removed := n.Now()
			p.Remove()
			p.WaitGone()
			wantAtLeast(n, "the whole stop", n.Now()-removed, 6*time.Second)
			wantAtLeast(n, "until the sidecar's SIGTERM", p.WaitMark("proxy term")-removed, 4*time.Second)
			p.WantCount("web term", 1)
		})

		n.Case("a hung preStop uses it up, and the signal is still sent", func(n *node.Node) {
			p := start(n, pod("hung", grace(3), app("web", exitsOnTerm, preStop(execHook("sleep 3600")))))
			removed := n.Now()
			p.Remove()
			wantAtLeast(n, "until SIGTERM", p.WaitMark("web term")-removed, 3*time.Second)
			p.WaitGone()
		})

		n.Case("zero still means a signal and two seconds", func(n *node.Node) {
			p := start(n, pod("zero", grace(0), app("web", ignoresTerm)))
			removed := n.Now()
			p.Remove()
			p.WaitGone()
			wantAtLeast(n, "the whole stop", n.Now()-removed, 2*time.Second)
			p.WantCount("web term", 1)
		})

		n.Case("a probe's own period ends in SIGKILL", func(n *node.Node) {
			check := execProbe("! rm /trace/sick", 1)
			check.TerminationGracePeriodSeconds = new(int64(3))
			p := start(n, pod("probed", grace(3600), app("web", firstRun(`trap 'say term' TERM; say deaf; . idle`), liveness(check))))
			p.WaitMark("web deaf")
			sickened := n.Now()
			p.Set("sick")
			wantAtLeast(n, "until the restart", p.WaitMarks("web start", 2)[1]-sickened, 3*time.Second)
			wantExit(n, p.WaitRestarted("web", 1).Container("web").LastTerminationState, 137, "Error")
		})

		n.Case("the image chooses the signal", func(n *node.Node) {
			p := start(n, pod("quitter", app("web", `trap 'say quit; exit 0' QUIT; `+exitsOnTerm, fromImage(quitter.Name))))
			p.Remove()
			p.WaitGone()
			p.WantCount("web quit", 1)
			p.WantCount("web term", 0)
		})

		n.Case("activeDeadlineSeconds fails the pod for good", func(n *node.Node) {
			spec := pod("deadline", grace(2), app("web", exitsOnTerm))
			spec.Spec.ActiveDeadlineSeconds = new(int64(10))
			applied := n.Now()
			p := n.Apply(spec)
			wantAtLeast(n, "until SIGTERM", p.WaitMark("web term")-applied, 10*time.Second)
			state := p.WaitFor("web to end", func(s node.State) bool {
				return s.Status.Phase == v1.PodFailed && s.Container("web").State.Terminated != nil
			})
			wantEqual(n, "reason", state.Status.Reason, "DeadlineExceeded")
			p.WantCount("web start", 1)
		})
	})
}
