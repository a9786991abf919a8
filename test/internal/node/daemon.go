package node

import (
	"cmp"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
)

const (
	containerdConfig = "/etc/containerd/config.toml"
	withoutCRI       = "version = 2\ndisabled_plugins = [\"io.containerd.grpc.v1.cri\"]\n"
)

// A Version names one of the two containerds that tests run on.
type Version string

const (
	System Version = "system" // the one on PATH
	Newest Version = "newest" // the one pinned in test/containerd/go.mod
)

// UseContainerd chooses the containerd, shim and ctr for whatever starts from now on.
func (n *Node) UseContainerd(version Version) {
	n.Helper()
	const newest = toolsDir + "/containerd:"
	path := strings.TrimPrefix(os.Getenv("PATH"), newest)
	switch version {
	case System:
	case Newest:
		path = newest + path
		_, err := os.Stat(toolsDir + "/containerd/containerd")
		n.Must(err)
	default:
		n.Fatalf("unknown containerd %q: choose %s or %s", version, System, Newest)
	}
	n.Must(os.Setenv("PATH", path))
}

// A Daemon is the agent or containerd. The Node's methods start and stop it.
type Daemon struct {
	Program string   // if set, is started in place of the usual one
	Flags   []string // added at each start

	name    string
	argv    []string
	process *os.Process
	exited  chan struct{}
	exit    error // set once exited is closed
	started bool  // and not stopped by the test since
}

// NewDaemon describes one more daemon, for Launch. The end of its log is shown when the test fails.
func (n *Node) NewDaemon(name string, argv ...string) *Daemon {
	d := &Daemon{name: name, argv: argv}
	n.Cleanup(func() {
		if *wholeLogs {
			n.Logf("the log of %s:\n%s", name, d.Log())
		} else if n.Failed() && d.Log() != "" {
			n.Logf("the log of %s:\n%s", name, lastLines(d.Log(), 5))
		}
	})
	return d
}

// KeepDaemon treats a daemon as another machine's: Processes leaves it out, so PowerCut and the leak checks do too.
func (n *Node) KeepDaemon(d *Daemon) { n.kept = append(n.kept, d) }

func (m *machine) keeps(pid int) bool {
	return slices.ContainsFunc(m.kept, func(d *Daemon) bool { return d.Running() && d.process.Pid == pid })
}

// Running reports whether the daemon was launched, and has not ended since.
func (d *Daemon) Running() bool { return d.started && !d.hasExited() }

func (d *Daemon) logFile() string { return testDir + "/" + d.name + ".log" }

// Log returns all that the daemon has printed, over all its runs.
func (d *Daemon) Log() string {
	text, _ := os.ReadFile(d.logFile())
	return string(text)
}

// Launch starts a daemon, and does not wait for it to answer.
func (n *Node) Launch(d *Daemon) {
	n.Helper()
	if n.kubelet && d == n.Agent {
		n.wantHostSysctlsMasked()
	}
	log, err := os.OpenFile(d.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	n.Must(err)
	defer log.Close()
	_, err = log.WriteString("--- started by the test\n")
	n.Must(err)
	argv := slices.Concat(n.enter, []string{cmp.Or(d.Program, d.argv[0])}, d.argv[1:], d.Flags)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	n.Must(cmd.Start())
	d.process, d.exited, d.started = cmd.Process, make(chan struct{}), true
	go func() {
		d.exit = cmd.Wait()
		close(d.exited)
	}()
}

func (d *Daemon) hasExited() bool {
	select {
	case <-d.exited:
		return true
	default:
		return false
	}
}

func (n *Node) startAndWait(d *Daemon, answers func() bool) {
	n.Helper()
	n.Launch(d)
	n.Wait(d.name+" to answer", func() bool { return d.hasExited() || answers() })
	if d.hasExited() {
		n.Fatalf("%s exited at its start: %v", d.name, d.exit)
	}
}

// Start starts containerd and the agent.
func (n *Node) Start() {
	n.Helper()
	n.StartContainerd()
	n.StartAgent()
}

// StartContainerd returns once containerd answers.
func (n *Node) StartContainerd() {
	n.Helper()
	n.startAndWait(n.Containerd, func() bool {
		if !listens(n.root + "/run/containerd/containerd.sock") {
			return false // ctr would sit out a long pause before it dialled again
		}
		_, err := n.Try("ctr", "version")
		return err == nil
	})
}

// StartAgent returns once the agent's API answers.
func (n *Node) StartAgent() {
	n.Helper()
	n.startAndWait(n.Agent, func() bool {
		_, err := n.pods()
		return err == nil
	})
}

func listens(socket string) bool {
	conn, err := net.Dial("unix", socket)
	return err == nil && conn.Close() == nil
}

// Signal sends a signal to a daemon, which must still be running.
func (n *Node) Signal(d *Daemon, signal syscall.Signal) {
	n.Helper()
	if d.hasExited() {
		n.Fatalf("%s exited by itself: %v", d.name, d.exit)
	}
	n.Must(d.process.Signal(signal))
}

// Kill ends a daemon with SIGKILL.
func (n *Node) Kill(d *Daemon) {
	n.Helper()
	n.Signal(d, syscall.SIGKILL)
	n.Wait(d.name+" to die", d.hasExited)
	d.started = false
}

// Stop ends a daemon with SIGTERM, and wants exit code 0.
func (n *Node) Stop(d *Daemon) {
	n.Helper()
	n.Signal(d, syscall.SIGTERM)
	n.WaitExit(d)
}

// WaitExit waits for a daemon that was told to end, and wants exit code 0.
func (n *Node) WaitExit(d *Daemon) {
	n.Helper()
	n.Wait(d.name+" to exit", d.hasExited)
	d.started = false
	if d.exit != nil {
		n.Fatalf("%s ended with %v", d.name, d.exit)
	}
}

// CrashAgent kills the agent and starts it again.
func (n *Node) CrashAgent() {
	n.Helper()
	n.Kill(n.Agent)
	n.StartAgent()
}
