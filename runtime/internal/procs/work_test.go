package procs

import (
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"
)

func TestAProcessIsAtWorkWhileItOrAHelperWantsACPU(t *testing.T) {
	cmd := exec.Command("sh", "-c", "(while :; do :; done) & wait")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	parent := []int{cmd.Process.Pid}
	defer func() { _, _ = syscall.Kill(-parent[0], syscall.SIGKILL), cmd.Wait() }()
	var meter Meter
	await := func(what string, done func() bool) {
		t.Helper()
		for end := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(end) {
				t.Fatal("still waiting for " + what)
			}
		}
	}
	await("the parent to rest", func() bool { return len(WithHelpers(parent)) == 2 && !meter.AtWork(parent) })
	both := WithHelpers(parent)
	if !slices.Contains(both, parent[0]) || !meter.AtWork(both) {
		t.Errorf("%v are not at work", both)
	}
	if err := syscall.Kill(both[1], syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	await("the helper to freeze", func() bool { return !meter.AtWork(both) })
}
