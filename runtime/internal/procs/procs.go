// Package procs finds and ends processes that are not the agent's children.
package procs

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Args is a process's command line.
type Args []string

// Value returns the word after flag, or "".
func (a Args) Value(flag string) string {
	if i := slices.Index(a, flag); i >= 0 && i+1 < len(a) {
		return a[i+1]
	}
	return ""
}

// Find returns the processes of the agent's own PID namespace that run the
// named program and whose command line matches.
func Find(program string, match func(Args) bool) []int {
	const commLength = 15
	program = program[:min(len(program), commLength)]
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		// The name comes first: reading the command line of a stuck process can block.
		if err != nil || strings.TrimSpace(read(pid, "comm")) != program {
			continue
		}
		if match(strings.Split(read(pid, "cmdline"), "\x00")) && SharesPIDNamespace(pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// SharesPIDNamespace reports whether process ids mean the same to pid and to the agent.
func SharesPIDNamespace(pid int) bool {
	theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", pid))
	ours, _ := os.Readlink("/proc/self/ns/pid")
	return err == nil && theirs == ours
}

// Terminate gives pid some time to exit, after signal unless that is 0, and then kills it.
func Terminate(pid int, signal unix.Signal, patience time.Duration) error {
	for _, signal := range []unix.Signal{signal, unix.SIGKILL} {
		if err := unix.Kill(pid, signal); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("signal process %d: %w", pid, err)
		}
		for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
			if _, state := nameAndState(pid); state == "" || state == "Z" {
				return nil
			}
		}
	}
	return fmt.Errorf("%s survived SIGKILL", Describe(pid))
}

// Describe names a process and says what it is waiting for.
func Describe(pid int) string {
	name, state := nameAndState(pid)
	text := fmt.Sprintf("process %q (pid %d, state %s", name, pid, state)
	if where := read(pid, "wchan"); where != "" && where != "0" {
		text += ", waiting in " + where
	}
	return text + ")"
}

// Parent returns the process's parent, or 0 if it has gone.
func Parent(pid int) (parent int) {
	_, rest, _ := strings.Cut(read(pid, "status"), "\nPPid:")
	_, _ = fmt.Sscan(rest, &parent)
	return parent
}

func nameAndState(pid int) (name, state string) {
	stat := read(pid, "stat")
	from, to := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	if from < 0 || to < from || to+2 >= len(stat) {
		return "", ""
	}
	return stat[from+1 : to], stat[to+2 : to+3]
}

// read returns "" for a process that has gone. [Find] calls it for every
// process, and [os.ReadFile] would make three times as many system calls.
func read(pid int, file string) string {
	fd, err := unix.Open(fmt.Sprintf("/proc/%d/%s", pid, file), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = unix.Close(fd) }()
	var text string
	var chunk [1024]byte
	for {
		size, _ := unix.Read(fd, chunk[:])
		if text += string(chunk[:max(size, 0)]); size < len(chunk) {
			return text
		}
	}
}
