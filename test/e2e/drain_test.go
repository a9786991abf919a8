//go:build root

package e2e

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func TestDrain(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		spec := pod("database", emptyDir("data"),
			initStep("setup", "[ -e /data/file ] && say found data; touch /data/file; "+exitsAtOnce, mounts("data")),
			app("db", exitsOnTerm),
		)
		spec.Spec.Priority = new(int32(100))
		database := start(n, spec)
		before := database.State()
		shop := start(n, pod("shop", sidecar("proxy", stopsAfter("sleep 1")), app("web", exitsOnTerm)))
		job := start(n, pod("job", policy(v1.RestartPolicyNever), app("job", stopsAfter("exit 1"))))

		n.CLI("drain")
		database.WantCount("db exit", 1)
		shop.WantOrder("web exit", "proxy term", "proxy exit")
		wantAtLeast(n, "the database's SIGTERM", database.WaitMark("db term"), shop.WaitMark("proxy exit"))

		n.CrashAgent() // a drain outlasts the agent
		latecomer := n.Apply(pod("latecomer", app("web", exitsOnTerm)))
		for _, p := range []*node.Pod{database, shop, latecomer} {
			p.WaitFor("Drained", func(s node.State) bool { return s.Status.Phase == v1.PodPending && s.Status.Reason == "Drained" })
		}
		database.WantCount("setup start", 1)
		latecomer.WantCount("web start", 0)

		n.CLI("uncordon")
		database.WantOrder("setup start", "db start", "setup found data", "setup start", "db start")
		wantEqual(n, "UID", database.WaitReady().UID, before.UID)
		waitUp(latecomer)
		shop.WaitMarks("web start", 2)
		job.WaitPhase(v1.PodFailed)
		job.WantCount("job start", 1)

		n.CLI("drain")
		n.PowerCut() // a reboot ends a drain
		n.Start()
		database.WaitMarks("db start", 3)
		shop.WaitMarks("web start", 3)
		latecomer.WaitMarks("web start", 2)
	})
}

func TestPrivateContainerd(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.Agent.Flags = []string{"--private-containerd", "--drain-on-exit"}
		n.StartAgent()
		b := startBystander(n, "bystander")
		const daemon = "containerd --config"
		first := n.OnlyProcess(daemon)

		n.CrashAgent()
		b.wantUndisturbed()
		wantEqual(n, "the adopted containerd", n.OnlyProcess(daemon).PID, first.PID)

		n.KillProcess(first.PID)
		b.wantUndisturbed()

		n.Kill(n.Agent)
		wantRefusal(n, "containerd", "agent") // the pods are not in the system's containerd
		n.StartAgent()

		n.Stop(n.Agent)
		b.WantOrder("web term", "web exit", "proxy term", "proxy exit")
		n.WantBare()
	})
}
