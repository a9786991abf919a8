package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func pod(namespace, name string, uid types.UID) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: uid}}
}

func watchFrom(t *testing.T, s *Store[*v1.Pod], version string) *Watcher[*v1.Pod] {
	t.Helper()
	w, err := s.Watch(version)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Stop)
	return w
}

func wantNext(t *testing.T, w *Watcher[*v1.Pod], want ...string) {
	t.Helper()
	changes, err := w.Next(t.Context())
	var got []string
	for _, c := range changes {
		got = append(got, fmt.Sprintf("%s %s %s", c.Type, c.Object.Name, c.Object.UID))
	}
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func TestListIsOrderedByNamespaceThenName(t *testing.T) {
	s := New[*v1.Pod]()
	for _, p := range []*v1.Pod{pod("b", "a", "3"), pod("a", "z", "2"), pod("a", "b", "1"), pod("a", "gone", "4")} {
		s.Put(p)
	}
	s.Delete("a", "gone")
	list, _ := s.List()
	var got types.UID
	for _, p := range list {
		got += p.UID
	}
	if got != "123" {
		t.Errorf("listed %s, want 123", got)
	}
}

func TestWatchContinuesAList(t *testing.T) {
	s := New[*v1.Pod]()
	s.Put(pod("a", "web", "1"))
	_, version := s.List()
	s.Put(pod("a", "web", "1"))
	w := watchFrom(t, s, version)
	s.Put(pod("a", "web", "2"))
	s.Delete("a", "web")
	s.Delete("a", "web")
	wantNext(t, w, "MODIFIED web 1", "DELETED web 1", "ADDED web 2", "DELETED web 2")
}

func TestWatchWithoutVersionStartsWithWhatExists(t *testing.T) {
	for _, version := range []string{"", "0"} {
		s := New[*v1.Pod]()
		s.Put(pod("a", "web", "1"))
		s.Put(pod("a", "db", "2"))
		w := watchFrom(t, s, version)
		s.Delete("a", "db")
		wantNext(t, w, "ADDED db 2", "ADDED web 1")
		wantNext(t, w, "DELETED db 2")
	}
}

func TestDeletionHasItsOwnVersionAndSparesReaders(t *testing.T) {
	s := New[*v1.Pod]()
	s.Put(pod("a", "web", "1"))
	held, _ := s.Get("a", "web")
	before := held.ResourceVersion
	w := watchFrom(t, s, before)
	s.Delete("a", "web")
	changes, err := w.Next(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if _, now := s.List(); now == before || changes[0].Object.ResourceVersion != now || held.ResourceVersion != before {
		t.Errorf("was %s; now store %s, deletion %s, reader %s", before, now, changes[0].Object.ResourceVersion, held.ResourceVersion)
	}
}

func TestVersionsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New[*v1.Pod]()
		_, version := s.List()
		for range maxRecentChanges {
			s.Put(pod("a", "web", "1"))
		}
		watchFrom(t, s, version)
		s.Put(pod("a", "web", "1"))
		_, last := s.List()
		time.Sleep(time.Second)
		_, tooOld := s.Watch(version)
		_, future := s.Watch(last + "0")
		_, beforeRestart := New[*v1.Pod]().Watch(last)
		for i, err := range []error{tooOld, future, beforeRestart} {
			if !errors.Is(err, ErrExpired) {
				t.Errorf("case %d: got %v, want ErrExpired", i, err)
			}
		}
	})
}

func TestSlowWatcherIsDroppedAndOthersGoOn(t *testing.T) {
	s := New[*v1.Pod]()
	s.Put(pod("a", "web", "1"))
	_, version := s.List()
	slow, quick := watchFrom(t, s, version), watchFrom(t, s, version)
	for range maxBacklog + 1 {
		s.Put(pod("a", "web", "1"))
		wantNext(t, quick, "MODIFIED web 1")
	}
	if _, err := slow.Next(t.Context()); !errors.Is(err, ErrExpired) {
		t.Errorf("got %v, want ErrExpired", err)
	}
}

func TestNextWaitsForAChangeOrTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New[*v1.Pod]()
		w := watchFrom(t, s, "")
		time.AfterFunc(time.Hour, func() { s.Put(pod("a", "web", "1")) })
		wantNext(t, w, "ADDED web 1")
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if _, err := w.Next(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want the context's error", err)
		}
	})
}
