package services

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/builtin/services/dns"
	"podherd/agent/internal/builtin/services/nftables"
	"podherd/agent/internal/desired"
	"podherd/internal/sorting"
)

const (
	// retryPeriod is how often a failure is tried again, and a port that is taken is looked at.
	retryPeriod = 2 * time.Second
	// repairPause keeps a program that fights over the table from taking a whole core.
	repairPause = 100 * time.Millisecond
)

// allocator is the state that belongs to keepAllocated.
type allocator struct {
	file        savedAllocations
	allocations []allocation
	hostIP      string // that LoadBalancers show
}

// syncer is the state that belongs to keepSynced.
type syncer struct {
	table      *nftables.Table
	nameServer *dns.Process
	reported   map[string]reported // by Service
	kept       []nftables.Kept
	// keptVaries says that kept depends on what the node's programs listen on.
	keptVaries bool
}

// reported is what is wrong with a Service, and since when something has been.
type reported struct {
	problems []problem
	since    metav1.Time
}

// Run acts until ctx ends, and leaves the rules and the name server as they are.
// Every saved pod must have been observed before.
func (r *Router) Run(ctx context.Context) {
	var parts sync.WaitGroup
	defer parts.Wait()
	defer r.rules.tried()
	inherited := r.nameServer.Inherited()
	parts.Go(func() { r.keepAllocated(ctx) })
	parts.Go(func() { r.followNetwork(ctx) })
	parts.Go(func() {
		defer r.server.tried()
		r.nameServer.Run(ctx, func(err error) {
			r.server.report(r.cfg.Logger, "the name server cannot start, so Services have no names", err)
			r.NetworkChanged() // a server that was adopted may have lost its address
		})
	})
	watcher, err := r.table.Watch()
	parts.Go(func() {
		if err == nil {
			err = watcher.Run(ctx, func(damage nftables.Damage) { r.repair(ctx, damage) })
		}
		if err != nil {
			r.cfg.Logger.Warn("rules that another program deletes will not be restored", "reason", err)
		}
	})
	r.keepSynced(ctx, inherited)
}

func (r *Router) keepAllocated(ctx context.Context) {
	var written []*v1.Service
	var retry <-chan time.Time
	for loaded := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-retry:
			retry = r.allocate(written, false)
		case <-r.addressChanges:
			if loaded && r.hostIP != r.cfg.HostIP() {
				retry = r.allocate(written, false)
			}
		case <-r.apiWanted:
			if loaded {
				retry = r.allocate(written, true)
			}
		case call := <-r.wanted:
			if changed := !slices.Equal(written, call.services); changed || !loaded {
				written, loaded = call.services, true
				retry = r.allocate(written, changed)
			}
			close(call.allocated)
		}
	}
}

// allocate returns a timer if something else has a Service's port, or the allocations are not on disk.
func (r *Router) allocate(written []*v1.Service, changed bool) (retry <-chan time.Time) {
	before, hostIP := r.allocations, r.cfg.HostIP()
	r.mu.Lock()
	api := r.api
	r.mu.Unlock()
	all := allocate(api, written, before, r.cfg.Subnet, portUsers(r.sortedPods(), r.cfg.Listeners(), hostIP), time.Now())
	r.allocations, r.hostIP = nil, hostIP
	for _, s := range all {
		r.allocations, s.hostIP = append(r.allocations, s.allocation), hostIP
		if slices.ContainsFunc(s.problems, func(p problem) bool { return p.reason == reasonPortTaken || p.reason == reasonShadowed }) {
			retry = time.After(retryPeriod)
		}
	}
	if err := r.file.save(r.allocations); err != nil {
		retry = time.After(retryPeriod)
		for _, s := range all {
			s.warn("FailedSave", "%v; they work, but may change when the agent restarts", err)
		}
	}
	r.mu.Lock()
	if r.services, r.loaded = all, true; changed {
		r.holdStarts()
	}
	r.mu.Unlock()
	if r.wake(); api.IsValid() {
		r.endAPIWait()
	}
	if changed || !slices.EqualFunc(before, r.allocations, allocation.equal) {
		r.cfg.RuleChanged()
	}
	return retry
}

// holdStarts makes AwaitRules wait for the next sync. The caller holds mu.
func (r *Router) holdStarts() {
	syncing, done := context.WithTimeout(context.Background(), rulesTimeout)
	r.syncing, r.onSync = syncing, append(r.onSync, func(error) { done() })
}

// sortedPods leaves out those that were never admitted, which have no address and no port.
func (r *Router) sortedPods() []podState {
	r.mu.Lock()
	pods := slices.Collect(maps.Values(r.pods))
	r.mu.Unlock()
	pods = slices.DeleteFunc(pods, func(p podState) bool { return !desired.Admitted(p.pod) })
	sorting.Sort(pods, func(a, b podState) int { return cmp.Compare(a.pod.Name, b.pod.Name) })
	return pods
}

func (r *Router) keepSynced(ctx context.Context, inherited bool) {
	for due := true; ; {
		var retry, look <-chan time.Time
		if due && r.sync(ctx, inherited) != nil {
			retry = time.After(retryPeriod)
		} else if r.keptVaries { // the kernel does not tell of a new listener
			look = time.After(retryPeriod)
		}
		due = true
		select {
		case <-ctx.Done():
			return
		case <-r.woken:
		case <-retry:
		case <-look:
			kept, _ := keptPorts(r.current(), r.sortedPods(), r.cfg.HostIP(), r.cfg.Listeners)
			due = !slices.Equal(kept, r.kept)
		}
	}
}

func (r *Router) repair(ctx context.Context, damage nftables.Damage) {
	if damage.Firewall {
		r.cfg.FirewallDamaged()
	}
	if !damage.Table {
		return
	}
	r.cfg.Repaired("nftables", "Another program changed the nftables table "+r.cfg.Table+"; restoring it")
	r.mu.Lock()
	r.damaged = true
	r.mu.Unlock()
	r.wake()
	select {
	case <-ctx.Done():
	case <-time.After(repairPause):
	}
}

// sync hands the present state to the name server, the kernel and the API.
func (r *Router) sync(ctx context.Context, inherited bool) error {
	r.mu.Lock()
	all, loaded, damaged := r.services, r.loaded, r.damaged
	var onSync []func(error)
	if r.damaged = false; loaded {
		onSync, r.onSync = r.onSync, nil
	}
	r.mu.Unlock()
	if !loaded && inherited { // the last agent's rules are better than those for no Services
		r.rules.report(r.cfg.Logger, "", nil)
		return nil
	}

	pods, zone := r.sortedPods(), dns.Zone{Loaded: loaded, Subnet: r.cfg.PodSubnet, Names: records{}}
	endpoints, routes := make([][]endpoint, len(all)), []nftables.Port(nil)
	for i, s := range all {
		endpoints[i] = s.endpoints(pods)
		routes = append(routes, s.routes(endpoints[i])...)
		records(zone.Names).add(s, endpoints[i])
	}
	records(zone.Names).addNameServer(all, r.nameServer.Address)
	zone.Pods = clients(all, pods, r.cfg.Bridge == "")
	r.kept, r.keptVaries = keptPorts(all, pods, r.cfg.HostIP(), r.cfg.Listeners)

	if damaged {
		r.table.Invalidate()
	}
	err := errors.Join(r.nameServer.Publish(zone), r.table.Apply(ctx, routes, r.kept))
	if ctx.Err() != nil {
		return nil
	}
	r.rules.report(r.cfg.Logger, "Services and their names may not work", err)
	if loaded { // or the API would say that there are no Services
		r.publish(all, endpoints, err)
	}
	for _, synced := range onSync {
		synced(err)
	}
	return err
}

// publish also records an event for each new problem.
func (r *Router) publish(all []*service, endpoints [][]endpoint, failure error) {
	var served []*v1.Service
	var endpointSlices []*discovery.EndpointSlice
	var legacy []*desired.Endpoints
	before := r.reported
	r.reported = map[string]reported{}
	for i, s := range all {
		now := reported{s.problems, cmp.Or(before[s.key()].since, metav1.Now())}
		if failure != nil {
			now.problems = append(slices.Clip(now.problems), problem{"FailedSync", failure.Error()})
		}
		for _, p := range now.problems {
			if r.reported[s.key()] = now; !slices.Contains(before[s.key()].problems, p) {
				about := v1.ObjectReference{Kind: "Service", APIVersion: "v1", Namespace: s.Namespace, Name: s.Name, UID: s.allocation.UID}
				r.cfg.Record(about, v1.EventTypeWarning, p.reason, p.message)
			}
		}
		served = append(served, s.apiObject(now.problems, now.since))
		if own := s.slices(endpoints[i]); len(own) > 0 {
			endpointSlices, legacy = append(endpointSlices, own...), append(legacy, s.legacyEndpoints(own))
		}
	}
	r.cfg.Publish(served, endpointSlices, legacy)
}

// firstSuccess is whether something that is tried again and again has ever worked.
type firstSuccess struct {
	worked  *atomic.Bool
	first   context.Context // ends with the first try
	tried   func()
	failure string // that was last logged
}

func newFirstSuccess() firstSuccess {
	first, tried := context.WithCancel(context.Background())
	return firstSuccess{worked: new(atomic.Bool), first: first, tried: tried}
}

// report takes the outcome of a try, and logs a failure once.
func (f *firstSuccess) report(logger *slog.Logger, message string, err error) {
	if err == nil {
		f.failure = ""
		f.worked.Store(true)
	} else if err.Error() != f.failure {
		f.failure = err.Error()
		logger.Warn(message, "reason", err)
	}
	f.tried()
}

// await waits for the first try only.
func (f *firstSuccess) await() bool {
	<-f.first.Done()
	return f.worked.Load()
}
