package procs

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The fields of a stat file, counted from the one after the name, and two of the flags.
const (
	parentField, flagsField, statusField = 1, 6, 49
	exitingFlag, noExecFlag              = 0x4, 0x40
)

// statField returns 0 for a process that has gone.
func statField(pid int, file string, i int) int64 { return sumOfFields(statFields(pid, file), i) }

func statFields(pid int, file string) []string {
	stat := read(pid, file)
	return strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
}

func sumOfFields(fields []string, which ...int) (sum int64) {
	for _, i := range which {
		if i < len(fields) {
			value, _ := strconv.ParseInt(fields[i], 10, 64) // the flags do not fit a 32-bit int
			sum += value
		}
	}
	return sum
}

// HasCalledExec reports whether a process is there, and has begun another program since it was forked.
func HasCalledExec(pid int) bool {
	return statField(pid, "stat", flagsField)&noExecFlag == 0 && Parent(pid) != 0
}

// ExitCode returns the code, as a shell gives it, of a process that has ended
// and is not yet reaped. That need not be a zombie: the PID 1 of a namespace
// becomes one only when all its other processes have been reaped.
func ExitCode(pid int) (code int, ended bool) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		if statField(pid, "task/"+thread.Name()+"/stat", flagsField)&exitingFlag == 0 {
			return 0, false
		}
	}
	status := unix.WaitStatus(statField(pid, "stat", statusField))
	if code = status.ExitStatus(); status.Signaled() {
		code = 128 + int(status.Signal())
	}
	return code, len(threads) > 0 && Parent(pid) != 0 // or it was reaped before its status was read
}
