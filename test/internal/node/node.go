// Package node runs a test inside a throwaway Linux machine: new network,
// mount, PID, UTS, IPC and cgroup namespaces, with a containerd and an agent
// of their own. The test's code itself runs in there, so it can dial pods,
// serve a registry on loopback and signal any process it sees. No packet
// leaves, and nothing stays on the host, even if the test is killed.
//
// The agent is a black box with default settings, seen through its command
// line and its socket. Helpers fail the test rather than return errors, and
// those that wait give up after Timeout. Read Run first, then Pod.
package node

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// The agent's default places, all private to the node.
const (
	ManifestDir = "/etc/podherd/manifests"
	ImageDir    = "/etc/podherd/images"
	StateDir    = "/var/lib/podherd"
	RunDir      = "/run/podherd"
	LogDir      = "/var/log/pods"
)

// Podherd is the program under test, built with the race detector.
const Podherd = toolsDir + "/test/podherd"

// Timeout bounds every wait. It is long because only a failing test spends it.
const Timeout = 60 * time.Second

const (
	pollInterval = 50 * time.Millisecond
	raceReports  = testDir + "/race"
)

// A Node is the machine as one test or subtest sees it.
type Node struct {
	*testing.T
	*machine
}

type machine struct {
	Agent      *Daemon
	Containerd *Daemon
	Host, IP   string // Hostname and Address, except on a second node

	root    string    // where the test sees a second node's files
	enter   []string  // what makes a command run on a second node
	bare    inventory // what the node held before anything ran
	kept    []*Daemon // see KeepDaemon
	kubelet bool      // the agent is a kubelet
}

// Run runs story in a new node, in parallel with other tests, with containerd
// and the agent started. It must be the only statement of a top-level test.
func Run(t *testing.T, story func(*Node)) {
	t.Helper()
	RunBare(t, func(n *Node) {
		n.Start()
		story(n)
	})
}

// RunBare is Run with nothing started, for a story that first changes the
// node or the agent's flags.
//
// A story that ends with the agent running has its manifests removed and must
// leak nothing. A data race in any podherd process fails the test.
func RunBare(t *testing.T, story func(*Node)) {
	t.Helper()
	if os.Getenv(stageVariable) != "inside" {
		t.Parallel()
		runInNewNode(t)
		return
	}
	n := &Node{T: t, machine: &machine{
		Host:       Hostname,
		IP:         Address,
		Agent:      &Daemon{name: "agent", argv: []string{Podherd, "agent"}},
		Containerd: &Daemon{name: "containerd", argv: []string{"containerd", "--config", containerdConfig}},
	}}
	t.Cleanup(n.report)
	n.useOCIRuntime()
	n.install()
	n.bare = n.inventory()
	t.Cleanup(n.wantCleanEnd)
	story(n)
}

func (n *Node) install() {
	n.Helper()
	n.WriteFile(containerdConfig, withoutCRI)
	n.Must(os.MkdirAll(ManifestDir, 0o755))
	n.UseContainerd(Version(*whichContainerd))
	n.AddImages(n.Busybox())
}

func (n *Node) wantCleanEnd() {
	if !n.Failed() && n.Agent.started && !n.kubelet {
		n.RemoveAllPods()
		n.WantNoLeaks()
	}
}

// Turn runs a story as a subtest that has the node to itself, and ends as one of RunBare does.
// Then the node is as new, but for /tmp, most of /etc and the daemons given to KeepDaemon.
func (n *Node) Turn(name string, story func(*Node)) {
	n.Run(name, func(t *testing.T) {
		own := &Node{T: t, machine: n.machine}
		t.Cleanup(own.reinstall)
		t.Cleanup(own.report)
		t.Cleanup(own.wantCleanEnd)
		story(own)
	})
}

func (n *Node) reinstall() {
	n.PowerCut()
	for _, pattern := range []string{"/var/lib/*", "/var/log/*", "/etc/podherd/*", traceDir, n.Agent.logFile(), n.Containerd.logFile(), raceReports + ".*"} {
		paths, err := filepath.Glob(pattern)
		n.Must(err)
		for _, path := range paths {
			n.Must(os.RemoveAll(path))
		}
	}
	n.Agent.Program, n.Agent.Flags = "", nil
	n.install()
}

// Case runs a story as a subtest on the same node. Cases run together, after
// the enclosing story has returned, so each needs pod names of its own.
func (n *Node) Case(name string, story func(*Node)) {
	n.Run(name, func(t *testing.T) {
		t.Parallel()
		story(&Node{T: t, machine: n.machine})
	})
}

func (n *Node) report() {
	races, _ := filepath.Glob(raceReports + ".*")
	for _, path := range races {
		n.Errorf("data race:\n%s", n.ReadFile(path))
	}
	if *wholeLogs {
		n.Logf("the agent's log:\n%s\ncontainerd's log:\n%s", n.Agent.Log(), n.Containerd.Log())
	} else if n.Failed() {
		n.Logf("the agent's log:\n%s", lastLines(n.Agent.Log(), 150))
		n.Logf("containerd's log:\n%s", lastLines(n.Containerd.Log(), 10))
	}
}

func lastLines(text string, count int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-count-1):], "")
}

// Must ends the test if err is set.
func (n *Node) Must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

// Wait returns once happened does. what completes "waiting for".
func (n *Node) Wait(what string, happened func() bool) {
	n.Helper()
	if !eventually(happened) {
		n.Fatalf("gave up waiting for %s", what)
	}
}

func eventually(happened func() bool) bool {
	for deadline := time.Now().Add(Timeout); !happened(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// ReadFile returns a file's text.
func (n *Node) ReadFile(path string) string {
	n.Helper()
	text, err := os.ReadFile(n.root + path)
	n.Must(err)
	return string(text)
}

// WriteFile writes a file in place, and creates the folders above it.
func (n *Node) WriteFile(path, text string) {
	n.Helper()
	n.Must(os.MkdirAll(filepath.Dir(n.root+path), 0o755))
	n.Must(os.WriteFile(n.root+path, []byte(text), 0o644))
}

// Try runs a program to its end, and returns its output. The error holds its stderr.
func (n *Node) Try(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	argv := slices.Concat(n.enter, []string{program}, args)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, Timeout
	err := cmd.Run()
	if ctx.Err() != nil {
		n.Errorf("%s did not end", cmd)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", cmd, err, &stderr)
	}
	return stdout.String(), err
}

// Exec is Try for a program that must succeed.
func (n *Node) Exec(program string, args ...string) string {
	n.Helper()
	output, err := n.Try(program, args...)
	n.Must(err)
	return output
}

// CLI runs a podherd command that must succeed.
func (n *Node) CLI(args ...string) string {
	n.Helper()
	return n.Exec(Podherd, args...)
}

// Ctr runs containerd's own client in the agent's containerd namespace.
func (n *Node) Ctr(args ...string) string {
	n.Helper()
	namespace := "podherd"
	if n.kubelet {
		namespace = "k8s.io"
	}
	return n.Exec("ctr", append([]string{"--namespace", namespace}, args...)...)
}
