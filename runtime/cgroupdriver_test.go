package runtime

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
)

func TestCgroupDriverChangesOnlyWithoutSandboxes(t *testing.T) {
	dir := t.TempDir()
	for i, step := range []struct{ pods, cgroupfs, systemd bool }{{true, true, true}, {false, true, false}, {true, false, false}, {false, false, true}} {
		r := &Runtime{cfg: Config{RunDir: dir, Cgroupfs: step.cgroupfs, Logger: slog.New(slog.DiscardHandler)}}
		r.cgroups.Systemd = true
		if must(t, os.RemoveAll(r.sandboxes())); step.pods {
			must(t, os.MkdirAll(filepath.Join(r.sandboxes(), "uid"), 0o700))
		}
		if must(t, r.chooseCgroupDriver()); r.cgroups.Systemd != step.systemd {
			t.Errorf("step %d: systemd is %v", i, r.cgroups.Systemd)
		}
	}
}
