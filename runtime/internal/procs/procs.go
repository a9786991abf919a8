// Package procs finds, describes and terminates processes through /proc, and
// runs programs with a timeout. Only [Run] and [Terminate] block.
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
	return slices.DeleteFunc(allPIDs(), func(pid int) bool { return !Is(pid, program, match) })
}

// Is reports whether [Find] would return pid.
func Is(pid int, program string, match func(Args) bool) bool {
	const commLength = 15
	program = program[:min(len(program), commLength)]
	// The command line comes last: reading that of a stuck process can block, and a pod can give its processes any name.
	return strings.TrimSpace(read(pid, "comm")) == program && SharesPIDNamespace(pid) && match(strings.Split(read(pid, "cmdline"), "\x00"))
}

// Groups returns the process groups of a session.
func Groups(session int) (groups []int) {
	for _, pid := range allPIDs() {
		if sid, _ := unix.Getsid(pid); sid != session {
			continue
		}
		if group, _ := unix.Getpgid(pid); group > 1 && !slices.Contains(groups, group) {
			groups = append(groups, group)
		}
	}
	return groups
}

func allPIDs() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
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

// Terminate sends pid a signal, unless that is 0, and kills it if it has not exited after timeout.
func Terminate(pid int, signal unix.Signal, timeout time.Duration) error {
	for _, signal := range []unix.Signal{signal, unix.SIGKILL} {
		if err := unix.Kill(pid, signal); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("signal process %d: %w", pid, err)
		}
		for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
			// An unreadable /proc file does not mean that the process has gone.
			if _, state := nameAndState(pid); state == "Z" || errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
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
