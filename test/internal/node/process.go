package node

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Words for Processes that pick out the helpers that run beside the daemons.
const (
	Keeper = "log-keeper"
	Shim   = "containerd-shim-runc-v2"
)

// A Process is a live process in the node.
type Process struct {
	PID, Parent int
	Command     string
	onlyForked  bool // it has not called exec
}

// Processes lists the processes whose command line contains word, except the test's own.
// A child that has forked and still has its parent's command line counts as part of the parent.
func (n *Node) Processes(word string) []Process {
	n.Helper()
	entries, err := os.ReadDir("/proc")
	n.Must(err)
	var found []Process
	commandOf := map[int]string{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == 1 || pid == os.Getpid() || n.keeps(pid) {
			continue
		}
		var p Process
		var live bool
		// In the middle of exec, a process has no command line.
		if !eventually(func() bool { p, live = readProcess(pid); return !live || p.Command != "" }) {
			n.Fatalf("process %d stays without a command line", pid)
		}
		if live && strings.Contains(p.Command, word) {
			found, commandOf[pid] = append(found, p), p.Command
		}
	}
	return slices.DeleteFunc(found, func(p Process) bool { return p.onlyForked && p.Command == commandOf[p.Parent] })
}

// The kernel's flags in /proc/PID/stat.
const (
	flagExiting      = 0x4 // a zombie keeps it
	flagOnlyForked   = 0x40
	flagKernelThread = 0x200000
)

// readProcess reads the flags first, so that a process that has called exec never has its parent's command line.
func readProcess(pid int) (p Process, live bool) {
	dir := "/proc/" + strconv.Itoa(pid)
	stat, _ := os.ReadFile(dir + "/stat") // empty for a process that has just ended
	var state string
	var skipped, flags int64
	afterName := string(stat[bytes.LastIndexByte(stat, ')')+1:])
	if _, err := fmt.Sscan(afterName, &state, &p.Parent, &skipped, &skipped, &skipped, &skipped, &flags); err != nil {
		return p, false
	}
	argv, _ := os.ReadFile(dir + "/cmdline")
	p.PID, p.Command, p.onlyForked = pid, strings.ReplaceAll(string(argv), "\x00", " "), flags&flagOnlyForked != 0
	return p, flags&(flagExiting|flagKernelThread) == 0
}

// OnlyProcess is Processes where there must be exactly one.
func (n *Node) OnlyProcess(word string) Process {
	n.Helper()
	found := n.Processes(word)
	if len(found) != 1 {
		n.Fatalf("want one process with %q in its command line, found %v", word, found)
	}
	return found[0]
}

// KillProcess sends SIGKILL to a process of the node.
func (n *Node) KillProcess(pid int) {
	n.Helper()
	if err := syscall.Kill(pid, syscall.SIGKILL); !errors.Is(err, syscall.ESRCH) {
		n.Must(err)
	}
}
