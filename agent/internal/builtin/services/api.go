package services

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/internal/apitypes"
)

const (
	// APIName is that of the API's Service, in the default namespace.
	APIName = "kubernetes"
	// spareAPIName is used while a Service of the manifests has the usual one.
	spareAPIName = "podherd-api"
	apiPort      = 443
	// apiOffset is the API's place in the subnet, as on Kubernetes, unless another Service is there.
	apiOffset = 1
)

// withAPI adds the API's Service. It takes the place of one of its name that leads nowhere, as one from a cluster's export does.
func withAPI(written []*v1.Service) (all []*v1.Service, own *v1.Service) {
	own = &v1.Service{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: APIName, Labels: map[string]string{
			"component": "apiserver", "provider": "kubernetes", apitypes.APIServiceLabel: "true",
		}},
		Spec: v1.ServiceSpec{Ports: []v1.ServicePort{{Name: "https", Port: apiPort}}},
	}
	hasName := func(s *v1.Service) bool { return s.Namespace == own.Namespace && s.Name == own.Name }
	for slices.ContainsFunc(written, func(s *v1.Service) bool {
		return hasName(s) && (len(s.Spec.Selector) > 0 || s.Spec.Type == v1.ServiceTypeExternalName)
	}) {
		if own.Name == APIName {
			own.Name = spareAPIName
		} else {
			own.Name += "-2"
		}
	}
	return append(slices.DeleteFunc(slices.Clone(written), hasName), own), own
}

// apiEndpoint is what is shown of the API's endpoint: its cluster IP. That stays the same when
// the agent restarts, is in the certificate, and passes the node's firewall.
func (s *service) apiEndpoint() []endpoint {
	if !s.allocation.ClusterIP.IsValid() {
		return nil
	}
	return []endpoint{{readiness: readiness{ip: s.allocation.ClusterIP, serving: true}, pod: &v1.Pod{}, ready: true, ports: []int32{apiPort}}}
}

// NodeAddress is the name server's. The node has it, and only pods and the node itself can reach it.
func (r *Router) NodeAddress() netip.Addr { return r.nameServer.Address }

// ServeAPI adds the API's Service, which leads to at.
func (r *Router) ServeAPI(at netip.AddrPort) {
	r.mu.Lock()
	r.api = at
	r.mu.Unlock()
	signal(r.apiWanted)
}

// AwaitAPI blocks, for a moment at most, until the Service that ServeAPI added has its address.
func (r *Router) AwaitAPI(ctx context.Context) error {
	select {
	case <-r.apiAllocated.Done():
	case <-ctx.Done():
	case <-time.After(withdrawTimeout):
	}
	if s := r.APIService(); s == nil || s.Spec.ClusterIP == "" {
		return errors.New("the API's Service has no address yet")
	}
	r.AwaitRules(ctx)
	return nil
}

// APIService returns the API's Service under its usual name, or nil.
func (r *Router) APIService() *v1.Service {
	for _, s := range r.current() {
		if s.api.IsValid() {
			named := *s.Service
			named.Name = APIName
			return &named
		}
	}
	return nil
}
