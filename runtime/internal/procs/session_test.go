package procs

import (
	"fmt"
	"os/exec"
	"syscall"
	"testing"
)

func TestSessionIsTheCommandsOwn(t *testing.T) {
	// The leader starts a command that has a child, and ends, as crun's process does.
	leader := exec.Command("sh", "-c", `sh -c 'sleep 600 & echo $$ $!; wait' &`)
	leader.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	output, err := leader.StdoutPipe()
	if err == nil {
		err = leader.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	session := leader.Process.Pid
	defer func() { _ = syscall.Kill(-session, syscall.SIGKILL) }()
	var command, child int
	if _, err := fmt.Fscan(output, &command, &child); err != nil {
		t.Fatal(err)
	}
	if err := leader.Wait(); err != nil {
		t.Fatal(err)
	}
	if got := Session(command); got != session {
		t.Errorf("the command's session is %d, want %d", got, session)
	}
	if got := Session(child); got != child {
		t.Errorf("got %d for process %d, which shares its parent's session", got, child)
	}
}
