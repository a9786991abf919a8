//go:build root

package e2e

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func TestRestartPolicies(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		never := policy(v1.RestartPolicyNever)
		onFailure := policy(v1.RestartPolicyOnFailure)
		restartOn42 := onExit(42, v1.ContainerRestartRuleActionRestart)
		for name, test := range map[string]struct {
			parts []part
			phase v1.PodPhase // Running means that web is restarted
		}{
			"always-0":      {[]part{app("web", firstRun("exit 0"))}, v1.PodRunning},
			"on-failure-0":  {[]part{onFailure, app("web", firstRun("exit 0"))}, v1.PodSucceeded},
			"on-failure-1":  {[]part{onFailure, app("web", firstRun("exit 1"))}, v1.PodRunning},
			"never-1":       {[]part{never, app("web", firstRun("exit 1"))}, v1.PodFailed},
			"sidecar-never": {[]part{never, sidecar("web", firstRun("exit 0")), app("main", exitsOnTerm)}, v1.PodRunning},
			"own-policy":    {[]part{app("web", firstRun("exit 1"), ownPolicy(v1.ContainerRestartPolicyNever))}, v1.PodFailed},
			"rule-matches":  {[]part{never, app("web", firstRun("exit 42"), restartOn42)}, v1.PodRunning},
			"rule-misses":   {[]part{never, app("web", firstRun("exit 41"), restartOn42)}, v1.PodFailed},
		} {
			n.Case(name, func(n *node.Node) {
				p := n.Apply(pod(name, test.parts...))
				runs := 1
				if test.phase == v1.PodRunning {
					runs = 2
					p.WaitRestarted("web", 1)
					p.WaitMarks("web start", 2)
				}
				p.WaitPhase(test.phase)
				p.WantCount("web start", runs)
			})
		}

		n.Case("a rule restarts the whole pod in place", func(n *node.Node) {
			p := start(n, pod("restart-all", never,
				initStep("setup", exitsAtOnce),
				app("web", firstRun("await go; exit 42"), onExit(42, v1.ContainerRestartRuleActionRestartAllContainers)),
				app("other", exitsOnTerm),
			))
			before := p.State()
			p.Set("go")
			p.WantOrder("setup start", "other start", "other term", "setup start", "other start")
			wantEqual(n, "the pod's IP", p.WaitReady().Status.PodIP, before.Status.PodIP)
		})

		n.Case("a restart keeps volumes and loses the writable layer", func(n *node.Node) {
			p := n.Apply(pod("layers", emptyDir("data"), app("web",
				`[ -e /data/file ] && say volume kept; [ -e /file ] && say layer kept; touch /data/file /file; `+firstRun("exit 1"),
				mounts("data"))))
			p.WaitMarks("web start", 2)
			p.WantCount("web volume kept", 1)
			p.WantCount("web layer kept", 0)
		})
	})
}

func TestBackOff(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		p := n.Apply(pod("crashing", app("web", "say start; exit 1")))
		status := p.WaitWaiting("web", "CrashLoopBackOff").Container("web")
		wantEqual(n, "restarts before the first back-off", status.RestartCount, 1)
		wantMatch(n, status.State.Waiting.Message, `^back-off 10s restarting failed container=web pod=crashing_default\(`)
		wantExit(n, status.LastTerminationState, 1, "Error")
		p.WaitEvent("BackOff", "restarting failed container web")

		n.CrashAgent() // which must not forgive the container
		starts := p.WaitMarks("web start", 3)
		wantAtLeast(n, "the first back-off", starts[2]-starts[1], 10*time.Second)
		status = p.WaitFor("the second back-off", func(s node.State) bool {
			return s.Container("web").RestartCount == 2 && s.Container("web").State.Waiting != nil
		}).Container("web")
		wantMatch(n, status.State.Waiting.Message, `^back-off 20s `)
	})
}

func TestBackOffCap(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.Agent.Flags = []string{"--max-restart-backoff", "1s"}
		n.Start()
		p := n.Apply(pod("crashing", app("web", "say start; exit 1")))
		starts := p.WaitMarks("web start", 6) // 150 s without the cap
		for i := 2; i < len(starts); i++ {
			wantAtLeast(n, "the back-off", starts[i]-starts[i-1], time.Second)
		}
	})
}
