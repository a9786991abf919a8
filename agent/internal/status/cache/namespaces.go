package cache

import (
	"maps"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Namespaces keeps a Namespace for "default", for each that a file declares, and for each that an object is in.
type Namespaces struct {
	*Store[*v1.Namespace]

	mu       sync.Mutex
	objects  map[string]int // how many are in each
	declared map[string]metav1.ObjectMeta
}

func newNamespaces() *Namespaces {
	n := &Namespaces{Store: New[*v1.Namespace](), objects: map[string]int{}}
	n.count(metav1.NamespaceDefault, 1)
	return n
}

// CountIn has the store's objects, present and future, keep their namespaces in n. A second call does nothing.
func (s *Store[T]) CountIn(n *Namespaces) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.namespaces == nil {
		s.namespaces = n
		for key := range s.objects {
			n.count(key.Namespace, 1)
		}
	}
}

// Declare takes the files' Namespaces. Several may have one name, and then add up; for one key, the last wins.
func (n *Namespaces) Declare(written []*v1.Namespace) {
	declared := map[string]metav1.ObjectMeta{}
	for _, namespace := range written {
		meta := declared[namespace.Name]
		for key, value := range namespace.Labels {
			metav1.SetMetaDataLabel(&meta, key, value)
		}
		for key, value := range namespace.Annotations {
			metav1.SetMetaDataAnnotation(&meta, key, value)
		}
		declared[namespace.Name] = meta
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	before := n.declared
	n.declared = declared
	for _, changed := range []map[string]metav1.ObjectMeta{before, declared} {
		for name := range changed {
			n.update(name)
		}
	}
}

// count does nothing on a nil receiver.
func (n *Namespaces) count(name string, change int) {
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	before := n.objects[name]
	if n.objects[name] += change; n.objects[name] == 0 {
		delete(n.objects, name)
	}
	if before == 0 || n.objects[name] == 0 {
		n.update(name)
	}
}

func (n *Namespaces) update(name string) {
	meta, declared := n.declared[name]
	if !declared && n.objects[name] == 0 {
		n.Delete("", name)
		return
	}
	meta.Name, meta.Labels = name, maps.Clone(meta.Labels)
	metav1.SetMetaDataLabel(&meta, v1.LabelMetadataName, name)
	putIfChanged(n.Store, &v1.Namespace{
		TypeMeta: metav1.TypeMeta{Kind: "Namespace", APIVersion: "v1"}, ObjectMeta: meta, Status: v1.NamespaceStatus{Phase: v1.NamespaceActive},
	})
}
