//go:build root

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func TestAgentRestartDisturbsNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		b := startBystander(n, "bystander")
		// After its first success this probe never answers, so only saved state can say that the pod is ready.
		once := execProbe("mkdir /trace/answered || await release", 1)
		once.TimeoutSeconds = 3600
		ready := start(n, pod("ready", app("web", exitsOnTerm, readiness(once))))

		for _, end := range []func(*node.Daemon){n.Stop, n.Kill} {
			end(n.Agent)
			n.StartAgent()
			wantEqual(n, "Ready in the first answer", ready.State().Is(v1.PodReady), true)
			b.wantUndisturbed()
		}
		n.OnlyProcess(node.Keeper)
	})
}

func TestAgentKilledDuringStart(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const held = "say start; await go; say exit"
		hooked := app("web", exitsOnTerm, postStart(execHook("mark hook start; await go; mark hook exit")))
		// Of each pair, the early one's step ends while the agent is down.
		initEarly := n.Apply(pod("init-early", initStep("one", exitsAtOnce), initStep("two", held), app("web", exitsOnTerm)))
		initLate := n.Apply(pod("init-late", initStep("one", exitsAtOnce), initStep("two", held), app("web", exitsOnTerm)))
		hookEarly := n.Apply(pod("hook-early", hooked, app("next", exitsOnTerm)))
		hookLate := n.Apply(pod("hook-late", hooked, app("next", exitsOnTerm)))
		initEarly.WaitMark("two start")
		initLate.WaitMark("two start")
		hookEarly.WaitMark("hook start")
		hookLate.WaitMark("hook start")

		n.Kill(n.Agent)
		initEarly.Set("go")
		hookEarly.Set("go")
		initEarly.WaitMark("two exit")
		hookEarly.WaitMark("hook exit")
		n.StartAgent()
		waitUp(initEarly)
		waitUp(hookEarly)
		initLate.Set("go")
		hookLate.Set("go")

		for _, p := range []*node.Pod{initEarly, initLate} {
			waitUp(p)
			p.WantOrder("one start", "two start", "two exit", "web start")
		}
		for _, p := range []*node.Pod{hookEarly, hookLate} {
			waitUp(p)
			p.WantOrder("hook start", "hook exit", "next start")
			p.WantCount("web start", 1)
		}
	})
}

func TestAgentKilledDuringStop(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const period, elapsed = 20 * time.Second, 12 * time.Second
		overdue := start(n, pod("overdue", grace(int64(period.Seconds())), app("web", ignoresTerm, preStop(execHook("mark prestop")))))
		hooked := start(n, pod("hooked", grace(3600), sidecar("proxy", exitsOnTerm),
			app("web", exitsOnTerm, preStop(execHook("mark prestop start; await go; mark prestop exit")))))
		unseen := start(n, pod("unseen", sidecar("first", exitsOnTerm), sidecar("second", exitsOnTerm),
			app("web", stopsAfter("sleep 0.3"), preStop(execHook("mark prestop")))))

		removed := n.Now()
		overdue.Remove()
		hooked.Remove()
		signalled := overdue.WaitMark("web term")
		hooked.WaitMark("prestop start")
		letPass(n, time.Second) // a crash just after a signal may repeat it
		n.Kill(n.Agent)
		unseen.Remove()
		letPass(n, elapsed)
		n.StartAgent()

		n.Wait("SIGKILL", func() bool { return len(n.Processes(ignoresTerm)) == 0 })
		wantAtLeast(n, "until SIGKILL", n.Now()-removed, period)
		if took := n.Now() - signalled; took >= elapsed+period {
			n.Errorf("SIGKILL came after %v: the grace period began again", took)
		}
		overdue.WantOrder("prestop", "web term")

		unseen.WantOrder("prestop", "web term", "web exit", "second term", "second exit", "first term")
		hooked.Set("go")
		hooked.WantOrder("prestop start", "prestop exit", "web term", "web exit", "proxy term")
	})
}

// flood is a script that, once told to, prints far more than a pipe holds.
const flood = `trap 'exit 0' TERM; say start; await flood; seq 50000; say flooded; await more; echo more; . idle`

func floodOutput() string {
	var text strings.Builder
	for i := range 50000 {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
}

func TestLifeGoesOnWithoutTheAgent(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		talker := start(n, pod("talker", app("web", flood)))
		job := start(n, pod("job", policy(v1.RestartPolicyNever), app("job", "say start; await go; echo last words; exit 7")))

		n.Kill(n.Agent)
		talker.Set("flood", "more")
		talker.WaitMark("web flooded")
		job.Set("go")
		n.Wait("the job to end", func() bool { return len(n.Processes("last words")) == 0 })
		n.StartAgent()

		wantLogs(n, floodOutput()+"more\n", "talker")
		wantExit(n, job.WaitPhase(v1.PodFailed).Container("job").State, 7, "Error")
		wantLogs(n, "last words\n", "job")
	})
}
