// Package cache holds the objects that the agent has published, in memory,
// with the resource versions and watches of the Kubernetes API.
//
// A stored object never changes: writers hand over a new one, and readers
// share it and must not modify it. Only [Watcher.Next] blocks. A watcher that
// falls too far behind is dropped, so no reader can hold up a writer.
//
// Read [Store] first.
package cache

import (
	"cmp"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"podherd/internal/sorting"
)

// Object is what a Store needs of its items. A pointer to any Kubernetes
// object has these methods.
type Object[T any] interface {
	GetNamespace() string
	GetName() string
	GetUID() types.UID
	SetResourceVersion(version string)
	DeepCopy() T
}

// Store is the current set of objects of one kind. It is safe for concurrent use.
type Store[T Object[T]] struct {
	mu       sync.Mutex
	objects  map[types.NamespacedName]T
	version  uint64
	recent   []Change[T] // the newest changes; the last one made version
	watchers map[*Watcher[T]]struct{}

	loading    chan struct{} // nil once the store is complete
	namespaces *Namespaces   // nil unless its objects count there
}

// New returns an empty store.
func New[T Object[T]]() *Store[T] {
	return &Store[T]{
		objects: map[types.NamespacedName]T{},
		// Counting from the clock makes a version from before a restart of
		// the agent expired, instead of letting it name some other change.
		version:  uint64(max(1, time.Now().UnixMicro())),
		watchers: map[*Watcher[T]]struct{}{},
	}
}

// Put adds or replaces an object, stamps its resource version and owns it from
// then on. A new UID under an old name reads as a deletion and an addition.
func (s *Store[T]) Put(obj T) {
	key := types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
	s.mu.Lock()
	defer s.mu.Unlock()
	change := Change[T]{Type: watch.Added, Object: obj}
	if old, ok := s.objects[key]; ok && old.GetUID() == obj.GetUID() {
		change.Type, change.Previous = watch.Modified, old
	} else if ok {
		s.publish(Change[T]{Type: watch.Deleted, Object: old.DeepCopy()})
	} else {
		s.namespaces.count(key.Namespace, 1)
	}
	s.objects[key] = obj
	s.publish(change)
}

// Delete removes an object. Deleting what is gone does nothing.
func (s *Store[T]) Delete(namespace, name string) {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	s.mu.Lock()
	defer s.mu.Unlock()
	if old, ok := s.objects[key]; ok {
		delete(s.objects, key)
		s.publish(Change[T]{Type: watch.Deleted, Object: old.DeepCopy()})
		s.namespaces.count(key.Namespace, -1)
	}
}

// Get returns the object of that name, if there is one.
func (s *Store[T]) Get(namespace, name string) (T, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	obj, ok := s.objects[types.NamespacedName{Namespace: namespace, Name: name}]
	return obj, ok
}

// Len counts the objects.
func (s *Store[T]) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.objects)
}

// Version returns that of the latest change.
func (s *Store[T]) Version() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strconv.FormatUint(s.version, 10)
}

// List returns every object, ordered by namespace and name, and the version
// from which a watch continues that list.
func (s *Store[T]) List() (objects []T, version string) {
	s.mu.Lock()
	objects, version = s.snapshot(), strconv.FormatUint(s.version, 10)
	s.mu.Unlock()
	sortByName(objects)
	return objects, version
}

// All is List without the version.
func (s *Store[T]) All() []T {
	objects, _ := s.List()
	return objects
}

func (s *Store[T]) snapshot() []T {
	objects := make([]T, 0, len(s.objects))
	for _, obj := range s.objects {
		objects = append(objects, obj)
	}
	return objects
}

func sortByName[T Object[T]](objects []T) {
	sorting.Sort(objects, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
}

func (s *Store[T]) publish(change Change[T]) {
	s.version++
	change.Object.SetResourceVersion(strconv.FormatUint(s.version, 10))
	if len(s.recent) == maxRecentChanges {
		s.recent = slices.Delete(s.recent, 0, 1)
	}
	s.recent = append(s.recent, change)
	for w := range s.watchers {
		w.enqueue(change)
	}
}
