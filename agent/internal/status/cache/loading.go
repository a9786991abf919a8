package cache

import "slices"

// BeginLoading says that the store is incomplete until [Store.EndLoading]. A
// client that took it for empty would forget all that it knows.
func (s *Store[T]) BeginLoading() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.loading = make(chan struct{})
}

// EndLoading may be called any number of times.
func (s *Store[T]) EndLoading() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.loading != nil {
		close(s.loading)
		s.loading = nil
	}
}

// Loading returns nil if the store is complete, or else a channel that is closed once it is.
func (s *Store[T]) Loading() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.loading
}

type loader interface {
	BeginLoading()
	EndLoading()
	Loading() <-chan struct{}
}

// ofManifests are the stores that are complete once the manifests have been acted on.
func (o *Objects) ofManifests() []loader {
	return []loader{
		o.Namespaces.Store, o.ConfigMaps, o.Secrets, o.Claims, o.Volumes, o.Ingresses, o.IngressClasses,
		o.Deployments, o.ReplicaSets, o.StatefulSets, o.DaemonSets, o.ControllerRevisions, o.Jobs, o.CronJobs,
	}
}

// ofServices are complete with the first [Objects.SetServices].
func (o *Objects) ofServices() []loader { return []loader{o.Services, o.EndpointSlices, o.Endpoints} }

// BeginLoading marks the stores as incomplete, but for that of pods: the saved ones are there before anyone can ask.
func (o *Objects) BeginLoading() {
	for _, store := range append(o.ofManifests(), o.ofServices()...) {
		store.BeginLoading()
	}
}

// ManifestsLoaded says that the files' objects are in the stores, except perhaps for Services.
func (o *Objects) ManifestsLoaded() { endLoading(o.ofManifests()) }

// Loaded reports whether every store is complete.
func (o *Objects) Loaded() bool {
	return !slices.ContainsFunc(append(o.ofManifests(), o.ofServices()...), func(store loader) bool { return store.Loading() != nil })
}

func endLoading(stores []loader) {
	for _, store := range stores {
		store.EndLoading()
	}
}
