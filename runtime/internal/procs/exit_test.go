package procs

import (
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"
)

func TestExitCodeOfAProcessThatIsNotReaped(t *testing.T) {
	if _, ended := ExitCode(os.Getpid()); ended {
		t.Error("the test itself is said to have ended")
	}
	for script, want := range map[string]int{"exit 0": 0, "exit 7": 7, "kill -KILL $$": 137} {
		cmd := exec.Command("sh", "-c", script)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		pid := cmd.Process.Pid
		for unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) == unix.EINTR {
		}
		if code, ended := ExitCode(pid); !ended || code != want {
			t.Errorf("%s: got %d, ended %v; want %d", script, code, ended, want)
		}
		_ = cmd.Wait()
		if _, ended := ExitCode(pid); ended {
			t.Errorf("%s: it has a code after it was reaped", script)
		}
	}
}
