package task

import (
	"os"
	"path/filepath"
	"testing"

	"podherd/runtime/internal/daemon"
)

func TestOnlyAMissingRecordMakesAProcessUnfindable(t *testing.T) {
	tasks := &Tasks{Config: Config{Conn: new(daemon.Conn), RuncRoot: t.TempDir()}}
	if _, err := tasks.mainPID("pod-app-0"); !isUnfindable(err) {
		t.Errorf("in another PID namespace: %v", err)
	}
	if _, err := tasks.bundle("pod-app-0"); !isUnfindable(err) {
		t.Errorf("without a state file: %v", err)
	}
	// A folder fails the read, as a lack of descriptors would.
	if err := os.MkdirAll(filepath.Join(tasks.RuncRoot, "pod-app-0", "state.json"), 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := tasks.bundle("pod-app-0"); err == nil || isUnfindable(err) {
		t.Errorf("with a state file that cannot be read: %v", err)
	}
}
