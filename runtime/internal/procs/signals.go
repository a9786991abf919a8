package procs

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// sigtimedwaitTime64 is the call's second number on 32-bit machines. On the others no call has it.
const sigtimedwaitTime64 = "421"

// Handling returns a process's name and what it is set to do with a signal:
// "handled", "ignored", "unheard", "default", or "" if that is not known.
// "unheard" is a PID 1 with no handler, for which the kernel drops the signal.
func Handling(pid int, signal unix.Signal) (name, handling string) {
	return handlingOf(read(pid, "status"), read(pid, "syscall"), signal)
}

func handlingOf(status, syscall string, signal unix.Signal) (name, handling string) {
	fields := map[string]string{}
	for line := range strings.Lines(status) {
		key, value, _ := strings.Cut(line, ":")
		fields[key] = strings.TrimSpace(value)
	}
	has := func(key string) bool {
		mask, _ := strconv.ParseUint(fields[key], 16, 64)
		return signal > 0 && mask>>(signal-1)&1 == 1
	}
	// While an init such as tini is in sigtimedwait, no mask shows what it waits for.
	call, _, _ := strings.Cut(syscall, " ")
	ids := strings.Fields(fields["NSpid"])
	switch name = fields["Name"]; {
	case len(ids) == 0 || strings.HasPrefix(fields["State"], "Z") || signal == unix.SIGKILL:
		return name, ""
	case has("SigCgt") || has("SigBlk") || call == strconv.Itoa(unix.SYS_RT_SIGTIMEDWAIT) || call == sigtimedwaitTime64:
		return name, "handled"
	case has("SigIgn"):
		return name, "ignored"
	case ids[len(ids)-1] != "1":
		return name, "default"
	case syscall == "":
		return name, ""
	}
	return name, "unheard"
}
