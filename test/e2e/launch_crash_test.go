//go:build root

package e2e

import (
	"os"
	"os/exec"
	"testing"

	"podherd/test/internal/node"
)

const wrapperDir = "/tmp/wrapped-runc"

// wrapRunc puts a script on PATH in the place of runc, or of what -oci-runtime names. It has the real one in $runc, and a folder in $dir.
func wrapRunc(n *node.Node, script string) {
	runc, err := exec.LookPath(*node.OCIRuntime)
	n.Must(err)
	wrapper := wrapperDir + "/" + *node.OCIRuntime
	n.WriteFile(wrapper, "#!/bin/sh\nrunc="+runc+" dir="+wrapperDir+"\n"+script)
	n.Must(os.Chmod(wrapper, 0o755))
	n.Setenv("PATH", wrapperDir+":"+os.Getenv("PATH"))
}

// holdLaunches puts a runc on PATH that launches an exec as usual, but then
// does not tell the shim for as long as the file that it returns exists.
func holdLaunches(n *node.Node) (gate string) {
	wrapRunc(n, `$runc "$@" || exit
case " $* " in *" exec "*) while [ -e $dir/gate ]; do sleep 0.1 </dev/null >/dev/null 2>&1; done; esac
`)
	return wrapperDir + "/gate"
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
		letGo := `cat "$2/$id/exec.fifo" >/dev/null`
		if *node.OCIRuntime == "crun" { // which writes where runc reads, and removes the FIFO first
			letGo = `$runc "$@"`
		}
		wrapRunc(n, `case " $* " in *" start "*)
	for id; do :; done
	mkdir $dir/once 2>/dev/null && `+letGo+` && exec sleep 3600
esac
exec $runc "$@"
`)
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

// A shim that containerd left half started has the pod's socket and never answers. Here a frozen one, of which containerd has no address, stands in for it.
func TestCrashWhileAShimStarts(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		wrapRunc(n, `case " $* " in *" create "*)
	mkdir $dir/once 2>/dev/null && kill -STOP $PPID && rm -f address bootstrap.json && touch $dir/frozen && exit 1
esac
exec $runc "$@"
`)
		n.Start()

		p := n.Apply(pod("web", app("web", exitsOnTerm)))
		n.Wait("the shim to be frozen", func() bool { _, err := os.Stat(wrapperDir + "/frozen"); return err == nil })
		n.Kill(n.Containerd)
		n.StartContainerd()
		wantEqual(n, "restarts", p.WaitUp().Container("web").RestartCount, 0)
		p.Remove()
		p.WaitGone()
	})
}
