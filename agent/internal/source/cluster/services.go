package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/internal/apiserver"
	"podherd/internal/sorting"
)

var apiService = types.NamespacedName{Namespace: v1.NamespaceDefault, Name: "kubernetes"}

// Run follows the Services until the context of [NewObjects] ends.
func (o *Objects) Run() {
	go o.timeRule()
	o.cfg.Client.Services().Follow(o.ctx, fields.Everything(), apiserver.Follower[*v1.Service]{
		Failed: func(err error) { o.fail(reference{kind: kindService}, o.serviceState, err) },
		Before: func() bool { return o.awaitContact(o.ctx, o.serviceState) },
		Listed: o.setServices,
		Changed: func(service *v1.Service, deleted bool) {
			if tell := o.cfg.Services.Changed; tell != nil {
				tell(service, deleted)
			}
			o.mu.Lock()
			defer o.mu.Unlock()
			if o.services[desired.NameOf(service)] = forVariables(service); deleted || isHeadless(service) {
				delete(o.services, desired.NameOf(service))
			}
			if desired.NameOf(service) == apiService || slices.Contains(o.savedNamespaces, service.Namespace) {
				o.saveServices()
			}
		},
	})
}

func (o *Objects) setServices(services []*v1.Service) {
	if tell := o.cfg.Services.Listed; tell != nil {
		tell(services)
	}
	o.mu.Lock()
	o.services = map[types.NamespacedName]*v1.Service{}
	for _, service := range services {
		if !isHeadless(service) {
			o.services[desired.NameOf(service)] = forVariables(service)
		}
	}
	first, pods := !o.serviceState.known, slices.Collect(maps.Keys(o.pods))
	o.serviceState.known = true
	o.saveServices()
	o.serviceState.settle()
	o.mu.Unlock()
	if first && len(pods) > 0 {
		o.cfg.Changed(pods, false)
	}
}

func isHeadless(s *v1.Service) bool { return s.Spec.ClusterIP == v1.ClusterIPNone }

// forVariables keeps little of a Service, since every node holds all of the cluster's.
func forVariables(s *v1.Service) *v1.Service {
	return &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name}, Spec: v1.ServiceSpec{ClusterIP: s.Spec.ClusterIP, Ports: s.Spec.Ports}}
}

// hasServices needs the lock.
func (o *Objects) hasServices(namespace string) bool {
	return o.serviceState.known || slices.Contains(o.savedNamespaces, namespace)
}

func (o *Objects) servicesKnown(namespace string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.hasServices(namespace) {
		return nil
	}
	return fmt.Errorf("the cluster's Services are not known yet: %w", cmp.Or(o.contact.failure, o.serviceState.failure, errNoAnswer))
}

func (o *Objects) servicesIn(namespace string) (found []*v1.Service) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for name, service := range o.services {
		if name.Namespace == namespace {
			found = append(found, service)
		}
	}
	sorting.Sort(found, func(a, b *v1.Service) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

// APIService returns default/kubernetes, or nil while that is not known.
func (o *Objects) APIService() *v1.Service {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.services[apiService]
}
