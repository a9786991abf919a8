package services

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/builtin/services/dns"
	"podherd/agent/internal/builtin/services/nftables"
	"podherd/agent/internal/state"
	"podherd/internal/sorting"
)

const (
	standInTable = "podherd-stand-in"
	// The add-ons are looked at often around a change, and seldom in a long wait.
	lookPeriod, slowLookPeriod = 2 * time.Second, 30 * time.Second
	// lastReplies is how long the name server stays after its last query, which it may have forwarded.
	lastReplies = 5 * time.Second
)

// standInAddress is not the cluster's DNS address, to which kube-proxy's rules refuse whatever they have not translated.
var standInAddress = netip.MustParseAddr("169.254.86.53")

// standInDir is there for as long as anything of a StandIn may be on the machine.
func standInDir(runDir string) string { return filepath.Join(runDir, "stand-in") }

func standInServer(runDir string, args []string) *dns.Process {
	return &dns.Process{Dir: filepath.Join(standInDir(runDir), "names"), Address: standInAddress, Args: args}
}

// RemoveStandIn takes off the machine whatever a [StandIn] has left.
func RemoveStandIn(ctx context.Context, runDir string, serverArgs []string) error {
	if _, err := os.Stat(standInDir(runDir)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	err := errors.Join(nftables.New(nftables.Config{Name: standInTable}).Remove(ctx), routeOnly(nil, netip.Addr{}))
	if server := standInServer(runDir, serverArgs); server.Inherited() {
		err = errors.Join(err, server.Remove(ctx))
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(standInDir(runDir))
}

// standInLoop is one time of standing in, from the cut to the hand-back. It belongs to run.
type standInLoop struct {
	*StandIn
	table      *nftables.Table
	nameServer *dns.Process
	serverRuns bool
	parts      sync.WaitGroup
	damaged    atomic.Bool
	failure    string // of the last sync

	replaced     replaced
	services     []*service
	version      uint64 // of the saved Services, once loaded
	loaded       bool
	ports        []nftables.Port
	link         Link
	since        time.Time // of link
	proxyPresent bool
	proxyAt      time.Time
}

func newStandInLoop(s *StandIn) *standInLoop {
	return &standInLoop{
		StandIn: s, nameServer: standInServer(s.cfg.RunDir, s.cfg.ServerArgs), since: time.Now(),
		table: nftables.New(nftables.Config{Name: standInTable, DNS: netip.AddrPortFrom(standInAddress, dns.Port), ClusterDNS: s.cfg.ClusterDNS}),
	}
}

func (s *standInLoop) replacedPath() string {
	return filepath.Join(standInDir(s.cfg.RunDir), "replaced.json")
}

// run returns after the hand-back, or when ctx ends.
func (s *standInLoop) run(ctx context.Context) {
	working, end := context.WithCancel(ctx)
	s.work(working)
	end()
	s.parts.Wait()
	s.mu.Lock()
	s.active = false
	s.mu.Unlock()
	if ctx.Err() != nil {
		return
	} else if err := s.Remove(ctx); err != nil {
		s.cfg.Logger.Warn("cannot remove the rules and the name server that stood in for the cluster's", "reason", err)
	}
}

func (s *standInLoop) work(ctx context.Context) {
	var missing error
	s.replaced, missing = state.ReadJSON[replaced](s.replacedPath()) // without it, nothing is served yet
	s.mu.Lock()
	s.active, s.serving = true, s.replaced
	s.mu.Unlock()
	if watcher, err := s.table.Watch(); err == nil { // else nft fails too, and says why
		s.parts.Go(func() { _ = watcher.Run(ctx, s.noteDamage) })
	}
	if missing == nil { // the last agent may have ended between a decision and its rules
		s.sync(ctx)
	}
	looks, due := make(chan func() look, 1), time.After(0)
	var over <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-over:
			return
		case <-due:
			s.startLook(ctx, looks)
		case <-s.woken:
			if s.loaded {
				s.sync(ctx)
			}
		case finish := <-looks:
			if ctx.Err() != nil { // which has cut the look short
				return
			}
			changed := s.decide(s.replaced.next(finish()))
			if changed || s.failure != "" || s.replaced.any() && s.version != s.cfg.Saved.Version() {
				s.sync(ctx)
			}
			if due = time.After(lookPeriod); !s.replaced.any() {
				due, over = nil, time.After(lastReplies)
			}
		}
	}
}

func (s *standInLoop) noteDamage(damage nftables.Damage) {
	if damage.Table {
		s.damaged.Store(true)
		signal(s.woken)
		time.Sleep(repairPause)
	}
}

// startLook asks the add-ons only what the decision needs, and beside the loop, since that can take seconds.
// What it sends completes the look within the loop.
func (s *standInLoop) startLook(ctx context.Context, looks chan<- func() look) {
	link := s.cfg.Link()
	if link.Up != s.link.Up || link.CutOff != s.link.CutOff {
		s.since, s.proxyAt = time.Now(), time.Time{}
	}
	s.link = link
	var l look
	lasted, age := max(1, time.Since(s.since)), time.Since(s.proxyAt)
	var read, ask bool
	switch {
	case link.CutOff:
		l.cutOffFor, read, ask = lasted, s.proxyAt.IsZero() || age > proxyTimeout, !s.replaced.Names
	case link.Up && s.replaced.settled(lasted) && (lasted < proxyTimeout || age > slowLookPeriod):
		l.connectedFor, read, ask = lasted, true, true
	}
	s.parts.Go(func() {
		var proxy proxyRules
		if read {
			proxy = readProxyRules(ctx)
		}
		if l.namesAnswer = link.CutOff || lasted >= proxyTimeout; s.cfg.ClusterDNS.IsValid() { // with no such address there are no names to stand in for
			l.namesAnswer = ask && namesAnswer(ctx, s.cfg.ClusterDNS, s.cfg.Domain)
		}
		looks <- func() look {
			if read {
				l.proxyReadable, l.proxyAgrees = len(proxy.ports) > 0, !slices.ContainsFunc(s.ports, func(p nftables.Port) bool { return !proxy.serves(p) })
				if proxy.present != s.proxyPresent {
					signal(s.woken)
				}
				s.proxyPresent, s.proxyAt = proxy.present, time.Now()
			}
			l.proxyPresent = s.proxyPresent
			return l
		}
	})
}

// decide saves what is replaced next, and reports whether the rules must follow it.
func (s *standInLoop) decide(next replaced) bool {
	before := s.replaced
	if next.Format = state.Format; next != before {
		if err := state.WriteJSON(state.Replace, s.replacedPath(), next); err != nil {
			s.cfg.Logger.Warn("the next agent will not know that this one stands in", "reason", err)
		}
	}
	s.replaced = next
	if before.Services && !next.Services {
		s.table.Inherit(nil) // UDP flows stay with their pods
	}
	return before.Services != next.Services || before.Names != next.Names
}

// sync hands the present state to the name server and the kernel.
func (s *standInLoop) sync(ctx context.Context) {
	if version := s.cfg.Saved.Version(); !s.loaded || version != s.version {
		saved, err := s.cfg.Saved.All()
		if err != nil && !s.loaded {
			s.cfg.Logger.Warn("some of the cluster's Services are not known", "reason", err)
		}
		s.services, s.version, s.loaded = savedServices(saved, s.cfg.Domain), version, true
	}
	s.mu.Lock()
	pods, onSync := slices.Collect(maps.Values(s.pods)), s.onSync
	s.onSync = nil
	s.mu.Unlock()
	sorting.Sort(pods, func(a, b podState) int { return cmp.Compare(a.pod.Name, b.pod.Name) })

	hostIP, _ := netip.ParseAddr(s.cfg.HostIP())
	var err error
	var routed []netip.Addr
	if s.ports = nil; s.replaced.Services {
		s.ports = localPorts(s.services, pods, s.cfg.ClusterDNS, !s.replaced.Stale && !s.proxyPresent)
	}
	for _, port := range s.ports {
		routed = append(routed, port.Cluster.Addr())
	}
	if s.replaced.Names {
		routed, err = append(routed, s.cfg.ClusterDNS), s.serveNames(ctx, localZone(s.services, pods, s.cfg.Domain, s.cfg.Link().PodCIDR, hostIP))
	}
	if s.damaged.Swap(false) {
		s.table.Invalidate()
	}
	if err = errors.Join(err, s.table.ApplyInFront(ctx, s.ports, s.replaced.Names), routeOnly(routed, hostIP)); ctx.Err() == nil {
		s.announce(err)
	}
	s.markDecided()
	for _, synced := range onSync {
		synced <- err
	}
}

// serveNames waits for the first try to start the server.
func (s *standInLoop) serveNames(ctx context.Context, zone dns.Zone) error {
	if err := s.nameServer.Publish(zone); err != nil || s.serverRuns {
		return err
	}
	server := newFirstSuccess()
	s.serverRuns = true
	s.parts.Go(func() {
		defer server.tried()
		s.nameServer.Run(ctx, func(err error) {
			server.report(s.cfg.Logger, "the name server cannot start, so Services have no names", err)
		})
	})
	server.await()
	return nil
}

// announce records what has changed, once the rules say so.
func (s *standInLoop) announce(err error) {
	if err == nil {
		s.failure = ""
	} else if err.Error() != s.failure {
		s.failure = err.Error()
		s.cfg.Record(v1.EventTypeWarning, "FailedStandIn", "Cannot stand in for the cluster's Services and their names, and will try again: "+s.failure)
	}
	if err != nil && s.replaced.any() {
		return
	}
	s.mu.Lock()
	before := s.serving
	s.serving = s.replaced
	s.mu.Unlock()
	tell := func(was, is bool, began, ended string) {
		if is && !was {
			s.cfg.Record(v1.EventTypeNormal, "StandingIn", "The node is cut off, so podherd "+began)
		} else if was && !is {
			s.cfg.Record(v1.EventTypeNormal, "HandedBack", ended)
		}
	}
	tell(before.Services, s.replaced.Services, "forwards Services to their ready pods on this node", "The cluster's service proxy forwards Services again")
	tell(before.Names, s.replaced.Names, "answers for the cluster's name servers", "The cluster's name servers answer again")
}
