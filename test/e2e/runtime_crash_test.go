//go:build root

package e2e

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func TestContainerdKilled(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		b := startBystander(n, "bystander")
		talker := start(n, pod("talker", app("web", flood)))
		crasher := start(n, pod("crasher", app("web", firstRun("await crash; say exit; exit 7")), app("other", exitsOnTerm)))
		leaver := start(n, pod("leaver", grace(3600), sidecar("proxy", exitsOnTerm), app("web", exitsOnTerm, preStop(execHook("mark prestop")))))
		job := start(n, pod("job", policy(v1.RestartPolicyNever), app("lone", "say start; await go")))

		n.Kill(n.Containerd)
		job.Set("go")
		leaver.Remove()
		newcomer := n.Apply(pod("newcomer", initStep("setup", exitsAtOnce), app("web", exitsOnTerm)))
		talker.Set("flood", "more")
		talker.WaitMark("web flooded")
		wantLogs(n, floodOutput()+"more\n", "talker")
		crasher.Set("crash")
		crasher.WaitMark("web exit")
		n.Wait("the job to end", func() bool { return len(n.Processes("NAME=lone")) == 0 })
		n.StartContainerd()

		job.WaitPhase(v1.PodSucceeded)
		wantExit(n, crasher.WaitRestarted("web", 1).Container("web").LastTerminationState, 7, "Error")
		crasher.WantCount("other start", 1)
		leaver.WantOrder("prestop", "web term", "web exit", "proxy term")
		newcomer.WantOrder("setup start", "web start")
		b.wantUndisturbed()
	})
}

// The newest containerd deletes stopped tasks as it starts, and their shims then forget the exit codes.
func TestExitCodesOutlastTheAgentAndContainerd(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.UseContainerd(node.Newest)
		n.Start()
		never := policy(v1.RestartPolicyNever)
		early := start(n, pod("early", never, app("early", "say start; await go; exit 5")))
		lone := start(n, pod("lone", never, app("lone", "say start; await go")))
		shared := start(n, pod("shared", never, sidecar("proxy", exitsOnTerm), app("job", "say start; await go; exit 7", containerFields("tty: true"))))
		hog := start(n, pod("hog", never, app("hog", "say start; await go; exec dd if=/dev/zero of=/dev/null bs=64M count=1", containerFields("resources: {limits: {memory: 32Mi}}"))))
		end := func(p *node.Pod, name string) {
			p.Set("go")
			n.Wait(name+" to end", func() bool { return len(n.Processes("NAME="+name)) == 0 })
		}

		n.Kill(n.Containerd)
		end(early, "early") // the agent sees this one, and cannot save it yet
		n.Kill(n.Agent)
		end(lone, "lone")
		end(shared, "job")
		end(hog, "hog")
		n.Wait("the keeper to ask the shims", func() bool {
			saved, _ := filepath.Glob(node.RunDir + "/tasks/*/exit")
			return len(saved) == 4
		})
		n.StartContainerd()
		n.StartAgent()

		wantExit(n, early.WaitPhase(v1.PodFailed).Container("early").State, 5, "Error")
		wantExit(n, lone.WaitPhase(v1.PodSucceeded).Container("lone").State, 0, "Completed")
		wantExit(n, shared.WaitPhase(v1.PodFailed).Container("job").State, 7, "Error")
		wantExit(n, hog.WaitPhase(v1.PodFailed).Container("hog").State, 137, "OOMKilled")
	})
}

func TestContainerdHangs(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		// Were a silent containerd counted as a timeout, the hang would hold two of them.
		check := execProbe("mark probe", 2)
		check.TimeoutSeconds = 5
		p := start(n, pod("probed", app("web", exitsOnTerm, liveness(check), readiness(check))))
		before := p.State()
		dead := n.MountDead("/var/lib/share/dead")
		killed := start(n, pod("killed", grace(1), hostPath("share", "/var/lib/share", v1.HostPathDirectory),
			app("web", "say start; exec md5sum /share/dead/file", mounts("share"))))
		n.Wait("the process to get stuck", dead.Stuck)
		killed.Remove()
		killed.WaitEvent("GracePeriodExceeded", "SIGKILL")

		n.Signal(n.Containerd, syscall.SIGSTOP)
		dead.Release() // it dies in time, and containerd cannot say so
		letPass(n, 15*time.Second)
		wantEqual(n, "the status during the hang", p.State().Status, before.Status)
		n.Signal(n.Containerd, syscall.SIGCONT)

		p.WaitMarks("probe", p.Count("probe")+6)
		p.WantCount("web term", 0)
		wantEqual(n, "the status after the hang", p.State().Status, before.Status)
		killed.WaitEvent("Exited", "137")
		wantEqual(n, "whether it is said to have survived", strings.Contains(n.CLI("get", "events"), "KillTimeout"), false)
	})
}

func TestContainerdUpgraded(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.UseContainerd(node.System)
		n.Start()
		b := startBystander(n, "bystander")
		crasher := start(n, pod("crasher", sidecar("proxy", exitsOnTerm), app("web", firstRun("await crash; exit 7"))))

		n.Stop(n.Containerd)
		n.UseContainerd(node.Newest)
		n.StartContainerd()

		b.wantUndisturbed()
		crasher.Set("crash") // its next run joins a pod that the old shim holds
		wantExit(n, crasher.WaitRestarted("web", 1).Container("web").LastTerminationState, 7, "Error")
		crasher.WaitMarks("web start", 2)
		crasher.WantCount("proxy start", 1)
		start(n, pod("newcomer", app("web", exitsOnTerm)))
	})
}

func TestAgentWaitsForContainerd(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		p := n.Apply(pod("early", app("web", exitsOnTerm)))
		n.Launch(n.Agent)
		n.Wait("the agent to miss containerd", func() bool { return strings.Contains(n.Agent.Log(), "containerd") })
		n.StartContainerd()
		p.WaitMark("web start")
	})
}

func TestKeeperKilled(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		b := startBystander(n, "bystander")
		talker := start(n, pod("talker", app("web", flood)))

		n.KillProcess(n.OnlyProcess(node.Keeper).PID)
		talker.Set("flood", "more")
		talker.WaitMark("web flooded")

		wantLogs(n, floodOutput()+"more\n", "talker")
		talker.WantCount("web start", 1)
		b.wantUndisturbed()
		n.OnlyProcess(node.Keeper)
	})
}

func TestShimKilled(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		victim := start(n, pod("victim", sidecar("proxy", exitsOnTerm), app("web", exitsOnTerm)))
		shim := n.OnlyProcess(node.Shim)
		b := startBystander(n, "bystander")

		n.KillProcess(shim.PID)

		victim.WaitMarks("proxy start", 2)
		victim.WaitMarks("web start", 2)
		victim.WaitRestarted("web", 1)
		victim.WaitReady()
		wantEqual(n, "copies of the two apps", len(n.Processes("NAME=web")), 2)
		b.wantUndisturbed()
	})
}

func TestProcessSurvivesSIGKILL(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		dead := n.MountDead("/var/lib/share/dead")
		stuck := start(n, pod("stuck", grace(1), hostPath("share", "/var/lib/share", v1.HostPathDirectory),
			app("web", "say start; exec md5sum /share/dead/file", mounts("share"))))
		n.Wait("the process to get stuck", dead.Stuck)

		stuck.Remove()
		wantEqual(n, "the event's type", stuck.WaitEvent("KillTimeout", "md5sum").Type, v1.EventTypeWarning)

		other := start(n, pod("other", app("web", exitsOnTerm)))
		wantRefusal(n, `have not stopped: default/stuck \(a process survived SIGKILL\)$`, "drain")
		other.WantCount("web exit", 1)
		n.Stop(n.Agent)
		n.StartAgent()
		n.OnlyProcess("md5sum")

		dead.Release()
		stuck.WaitGone()
	})
}
