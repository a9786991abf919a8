//go:build root

package e2e

import (
	"os"
	"os/exec"
	"testing"

	"podherd/test/internal/node"
)

// holdLaunches puts a runc on PATH that launches an exec as usual, but then
// does not tell the shim for as long as the file that it returns exists.
func holdLaunches(n *node.Node) (gate string) {
	const dir = "/tmp/slow-runc"
	runc, err := exec.LookPath("runc")
	n.Must(err)
	n.WriteFile(dir+"/runc", `#!/bin/sh
`+runc+` "$@" || exit
case " $* " in *" exec "*) while [ -e `+dir+`/gate ]; do sleep 0.1 </dev/null >/dev/null 2>&1; done; esac
`)
	n.Must(os.Chmod(dir+"/runc", 0o755))
	n.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return dir + "/gate"
}

func TestCrashWhileAnExecIsLaunched(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		gate := holdLaunches(n)
		n.Start()

		n.WriteFile(gate, "")
		hooked := n.Apply(pod("hooked",
			app("web", exitsOnTerm, postStart(execHook("mark hook start; await go; mark hook exit"))), app("next", exitsOnTerm)))
		hooked.WaitMark("hook start")
		n.Kill(n.Containerd)
		n.Must(os.Remove(gate))
		n.StartContainerd()
		start(n, pod("clock", initStep("setup", exitsAtOnce), app("web", exitsOnTerm)))
		hooked.Set("go")
		hooked.WantOrder("hook start", "hook exit", "next start")
		hooked.WantCount("web start", 1)

		// The shim finds no reader for this probe's output, and reports no exit while it waits for one.
		once := execProbe("mark probe", 1)
		once.PeriodSeconds = 3600
		n.WriteFile(gate, "")
		probed := n.Apply(pod("probed", grace(20), app("web", exitsOnTerm, readiness(once))))
		probed.WaitMark("probe")
		probed.WaitMark("web start")
		n.Kill(n.Agent)
		n.Must(os.Remove(gate))
		probed.Remove()
		n.StartAgent()
		probed.WaitGone()
		probed.WantOrder("web term", "web exit")
		for _, event := range probed.Events() {
			if event.Reason == "GracePeriodExceeded" {
				n.Errorf("the exit went unnoticed: %s", event.Message)
			}
		}
	})
}

// The shim kills "runc start" when its caller goes. If the process was already let go, a second one waits for it for ever.
func TestCrashWhileAContainerIsLaunched(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		const dir = "/tmp/killed-runc"
		runc, err := exec.LookPath("runc")
		n.Must(err)
		n.WriteFile(dir+"/runc", `#!/bin/sh
case " $* " in *" start "*)
	for id; do :; done
	mkdir `+dir+`/once 2>/dev/null && cat "$2/$id/exec.fifo" >/dev/null && exec sleep 3600
esac
exec `+runc+` "$@"
`)
		n.Must(os.Chmod(dir+"/runc", 0o755))
		n.Setenv("PATH", dir+":"+os.Getenv("PATH"))
		n.Start()

		p := n.Apply(pod("web", app("web", exitsOnTerm, readiness(execProbe("true", 1)))))
		p.WaitMark("web start")
		n.Kill(n.Containerd)
		n.StartContainerd()
		p.WaitReady()
		p.Remove()
		p.WaitGone()
		p.WantCount("web start", 1)
		p.WantOrder("web term", "web exit")
	})
}
