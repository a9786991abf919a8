package services

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/state/serviceset"
	"podherd/internal/servicespec"
)

// linkPoll is how often a link that has failed is looked at, until it works or counts as cut off.
const linkPoll = 500 * time.Millisecond

// Link is the state of a Node's connection. For a while it may be neither up nor cut off.
type Link struct {
	Up, CutOff bool
	PodCIDR    netip.Prefix
}

// StandInConfig connects a [StandIn] to the rest of the agent.
type StandInConfig struct {
	RunDir string
	Saved  *serviceset.Set
	// ClusterDNS is the first IPv4 address of the cluster's name servers, if it has one. Domain ends in a dot.
	ClusterDNS netip.Addr
	Domain     string
	ServerArgs []string
	// Link and HostIP must not block. LinkFailed is signalled when a request does.
	Link       func() Link
	LinkFailed <-chan struct{}
	HostIP     func() string
	// Record records an event of the Node.
	Record func(eventType, reason, message string)
	Logger *slog.Logger
}

// StandIn takes a Router's place on a Node. While that is cut off, it does for the node's own pods what kube-proxy and
// the cluster's name servers cannot. Otherwise it only saves the Services. standin_decide.go decides, and standin_loop.go acts.
type StandIn struct {
	Off
	cfg   StandInConfig
	woken chan struct{}
	// decided ends once this agent has either been answered or written its rules.
	decided     context.Context
	markDecided func()

	mu      sync.Mutex
	pods    map[types.UID]podState
	serving replaced
	active  bool
	onSync  []chan<- error
}

// NewStandIn touches nothing.
func NewStandIn(off Off, cfg StandInConfig) *StandIn {
	s := &StandIn{Off: off, cfg: cfg, woken: make(chan struct{}, 1), pods: map[types.UID]podState{}}
	s.decided, s.markDecided = context.WithCancel(context.Background())
	return s
}

// Run acts until ctx ends, and leaves the rules and the name server as they are. Every saved pod must have been observed before.
func (s *StandIn) Run(ctx context.Context) {
	var parts sync.WaitGroup
	defer parts.Wait()
	parts.Go(func() { s.Off.Run(ctx) })
	parts.Go(func() { s.cfg.Saved.Run(ctx) })
	for _, err := os.Stat(standInDir(s.cfg.RunDir)); ctx.Err() == nil; err = os.ErrNotExist {
		if inherited := err == nil; inherited || s.awaitCutOff(ctx) {
			newStandInLoop(s).run(ctx)
		}
	}
}

// awaitCutOff has no timer while the link is up.
func (s *StandIn) awaitCutOff(ctx context.Context) bool {
	for {
		var poll <-chan time.Time
		switch link := s.cfg.Link(); {
		case link.CutOff && s.knowsServices():
			return true
		case link.CutOff || link.Up:
			s.markDecided()
		default:
			poll = time.After(linkPoll)
		}
		select {
		case <-ctx.Done():
			return false
		case <-poll:
		case <-s.cfg.LinkFailed:
		}
	}
}

// knowsServices is false until the cluster has answered once, as on a node whose own pods are to be its control plane.
func (s *StandIn) knowsServices() bool {
	saved, err := s.cfg.Saved.All()
	return len(saved) > 0 || err != nil
}

// Serving reports whether podherd forwards Services now, and whether it answers their names.
func (s *StandIn) Serving() (services, names bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.serving.Services, s.serving.Names
}

// Listed takes all of the cluster's Services.
func (s *StandIn) Listed(all []*v1.Service) { s.cfg.Saved.Replace(all) }

// Changed takes one of them.
func (s *StandIn) Changed(service *v1.Service, deleted bool) {
	s.mu.Lock()
	local := false
	for _, ps := range s.pods {
		local = local || ps.pod.Namespace == service.Namespace && servicespec.Selects(&service.Spec, ps.pod.Labels)
	}
	s.mu.Unlock()
	s.cfg.Saved.Change(service, deleted, local)
}

// Observe takes a pod's latest status.
func (s *StandIn) Observe(observed desired.Observed) {
	next := podState{observed.Pod, observed.Stopping}
	s.mu.Lock()
	defer s.mu.Unlock()
	old, known := s.pods[next.pod.UID]
	relabelled := !known || !maps.Equal(old.pod.Labels, next.pod.Labels)
	if s.pods[next.pod.UID] = next; relabelled {
		s.cfg.Saved.Hurry()
	}
	if s.active && (relabelled || old.readiness() != next.readiness()) {
		signal(s.woken)
	}
}

// Forget takes out a pod that has gone.
func (s *StandIn) Forget(pod *v1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.pods, pod.UID)
	signal(s.woken)
}

// NetworkChanged says that the node's links or addresses may have changed.
func (s *StandIn) NetworkChanged() { signal(s.woken) }

// AwaitDecision keeps the pods of a node that has booted with no API server from starting before their Services.
func (s *StandIn) AwaitDecision(ctx context.Context) {
	for waited := time.Duration(0); s.decided.Err() == nil && ctx.Err() == nil && !s.cfg.Link().Up && waited < withdrawTimeout; waited += linkPoll / 10 {
		time.Sleep(linkPoll / 10)
	}
}

// Withdraw blocks until podherd's rules, if it has any, follow every pod as last observed.
func (s *StandIn) Withdraw(ctx context.Context, _ *v1.Pod) ([]int32, error) {
	synced := make(chan error, 1)
	s.mu.Lock()
	needed := s.serving.Services
	if needed {
		s.onSync = append(s.onSync, synced)
	}
	s.mu.Unlock()
	if !needed {
		return nil, nil
	}
	signal(s.woken)
	return nil, awaitSync(ctx, synced)
}

// Remove takes the rules and the name server off the machine. Run must have returned.
func (s *StandIn) Remove(ctx context.Context) error {
	return RemoveStandIn(ctx, s.cfg.RunDir, s.cfg.ServerArgs)
}
