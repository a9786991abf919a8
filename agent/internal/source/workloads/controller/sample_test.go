package controller

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/source/workloads/rules"
	"podherd/agent/internal/state"
)

// testdata/format1 is what an agent left behind, while it ran format1.yaml. Every
// later release must open it, so never edit either: add a folder for a new format.

func TestSampleLosesNoField(t *testing.T) {
	paths, _ := filepath.Glob("testdata/format1/workloads/*")
	if len(paths) != 4 {
		t.Fatalf("found %v", paths)
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		must(t, err)
		var file struct {
			Format int          `json:"format"`
			Record rules.Record `json:"record"`
		}
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.DisallowUnknownFields()
		must(t, decoder.Decode(&file))
	}
}

func TestSampleGoesOnWhereItStopped(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/format1")))
	text, err := os.ReadFile("testdata/format1.yaml")
	must(t, err)
	n := open(t, dir, time.Date(2026, 3, 1, 12, 5, 0, 0, time.UTC))
	n.apply(string(text))
	n.wantPods(
		"backup-29539440-1-44vzz backup:1", // the slot does not run again, nor does its index 0
		"web-xwtfhlnlht-mm6xh web:1", "web-xwtfhlnlht-wslwh web:1", "web-mkqmhxdzrp-82l7w web:2",
		"db-0 db:1 it was stopped by hand", "db-1 db:1 it was stopped by hand",
	)
	if n.log.Len() > 0 {
		t.Errorf("log: %s", &n.log)
	}
	web, _ := n.served.Deployments.Get("default", "web")
	if web.Annotations["deployment.kubernetes.io/revision"] != "2" || web.Status.Conditions[1].Reason != "ReplicaSetUpdated" {
		t.Errorf("the Deployment: %v, %+v", web.Annotations, web.Status)
	}
	if db, _ := n.served.StatefulSets.Get("default", "db"); db.Status.UpdatedReplicas != 2 || db.Status.CurrentRevision != db.Status.UpdateRevision {
		t.Errorf("the StatefulSet: %+v", db.Status)
	}
	if job, _ := n.served.Jobs.Get("default", "migrate"); job.Status.CompletionTime == nil || job.Status.Succeeded != 1 || job.Status.Failed != 1 {
		t.Errorf("the Job: %+v", job.Status)
	}
	if cron, _ := n.served.CronJobs.Get("default", "backup"); len(cron.Status.Active) != 1 || cron.Status.LastScheduleTime.UTC().Hour() != 12 {
		t.Errorf("the CronJob: %+v", cron.Status)
	}
}

// FuzzRecord wants a record either refused, or good for decisions whose results can be read again.
func FuzzRecord(f *testing.F) {
	paths, _ := filepath.Glob("testdata/format1/workloads/*")
	for _, path := range paths {
		file, err := state.ReadJSON[struct{ Record json.RawMessage }](path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add([]byte(file.Record))
	}
	text, _ := os.ReadFile("testdata/format1.yaml")
	objects := manifest.Parse("x.yaml", text).Objects
	f.Fuzz(func(t *testing.T, saved []byte) {
		r, err := decode(saved)
		i := slices.IndexFunc(objects, func(o manifest.Object) bool { return rules.KeyOf(o.Value) == r.Key })
		if err != nil || i < 0 {
			return
		}
		r.LiveRevisions()
		rules.Resume(&r, nil, newUID)
		rules.Decide(objects[i].Value, &r, rules.Input{
			Now: rules.Timestamp{Wall: time.Date(2026, 3, 1, 12, 5, 0, 0, time.UTC)}, NewUID: newUID,
			Config: func(types.UID) string { return "" }, NodeMismatch: func(*v1.Pod) string { return "" },
		})
		must(t, r.Check())
	})
}
