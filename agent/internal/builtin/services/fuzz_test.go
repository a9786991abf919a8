package services

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/defaults"
)

// Whatever the file holds, each Service gets an address and a node port that it may have.
func FuzzSavedAllocations(f *testing.F) {
	sample, err := os.ReadFile("testdata/grants-v1.json")
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{string(sample), strings.ReplaceAll(string(sample), "31000", "65558"), `{"version": 1, "services": [{}, null]}`, `{"vers`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		file := savedAllocations{path: filepath.Join(t.TempDir(), "grants.json")}
		must(t, os.WriteFile(file.path, text, 0o600))
		before, err := file.load(slog.New(slog.DiscardHandler))
		if err != nil { // a newer release's
			return
		}
		const spec = "type: LoadBalancer, ports: [{name: http, port: 80}]"
		all := allocate([]*v1.Service{written(t, "web", spec), written(t, "other", spec)}, before, subnet, nil, time.Now())
		for _, s := range all {
			if number := s.Spec.Ports[0].NodePort; !subnet.Contains(s.allocation.ClusterIP) || number < defaults.FirstNodePort || number > defaults.LastNodePort {
				t.Errorf("%s got %+v", s.Name, s.allocation)
			}
		}
		if all[0].allocation.ClusterIP == all[1].allocation.ClusterIP {
			t.Errorf("both got %s", all[0].allocation.ClusterIP)
		}
	})
}
