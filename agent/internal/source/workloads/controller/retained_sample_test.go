package controller

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
)

// testdata/retained1 has the objects that were retained for a Deployment's first revision.
// Every later release must open it, so never edit it: add a sample for a new format.
func TestSampleKeepsItsRetainedObjects(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/retained1")))
	text, err := os.ReadFile(dir + "/pod.json")
	must(t, err)
	old := &v1.Pod{}
	must(t, json.Unmarshal(text, old))
	n := open(t, dir, time.Date(2027, 1, 2, 14, 45, 0, 0, time.UTC))
	n.Observe(desired.Observed{Origin: desired.Files, Pod: old})
	text, err = os.ReadFile(dir + "/manifest.yaml")
	must(t, err)
	n.apply(string(text))
	if n.wantRetained(old, 3); catalog.Get[*v1.Secret](n.RetainedFor(old), "default", "pull-1").Object == nil || n.log.Len() > 0 {
		t.Errorf("the pull secret has gone, or the log has: %s", &n.log)
	}
}
