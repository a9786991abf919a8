package worker

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"podherd/agent/internal/state/store"
	"podherd/lifecycle"
)

// FuzzSavedPod wants a pod's saved state either refused, or good to go on from and to save again.
func FuzzSavedPod(f *testing.F) {
	paths, _ := filepath.Glob("../../state/store/testdata/format1/pods/*")
	var pods []store.Pod
	for i, path := range paths {
		var pod store.Pod
		if data, _ := os.ReadFile(path); json.Unmarshal(data, &pod) != nil {
			f.Fatalf("cannot read %s", path)
		}
		pods = append(pods, pod)
		f.Add(uint(i), true, []byte(pod.State))
	}
	f.Fuzz(func(t *testing.T, which uint, rebooted bool, data []byte) {
		cfg := lifecycle.Config{Pod: basePod(pods[which%uint(len(pods))], "")}
		state, err := lifecycle.Restore(cfg, data)
		if err != nil {
			return
		}
		now := lifecycle.Instant{Wall: time.Unix(2e9, 0), Mono: time.Hour}
		for _, fact := range []lifecycle.Fact{lifecycle.Resumed{Rebooted: rebooted}, lifecycle.Removed{}} {
			state.Apply(now, fact)
			state.Plan(now)
			state.Status()
		}
		if data, err = state.Save(); err != nil {
			return // as for a year past 9999, which the worker reports
		}
		if _, err := lifecycle.Restore(cfg, data); err != nil {
			t.Fatalf("%s does not open again: %v", data, err)
		}
	})
}
