package main

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestBelongsToTellsSimilarNamesApart(t *testing.T) {
	backup := &v1.Pod{ObjectMeta: metav1.ObjectMeta{
		Annotations:     map[string]string{"podherd/workload": "cronjob/db-dump"},
		OwnerReferences: []metav1.OwnerReference{{Kind: "Job", Name: "db-dump-29000000"}},
	}}
	for word, want := range map[string]bool{"cj/db-dump": true, "job/db-dump-29000000": true, "cj/db": false, "deploy/db-dump": false} {
		s, err := parseSubject("default", []string{word})
		if got := belongsTo(backup, s.kind, s.name); err != nil || got != want {
			t.Errorf("%s: got %v and %v, want %v", word, got, err, want)
		}
	}
}
