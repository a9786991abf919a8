//go:build root

package bench

import (
	"flag"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"podherd/test/internal/node"
)

// The files that bench.mk prepares and reads.
const (
	benchDir = node.Checkout + "/.cache/bench"
	podherd  = benchDir + "/podherd"
	diskDir  = benchDir + "/disk"
)

var (
	podCount   = flag.Int("pods", 100, "how many pods start at once")
	window     = flag.Duration("window", 30*time.Second, "how long an idle node is watched")
	ociRuntime = node.OCIRuntime
)

func TestMain(m *testing.M) { node.Main(m) }

// onDisk runs a measurement in a node whose state and logs are on the
// checkout's disk, so that fsync costs what it costs users.
func onDisk(t *testing.T, measure func(*node.Node)) {
	t.Helper()
	node.RunBare(t, func(n *node.Node) {
		prepare(n)
		measure(n)
	})
}

func prepare(n *node.Node) {
	if *podCount < 1 || *window <= 0 {
		n.Fatal("PODS and WINDOW must be more than 0")
	}
	if filesystem(n) == "tmpfs" {
		n.Fatal("the checkout is in memory, where fsync is free: measure in one on a disk")
	}
	for _, folder := range []string{"/var/lib", "/var/log"} {
		n.Must(os.MkdirAll(diskDir+folder, 0o755))
		n.Must(syscall.Mount(diskDir+folder, folder, "", syscall.MS_BIND, ""))
		// Else each mount below would be repeated under the checkout.
		n.Must(syscall.Mount("", folder, "", syscall.MS_PRIVATE, ""))
		n.Must(syscall.Mount("", folder, "", syscall.MS_SHARED, ""))
	}
	n.Must(os.MkdirAll(marksDir, 0o755))
	if n.Exec("busybox", "sh", "-c", "printf %s $EPOCHREALTIME") == "" {
		n.Fatal("this busybox has no $EPOCHREALTIME for the containers to tell the time by: use 1.35 or later")
	}
	n.Agent.Program = podherd
}

func filesystem(n *node.Node) string {
	return strings.TrimSpace(n.Exec("findmnt", "--noheadings", "--output", "FSTYPE", "--target", benchDir))
}

// startPodherd returns the agent's process once its image is ready, so that no figure includes the import.
func startPodherd(n *node.Node) int {
	n.Start()
	n.Wait("the image", func() bool { return strings.Contains(n.Exec(podherd, "image", "ls"), "busybox") })
	return agentPID(n)
}

func agentPID(n *node.Node) int { return n.OnlyProcess(podherd + " agent").PID }

// settle lets the work that follows a start die down.
func settle() { time.Sleep(*window * 2 / 3) }
