package cache

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired/catalog"
)

func TestReplacePublishesOnlyWhatDiffers(t *testing.T) {
	s := New[*v1.Pod]()
	Replace(s, []*v1.Pod{pod("a", "same", "1"), pod("a", "edited", "2"), pod("a", "recreated", "3"), pod("a", "gone", "4")})
	same, _ := s.Get("a", "same")
	_, version := s.List()
	w := watchFrom(t, s, version)

	edited := pod("a", "edited", "2")
	edited.Labels = map[string]string{"app": "web"}
	Replace(s, []*v1.Pod{pod("a", "same", "1"), edited, pod("a", "recreated", "5"), pod("b", "gone", "6")})

	wantNext(t, w, "MODIFIED edited 2", "DELETED recreated 3", "ADDED recreated 5", "ADDED gone 6", "DELETED gone 4")
	if now, _ := s.Get("a", "same"); now.ResourceVersion != same.ResourceVersion {
		t.Errorf("an unchanged object went from version %s to %s", same.ResourceVersion, now.ResourceVersion)
	}
}

// deployment returns a Deployment and its ReplicaSets.
func deployment(name string, replicaSets ...string) []catalog.Object {
	objects := []catalog.Object{&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name, UID: "uid"}}}
	for _, set := range replicaSets {
		objects = append(objects, &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: set, UID: "uid"}})
	}
	return objects
}

func TestSetWorkloadTouchesOnlyWhatChangedInThatWorkload(t *testing.T) {
	o := NewObjects()
	wantReplicaSets := func(want string) {
		t.Helper()
		got := ""
		for _, set := range o.ReplicaSets.All() {
			got += set.Name + " "
		}
		if got != want {
			t.Errorf("ReplicaSets: got %q, want %q", got, want)
		}
	}
	first, second := deployment("web", "web-1", "web-2"), deployment("web", "web-2", "web-3")
	o.SetWorkload(nil, deployment("db", "db-1"))
	o.SetWorkload(nil, first)
	_, deploymentsBefore := o.Deployments.List()
	keptBefore, _ := o.ReplicaSets.Get("a", "web-2")

	o.SetWorkload(first, second)
	wantReplicaSets("db-1 web-2 web-3 ")
	_, deploymentsAfter := o.Deployments.List()
	if kept, _ := o.ReplicaSets.Get("a", "web-2"); kept.ResourceVersion != keptBefore.ResourceVersion || deploymentsAfter != deploymentsBefore {
		t.Error("an unchanged object has a new version")
	}
	if first[0].GetResourceVersion() != "" {
		t.Error("the caller's object was changed")
	}

	o.SetWorkload(second, nil)
	wantReplicaSets("db-1 ")
	if left := o.Deployments.All(); len(left) != 1 || left[0].Name != "db" {
		t.Errorf("Deployments: %v", left)
	}
}
