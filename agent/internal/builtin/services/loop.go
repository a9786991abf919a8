package services

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"

	"podherd/agent/internal/builtin/services/dns"
	"podherd/agent/internal/builtin/services/nftables"
	"podherd/agent/internal/status/events"
)

const (
	// retryPeriod is how often a failure is tried again, and a port that is taken is looked at.
	retryPeriod = 2 * time.Second
	// repairPause keeps a program that fights over the table from taking a whole core.
	repairPause = 100 * time.Millisecond
)

// loop is the state that belongs to Run.
type loop struct {
	table     *nftables.Table
	keeper    *dns.Keeper
	ledger    savedAllocations
	grants    []grant
	allocated []*v1.Service // what the grants were made for
	unsettled bool          // a port is in dispute, or the grants are not on disk
	told      map[string][]problem
	hostIP    string
}

// Run acts until ctx ends, and leaves the rules and the name server as they are.
// Every saved pod must have been observed before.
func (r *Router) Run(ctx context.Context) {
	var parts sync.WaitGroup
	defer parts.Wait()
	defer r.rules.giveUp()
	inherited := r.keeper.Inherited()
	parts.Go(func() {
		defer r.server.giveUp()
		r.keeper.Run(ctx, func(err error) { r.note(&r.server, "the name server cannot start, so Services have no names", err) })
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
	for {
		var retry <-chan time.Time
		if !r.turn(ctx, inherited) {
			retry = time.After(retryPeriod)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.poked:
		case <-retry:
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
	r.cfg.Logger.Warn("another program changed the nftables table; restoring it", "table", r.cfg.Table)
	r.mu.Lock()
	r.damaged = true
	r.mu.Unlock()
	r.poke()
	select {
	case <-ctx.Done():
	case <-time.After(repairPause):
	}
}

// turn puts the present state in force, and reports whether nothing is left to try again.
func (r *Router) turn(ctx context.Context, inherited bool) bool {
	r.mu.Lock()
	written, loaded, damaged, pods := r.written, r.loaded, r.damaged, slices.Collect(maps.Values(r.pods))
	var awaiting []chan<- error
	if r.damaged = false; loaded {
		awaiting, r.awaiting = r.awaiting, nil
	}
	r.mu.Unlock()
	if !loaded && inherited {
		r.note(&r.rules, "", nil)
		return true // the last agent's rules are better than those for no Services
	}
	slices.SortFunc(pods, func(a, b member) int { return cmp.Compare(a.pod.Name, b.pod.Name) })
	if loaded && (r.unsettled || len(r.grants) != len(written) || !slices.Equal(r.allocated, written)) {
		r.allocate(written, pods)
	}

	all, zone := r.current(), dns.Zone{Loaded: loaded, Subnet: r.cfg.PodSubnet, Names: records{}}
	endpoints, routes := make([][]endpoint, len(all)), []nftables.Port(nil)
	for i, s := range all {
		endpoints[i] = s.endpoints(pods)
		routes = append(routes, s.routes(endpoints[i])...)
		records(zone.Names).add(s, endpoints[i])
	}
	zone.Pods = clients(all, pods, r.cfg.Bridge == "")
	if damaged {
		r.table.Distrust()
	}
	err := errors.Join(r.keeper.Publish(zone), r.table.Apply(ctx, routes))
	if ctx.Err() != nil {
		return true
	}
	r.note(&r.rules, "Services and their names may not work", err)
	r.show(all, endpoints, err)
	for _, result := range awaiting {
		result <- err
	}
	return err == nil && !r.unsettled
}

// clients returns the pods that the name server must know: for their short names or, without a subnet to trust, at all.
func clients(all []*service, pods []member, every bool) map[netip.Addr]string {
	namespaces, found := map[string]bool{}, map[netip.Addr]string{}
	for _, s := range all {
		namespaces[s.Namespace] = true
	}
	for _, m := range pods {
		if ip := m.standing().ip; ip.IsValid() && !m.pod.Spec.HostNetwork && (every || namespaces[m.pod.Namespace]) {
			found[ip] = m.pod.Namespace
		}
	}
	return found
}

func (r *Router) allocate(written []*v1.Service, pods []member) {
	all, before := allocate(written, r.grants, r.cfg.Subnet, occupants(pods, r.cfg.Listeners()), time.Now()), r.grants
	r.allocated, r.grants, r.unsettled, r.hostIP = written, nil, false, r.cfg.HostIP()
	for _, s := range all {
		r.grants = append(r.grants, s.grant)
		r.unsettled = r.unsettled || slices.ContainsFunc(s.problems, func(p problem) bool { return p.reason == reasonPortTaken || p.reason == reasonShadowed })
	}
	if err := r.ledger.save(r.grants); err != nil {
		r.unsettled = true
		for _, s := range all {
			s.warn("FailedSave", "%v; they work, but may change when the agent restarts", err)
		}
	}
	r.mu.Lock()
	first := r.inForce == nil
	r.inForce = all
	r.mu.Unlock()
	if first || !slices.EqualFunc(before, r.grants, grant.equal) {
		r.cfg.DoorsChanged()
	}
}

// show publishes Services and their endpoints, and tells of each new problem.
func (r *Router) show(all []*service, endpoints [][]endpoint, failure error) {
	var shown []*v1.Service
	var sliced []*discovery.EndpointSlice
	var older []*Endpoints
	told := map[string][]problem{}
	for i, s := range all {
		problems := s.problems
		if failure != nil {
			problems = append(slices.Clip(problems), problem{"FailedSync", failure.Error()})
		}
		for _, p := range problems {
			if !slices.Contains(r.told[s.key()], p) {
				r.cfg.Record(events.Event{
					Object: v1.ObjectReference{Kind: "Service", APIVersion: "v1", Namespace: s.Namespace, Name: s.Name, UID: s.grant.UID},
					At:     time.Now(), Type: v1.EventTypeWarning, Reason: p.reason, Message: p.message,
				})
			}
		}
		told[s.key()] = problems
		former, _ := r.Services.Get(s.Namespace, s.Name)
		shown = append(shown, s.shown(r.hostIP, problems, former))
		if own := s.slices(endpoints[i]); len(own) > 0 {
			sliced, older = append(sliced, own...), append(older, s.olderForm(own))
		}
	}
	r.told = told
	replace(r.Services, shown)
	replace(r.Slices, sliced)
	replace(r.Endpoints, older)
}

// note takes the outcome of a try, and logs a failure once.
func (r *Router) note(a *attempt, complaint string, err error) {
	if err == nil {
		if a.complaint = ""; !isClosed(a.worked) {
			close(a.worked)
		}
	} else if err.Error() != a.complaint {
		a.complaint = err.Error()
		r.cfg.Logger.Warn(complaint, "reason", err)
	}
	a.giveUp()
}

// giveUp ends the wait for the first try.
func (a *attempt) giveUp() {
	if !isClosed(a.tried) {
		close(a.tried)
	}
}

// Remove takes the rules and the name server off the machine. Run must have returned.
func (r *Router) Remove(ctx context.Context) error {
	return errors.Join(r.table.Remove(ctx), r.keeper.Remove(ctx))
}
