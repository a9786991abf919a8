package procs

import (
	"errors"

	"golang.org/x/sys/unix"
)

const startTimeField = 19

// Identity names one process, also after its id has gone to another.
type Identity struct {
	PID int
	// StartTime is in clock ticks since the boot.
	StartTime int64
}

// Signal fails if the process has ended, or if the kernel is older than 5.3.
func (p Identity) Signal(signal unix.Signal) error {
	fd, err := unix.PidfdOpen(p.PID, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	if _, state := nameAndState(p.PID); state == "Z" || p.StartTime == 0 || statField(p.PID, "stat", startTimeField) != p.StartTime {
		return errors.New("the process has ended")
	}
	return unix.PidfdSendSignal(fd, signal, nil, 0)
}

// MayBeFrozen reports whether the process is in the state that the freezer of cgroup v1 gives it.
func MayBeFrozen(pid int) bool {
	_, state := nameAndState(pid)
	return state == "D"
}
