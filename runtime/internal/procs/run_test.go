package procs

import (
	"errors"
	"fmt"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestRun(t *testing.T) {
	for script, want := range map[string]string{
		"cat":                    "input",
		"echo wrong >&2; exit 3": "sh: exit status 3: wrong",
	} {
		output, err := Run(time.Minute, "input", "sh", "-c", script)
		if err != nil {
			output = []byte(err.Error())
		}
		if string(output) != want {
			t.Errorf("%s: got %q, want %q", script, output, want)
		}
	}
}

func TestRunTimesOutAlthoughAChildKeepsTheOutputOpen(t *testing.T) {
	dir := t.TempDir() // the child ends when this is removed
	_, err := Run(200*time.Millisecond, "", "sh", "-c", `while [ -d "$0" ]; do sleep 0.1; done & wait`, dir)
	if fmt.Sprint(err) != "sh: timed out after 200ms" {
		t.Errorf("got %v", err)
	}
}

func TestTerminateKillsWhenProcCannotBeRead(t *testing.T) {
	child := exec.Command("sleep", "3600")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = child.Process.Kill() }()
	exited := make(chan error, 1)
	go func() { exited <- child.Wait() }()
	var limit unix.Rlimit
	if err := errors.Join(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit), unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max})); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Setrlimit(unix.RLIMIT_NOFILE, &limit) }()
	_ = Terminate(child.Process.Pid, 0, 50*time.Millisecond) // on a busy machine the exit may come after the timeout
	select {
	case <-exited:
	case <-time.After(time.Minute):
		t.Error("the process was taken for gone, and not killed")
	}
}
