package store_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"podherd/agent/internal/state"
	"podherd/agent/internal/state/store"
)

// FuzzOpen puts the same bytes in each kind of file. Only a newer format may keep the agent from starting.
func FuzzOpen(f *testing.F) {
	paths, _ := filepath.Glob("testdata/format1/*/*")
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		f.Add(data)
	}
	f.Add([]byte(`{"format":1,"stopped":["pod/default/a"],"record":{},"key":"secret/default/a","object":{}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		n := newNode(t)
		const pod = "/11111111-1111-4111-8111-111111111111.json"
		for _, name := range []string{"pods" + pod, "departed" + pod, "stopped.json", "workloads/job_a.json", "workloads/b.json", "retained/c.json"} {
			must(t, state.Replace(n.path("state/"+name), data))
		}
		s, saved, err := store.Open(n.Config)
		if err == nil {
			n.last = s
			s.Removed().All()
			_, _, err = s.Stopped()
			err = errors.Join(err, s.Workloads(func([]byte) error { return nil }), s.RetainedObjects(func(store.Retained) error { return nil }))
		}
		if err != nil && !errors.Is(err, state.ErrNewer) {
			t.Fatal(err)
		}
		if len(saved) > 0 && saved[0].Written == nil {
			t.Fatal("a pod has no spec")
		}
	})
}
