package cache

import (
	"testing"
	"testing/synctest"
	"time"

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

func TestObjectKeepsItsIdentityForAsLongAsItExists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := NewObjects()
		set := func(value string) *v1.ConfigMap {
			time.Sleep(time.Minute)
			// The metadata is that of an object exported from a cluster.
			written := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "c", UID: "exported", ResourceVersion: "7"}, Data: map[string]string{"k": value}}
			if o.SetConfigMaps([]*v1.ConfigMap{written}); written.UID != "exported" || written.ResourceVersion != "7" {
				t.Errorf("the written object was changed: %v", written)
			}
			served, _ := o.ConfigMaps.Get("a", "c")
			return served
		}
		first := set("one")
		if first.UID == "" || first.UID == "exported" || !first.CreationTimestamp.Time.Equal(time.Now()) {
			t.Errorf("a new object has %v", first.ObjectMeta)
		}
		if again := set("one"); again.ResourceVersion != first.ResourceVersion {
			t.Errorf("without an edit, %v became %v", first.ObjectMeta, again.ObjectMeta)
		}
		edited := set("two")
		if edited.UID != first.UID || !edited.CreationTimestamp.Equal(&first.CreationTimestamp) || edited.ResourceVersion == first.ResourceVersion {
			t.Errorf("with an edit, %v became %v", first.ObjectMeta, edited.ObjectMeta)
		}
		o.SetConfigMaps(nil)
		if back := set("two"); back.UID == first.UID || !back.CreationTimestamp.Time.Equal(time.Now()) {
			t.Errorf("after its removal, %v came back as %v", first.ObjectMeta, back.ObjectMeta)
		}
	})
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
