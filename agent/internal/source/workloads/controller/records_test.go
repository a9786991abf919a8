package controller

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
)

func jobNamed(name string) string {
	return "---\n{apiVersion: batch/v1, kind: Job, metadata: {name: " + name + "}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: a}]}}}}\n"
}

func recordsIn(t *testing.T, stateDir string) []string {
	paths, err := filepath.Glob(stateDir + "/workloads/*")
	must(t, err)
	return paths
}

func TestDamagedRecordRunsNoFinishedJob(t *testing.T) {
	for _, content := range []string{"", `{"format":1}`, `{"format":1,"record":{}}`, `{"format":1,"record":{"kind":"Job","namespace":"default","name":"x"}}`} {
		dir := t.TempDir()
		n := open(t, dir, time.Now())
		n.apply(jobNamed("x"))
		n.observe("x", v1.PodStatus{Phase: v1.PodSucceeded})
		n.turn()
		must(t, os.WriteFile(recordsIn(t, dir)[0], []byte(content), 0o600))
		for _, manifests := range []string{"# not there yet", jobNamed("x"), jobNamed("x")} {
			n.cfg.Store.Close()
			n = open(t, dir, time.Now())
			n.apply(manifests)
			n.wantPods()
		}
		if served, _ := n.served.Jobs.Get("default", "x"); served.Status.Conditions[0].Reason != "RecordDamaged" {
			t.Errorf("%q: the Job does not say so: %+v", content, served.Status)
		}
	}
}

func TestDamagedRecordHoldsNoRunningJob(t *testing.T) {
	dir := t.TempDir()
	n := open(t, dir, time.Now())
	n.apply(jobNamed("x"))
	running := n.pods[0].Written
	must(t, os.WriteFile(recordsIn(t, dir)[0], nil, 0o600))
	n.cfg.Store.Close()
	n = open(t, dir, time.Now())
	n.Observe(desired.Observed{Origin: desired.Files, Pod: running})
	n.apply(jobNamed("x"))
	if served, _ := n.served.Jobs.Get("default", "x"); len(served.Status.Conditions) > 0 {
		t.Errorf("it has ended: %+v", served.Status)
	}
}

func TestRecordsOfRemovedJobsAreBounded(t *testing.T) {
	dir, longAgo := t.TempDir(), time.Now().Add(-time.Hour)
	n := open(t, dir, time.Now())
	n.apply(jobNamed("stays") + jobNamed("goes"))
	n.observe("", v1.PodStatus{Phase: v1.PodSucceeded})
	n.turn()
	for _, path := range recordsIn(t, dir) {
		must(t, os.Chtimes(path, longAgo, longAgo))
	}
	for i := range 1100 {
		path := fmt.Sprintf("%s/workloads/job_default_old-%d.json", dir, i)
		must(t, os.WriteFile(path, nil, 0o600))
		must(t, os.Chtimes(path, longAgo, longAgo.Add(time.Minute)))
	}
	n.apply(jobNamed("stays"))
	if count := len(recordsIn(t, dir)); count != 1001 {
		t.Errorf("%d records are left", count)
	}
	n.cfg.Store.Close()
	n = open(t, dir, time.Now())
	n.apply(jobNamed("stays") + jobNamed("goes"))
	n.wantPods()
}

func TestDeletionOfARecordIsRetried(t *testing.T) {
	dir := t.TempDir()
	n := open(t, dir, time.Now())
	n.apply(jobNamed("x"))
	path := recordsIn(t, dir)[0]
	must(t, os.Remove(path))
	must(t, os.MkdirAll(path+"/obstacle", 0o700))
	n.apply("# gone")
	must(t, os.Remove(path+"/obstacle"))
	n.now.Mono += n.turn()
	if n.turn(); len(recordsIn(t, dir)) > 0 || n.now.Mono > time.Hour {
		t.Errorf("at %s there is %v", n.now.Mono, recordsIn(t, dir))
	}
}
