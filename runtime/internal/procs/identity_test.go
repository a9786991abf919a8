package procs

import (
	"errors"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"
)

func TestASignalReachesOnlyTheProcessThatWasMeant(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "600")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	pid := child.Process.Pid
	meant := Identity{pid, statField(pid, "stat", startTimeField)}
	if earlier := (Identity{pid, meant.StartTime - 1}); earlier.Signal(unix.SIGKILL) == nil {
		t.Error("signalled a process that has only the id of an earlier one")
	}
	if err := meant.Signal(unix.SIGTERM); err != nil {
		t.Fatal(err)
	}
	for errors.Is(unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
	}
	if meant.Signal(unix.SIGTERM) == nil {
		t.Error("signalled a process that has ended")
	}
	if err := child.Wait(); err == nil || err.Error() != "signal: terminated" {
		t.Errorf("the process ended with %v, want SIGTERM", err)
	}
}
