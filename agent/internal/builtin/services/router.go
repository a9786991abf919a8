// Package services makes Services work: it gives them addresses and ports,
// works out their endpoints from the pods, and hands the result to the kernel
// (package nftables), the name server (package dns) and the API.
//
// The decisions are plain functions in allocate.go, ports.go, kept.go, endpoints.go and
// zone.go. Two goroutines, in loop.go, act on them: one allocates, and one
// writes the rules, so that a slow nft holds up no allocation. Read [Router] first.
// On a Node of a cluster, [StandIn] takes its place.
package services

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/builtin/services/dns"
	"podherd/agent/internal/builtin/services/nftables"
	"podherd/agent/internal/desired"
	"podherd/internal/servicespec"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

const (
	// rulesTimeout is how long a pod's start waits for the rules of Services that have just changed.
	rulesTimeout = 2 * time.Second
	// withdrawTimeout is how long a pod's stop waits for it to be out of the rules.
	withdrawTimeout = 10 * time.Second
)

// Config connects Services to the rest of the agent.
type Config struct {
	StateDir, RunDir string
	Subnet           netip.Prefix
	// Table names the nftables table. Bridge and PodSubnet are zero if the pods' network is the user's own.
	Table     string
	Bridge    string
	PodSubnet netip.Prefix
	// ServerArgs are [dns.Process.Args].
	ServerArgs []string
	HostIP     func() string
	// Listeners returns the ports that the node's own programs listen on.
	Listeners func() []v1.ContainerPort
	// RuleChanged is called when [Router.Rule] may have another answer.
	RuleChanged func()
	// FirewallDamaged is called when the pods' iptables rules may have been deleted. It must not block.
	FirewallDamaged func()
	// Repaired is told of each thing that was put back after another program changed it.
	Repaired func(what, message string)
	// NetworkProblem is told why a part cannot be put back, and of nil while it works.
	NetworkProblem func(part string, err error)
	// Publish replaces the objects that the API serves.
	Publish func([]*v1.Service, []*discovery.EndpointSlice, []*desired.Endpoints)
	Record  func(object v1.ObjectReference, eventType, reason, message string)
	Logger  *slog.Logger
}

// Router is safe for concurrent use. Only methods that say so block.
type Router struct {
	cfg    Config
	wanted chan wanted
	woken  chan struct{}
	// These wake followNetwork and keepAllocated.
	networkChanges, addressChanges, apiWanted chan struct{}
	// apiAllocated ends once the API's Service has had its turn at an address.
	apiAllocated context.Context
	endAPIWait   func()
	// Pods can use the name server once both work.
	rules, server firstSuccess

	mu       sync.Mutex
	pods     map[types.UID]podState
	services []*service     // never changed, only replaced
	loaded   bool           // services are what the manifests say
	api      netip.AddrPort // where the API for pods listens, if it does
	damaged  bool
	onSync   []func(error)   // called when the rules have next been written
	syncing  context.Context // ends when the latest Services and host ports have their rules, or have had rulesTimeout

	hadServices bool // when the last agent ran
	allocator
	syncer
}

// wanted is a call of Want.
type wanted struct {
	services  []*v1.Service
	allocated chan struct{}
}

// Open reads what earlier agents have allocated. It touches nothing.
func Open(cfg Config) (r *Router, err error) {
	r = &Router{
		cfg: cfg, wanted: make(chan wanted), woken: make(chan struct{}, 1), pods: map[types.UID]podState{},
		networkChanges: make(chan struct{}, 1), addressChanges: make(chan struct{}, 1), apiWanted: make(chan struct{}, 1),
		rules: newFirstSuccess(), server: newFirstSuccess(),
	}
	r.apiAllocated, r.endAPIWait = context.WithCancel(context.Background())
	address := nth(cfg.Subnet, dnsOffset)
	r.nameServer = &dns.Process{Dir: filepath.Join(cfg.RunDir, "names"), Address: address, Args: cfg.ServerArgs}
	r.table = nftables.New(nftables.Config{Name: cfg.Table, Bridge: cfg.Bridge, DNS: netip.AddrPortFrom(address, dns.Port)})
	r.file.path = filepath.Join(cfg.StateDir, "services", "grants.json")
	r.allocations, err = r.file.load(cfg.Logger)
	r.hadServices = len(r.allocations) > 0
	r.table.Inherit(inheritedPorts(r.allocations))
	return r, err
}

func (r *Router) wake() {
	signal(r.woken)
}

// Want takes the Services as written. It blocks until they have their addresses, so
// that the pods that came with them get their variables. It does not wait for the rules.
func (r *Router) Want(ctx context.Context, written []*v1.Service) {
	call := wanted{written, make(chan struct{})}
	select {
	case r.wanted <- call:
		<-call.allocated
	case <-ctx.Done():
	}
}

// AwaitRules blocks, for a moment at most, until the rules follow the latest Services and host ports.
func (r *Router) AwaitRules(ctx context.Context) {
	r.mu.Lock()
	syncing := r.syncing
	r.mu.Unlock()
	if syncing != nil {
		select {
		case <-syncing.Done():
		case <-ctx.Done():
		}
	}
}

// Observe takes a pod's latest status.
func (r *Router) Observe(observed desired.Observed) {
	pod := observed.Pod
	r.mu.Lock()
	defer r.mu.Unlock()
	old, known := r.pods[pod.UID]
	next, before := podState{pod, observed.Stopping}, readiness{}
	if r.pods[pod.UID] = next; known {
		before = old.readiness()
	}
	if had, has := old.forwardedEverywhere(), next.forwardedEverywhere(); !slices.Equal(had, has) {
		if len(has) > 0 { // or its host ports would, for a moment, take what is kept from them
			r.holdStarts()
		}
		r.wake()
	}
	after := next.readiness()
	if before.ip != after.ip && (r.cfg.Bridge == "" || pod.Namespace == nameServerNamespace) || // the name server must learn of its client
		(before != after || known && !maps.Equal(old.pod.Labels, pod.Labels)) && r.hasServices(pod.Namespace) {
		r.wake()
	}
}

// Forget takes out a pod that has gone.
func (r *Router) Forget(pod *v1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, known := r.pods[pod.UID]
	if delete(r.pods, pod.UID); known && (last.readiness().ip.IsValid() || len(last.forwardedEverywhere()) > 0) {
		r.wake()
	}
}

func (r *Router) hasServices(namespace string) bool {
	return slices.ContainsFunc(r.services, func(s *service) bool { return s.Namespace == namespace })
}

// Withdraw blocks until the kernel's rules follow every pod as last observed, this
// stopping one included. It returns the TCP ports that Services led to in it.
func (r *Router) Withdraw(ctx context.Context, pod *v1.Pod) (ports []int32, err error) {
	synced := make(chan error, 1)
	r.mu.Lock()
	needed := !r.loaded && r.hadServices || slices.ContainsFunc(r.services, func(s *service) bool { return s.selects(pod) })
	if needed {
		r.onSync = append(r.onSync, func(err error) { synced <- err })
	}
	r.mu.Unlock()
	if !needed {
		return nil, nil
	}
	r.wake()
	err = awaitSync(ctx, synced)
	for _, s := range r.current() {
		for _, port := range s.Spec.Ports {
			if number := servicespec.TargetPort(port, &pod.Spec); number != 0 && port.Protocol == v1.ProtocolTCP && s.selects(pod) {
				ports = append(ports, number)
			}
		}
	}
	return ports, err
}

func awaitSync(ctx context.Context, synced <-chan error) (err error) {
	select {
	case err = <-synced:
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(withdrawTimeout):
		err = fmt.Errorf("the nftables rules were not written within %v", withdrawTimeout)
	}
	return err
}

func (r *Router) current() []*service {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.services
}

// InNamespace returns the manifests' Services with their addresses and ports.
func (r *Router) InNamespace(namespace string) (found []*v1.Service) {
	for _, s := range r.current() {
		if s.Namespace == namespace && !s.api.IsValid() {
			found = append(found, s.Service)
		}
	}
	return found
}

// Rule holds a pod that wants a host port which a Service has.
func (r *Router) Rule(pod *v1.Pod) lifecycle.Held {
	for _, port := range hostPorts(podspec.HostPorts(&pod.Spec)) {
		for _, s := range r.current() {
			if slices.ContainsFunc(s.allocation.External, port.overlaps) {
				return lifecycle.Held{Reason: lifecycle.ReasonHostPortTaken, Message: fmt.Sprintf("host %s is taken by Service %s", port, s.key())}
			}
		}
	}
	return lifecycle.Held{}
}

// NameServer returns the address for pods' resolv.conf, or none if it has never
// worked. It blocks only while the agent is still making its first try.
func (r *Router) NameServer() netip.Addr {
	if !r.rules.await() || !r.server.await() {
		return netip.Addr{}
	}
	return r.nameServer.Address
}

// Remove takes the rules and the name server off the machine. Run must have returned.
func (r *Router) Remove(ctx context.Context) error {
	return errors.Join(r.table.Remove(ctx), r.nameServer.Remove(ctx))
}
