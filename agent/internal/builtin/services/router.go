// Package services makes Services true: it gives them addresses and ports,
// works out their endpoints from the pods, and hands the result to the kernel
// (package proxy), the name server (package names) and the API.
//
// The decisions are plain functions in allocate.go, doors.go, endpoints.go and
// zone.go. One goroutine, in loop.go, acts on them. Read [Router] first.
package services

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/builtin/services/dns"
	"podherd/agent/internal/builtin/services/nftables"
	"podherd/agent/internal/status/cache"
	"podherd/agent/internal/status/events"
	"podherd/lifecycle/podspec"
)

// Config connects Services to the rest of the agent.
type Config struct {
	StateDir, RunDir string
	Subnet           netip.Prefix
	// Table names the nftables table. Bridge and PodSubnet are zero if the pods' network is the user's own.
	Table     string
	Bridge    string
	PodSubnet netip.Prefix
	// ServerArgs are [dns.Keeper.Args].
	ServerArgs []string
	HostIP     func() string
	// Listeners returns the ports that the node's own programs listen on.
	Listeners func() []v1.ContainerPort
	// DoorsChanged is called when [Router.Obstacle] may have another answer.
	DoorsChanged func()
	// FirewallDamaged is called when the pods' iptables rules may have been deleted. It must not block.
	FirewallDamaged func()
	Record          func(events.Event)
	Logger          *slog.Logger
}

// Router is safe for concurrent use. Only methods that say so block.
type Router struct {
	Services  *cache.Store[*v1.Service]
	Slices    *cache.Store[*discovery.EndpointSlice]
	Endpoints *cache.Store[*Endpoints]

	cfg   Config
	poked chan struct{}
	// Pods can use the name server once both work.
	rules, server attempt

	mu       sync.Mutex
	pods     map[types.UID]member
	written  []*v1.Service
	loaded   bool       // written is what the manifests say
	none     bool       // there is no Service, and there was none when the last agent ran
	inForce  []*service // never changed, only replaced
	damaged  bool
	awaiting []chan<- error

	loop
}

// attempt is whether something that is tried again and again has ever worked.
type attempt struct {
	tried, worked chan struct{}
	complaint     string
}

// Open reads what earlier agents have granted. It touches nothing.
func Open(cfg Config) (r *Router, err error) {
	r = &Router{
		Services: cache.New[*v1.Service](), Slices: cache.New[*discovery.EndpointSlice](), Endpoints: cache.New[*Endpoints](),
		cfg: cfg, poked: make(chan struct{}, 1), pods: map[types.UID]member{},
	}
	for _, a := range []*attempt{&r.rules, &r.server} {
		a.tried, a.worked = make(chan struct{}), make(chan struct{})
	}
	address := nth(cfg.Subnet, dnsOffset)
	r.keeper = &dns.Keeper{Dir: filepath.Join(cfg.RunDir, "names"), Address: address, Args: cfg.ServerArgs}
	r.table = nftables.New(nftables.Config{Name: cfg.Table, Bridge: cfg.Bridge, DNS: netip.AddrPortFrom(address, dns.Port)})
	r.ledger.path = filepath.Join(cfg.StateDir, "services", "grants.json")
	r.grants, err = r.ledger.load(cfg.Logger)
	r.none = len(r.grants) == 0
	return r, err
}

func (r *Router) poke() {
	select {
	case r.poked <- struct{}{}:
	default:
	}
}

// settle blocks until all that the router has been told so far is in force.
func (r *Router) settle(ctx context.Context) error {
	result := make(chan error, 1)
	r.mu.Lock()
	r.awaiting = append(r.awaiting, result)
	r.mu.Unlock()
	r.poke()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Want takes the Services as written. If they have changed, it blocks until they
// are in force, so that the pods that came with them find their names and variables.
func (r *Router) Want(ctx context.Context, written []*v1.Service) {
	r.mu.Lock()
	same, first := slices.Equal(r.written, written), !r.loaded
	r.written, r.loaded, r.none = written, true, r.none && len(written) == 0
	r.mu.Unlock()
	if !same {
		_ = r.settle(ctx) // the loop reports a failure, and tries again
	} else if first {
		r.poke()
	}
}

// Observe takes a pod's latest state. A pod that is leaving has begun to stop.
func (r *Router) Observe(pod *v1.Pod, leaving bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old, known := r.pods[pod.UID]
	next, before := member{pod, leaving}, standing{}
	if r.pods[pod.UID] = next; known {
		before = old.standing()
	}
	after := next.standing()
	if before.ip != after.ip && r.cfg.Bridge == "" || // the name server must learn of its client
		(before != after || known && !maps.Equal(old.pod.Labels, pod.Labels)) && r.matters(pod.Namespace) {
		r.poke()
	}
}

// Forget takes out a pod that has gone.
func (r *Router) Forget(pod *v1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if delete(r.pods, pod.UID); r.matters(pod.Namespace) {
		r.poke()
	}
}

func (r *Router) matters(namespace string) bool {
	return slices.ContainsFunc(r.written, func(s *v1.Service) bool { return s.Namespace == namespace })
}

// Withdraw blocks until the kernel's rules follow every pod as last observed, this
// leaving one included. It returns the TCP ports that Services led to in it.
func (r *Router) Withdraw(ctx context.Context, pod *v1.Pod) (ports []int32, err error) {
	r.mu.Lock()
	unknown := !r.none && (!r.loaded || len(r.inForce) != len(r.written))
	r.mu.Unlock()
	if !unknown && len(r.selecting(pod)) == 0 {
		return nil, nil
	}
	err = r.settle(ctx)
	for _, s := range r.selecting(pod) {
		for _, port := range s.Spec.Ports {
			if number := targetPort(port, &pod.Spec); number != 0 && port.Protocol == v1.ProtocolTCP {
				ports = append(ports, number)
			}
		}
	}
	return ports, err
}

func (r *Router) current() []*service {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inForce
}

func (r *Router) selecting(pod *v1.Pod) []*service {
	return slices.DeleteFunc(slices.Clone(r.current()), func(s *service) bool { return !s.selects(pod) })
}

// InNamespace returns Services with their addresses and ports.
func (r *Router) InNamespace(namespace string) (found []*v1.Service) {
	for _, s := range r.current() {
		if s.Namespace == namespace {
			found = append(found, s.Service)
		}
	}
	return found
}

// Obstacle says which Service has a host port that the pod wants, or returns "".
func (r *Router) Obstacle(pod *v1.Pod) string {
	for _, wanted := range hostDoors(podspec.HostPorts(&pod.Spec)) {
		for _, s := range r.current() {
			if slices.ContainsFunc(s.grant.Doors, wanted.overlaps) {
				return fmt.Sprintf("host %s is taken by Service %s", wanted, s.key())
			}
		}
	}
	return ""
}

// NameServer returns the address for pods' resolv.conf, or none if it has never
// worked. It blocks only while the agent is still making its first try.
func (r *Router) NameServer() netip.Addr {
	for _, a := range []*attempt{&r.rules, &r.server} {
		if <-a.tried; !isClosed(a.worked) {
			return netip.Addr{}
		}
	}
	return r.keeper.Address
}

func isClosed(signal chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
