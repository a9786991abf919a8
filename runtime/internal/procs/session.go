package procs

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Session returns the session, and so the first process group, that a runtime made for a command.
// With runc the command leads it. With crun a process of the runtime's led it, and has gone.
// It never returns a session that the command shares with its parent, the shim.
func Session(pid int) int {
	session, err := unix.Getsid(pid)
	parent := Parent(pid)
	if err != nil || session <= 1 || parent == 0 || !errors.Is(unix.Kill(session, 0), unix.ESRCH) {
		return pid
	}
	if parents, err := unix.Getsid(parent); err != nil || parents == session {
		return pid
	}
	return session
}

// KillCommand kills the process group that a runtime made for a command, and reports whether there was any.
func KillCommand(pid int) bool {
	session := Session(pid)
	killed := unix.Kill(-session, unix.SIGKILL) == nil
	if session != pid { // so it was free to leave that group
		_ = unix.Kill(-pid, unix.SIGKILL)
		return unix.Kill(pid, unix.SIGKILL) == nil || killed
	}
	return killed
}
