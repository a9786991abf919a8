package eviction

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/node"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
	"podherd/runtime"
)

const (
	// period is the time between two checks, and shortPeriod that while a threshold is about to be met or a pod is being evicted.
	period, shortPeriod = 10 * time.Second, time.Second
	// cleanupTimeout is how long past its grace period an evicted pod holds up the next eviction.
	cleanupTimeout = 30 * time.Second
	// evictTimeout bounds the wait for a pod's worker, which may be stuck on the disk.
	evictTimeout = 5 * time.Second
)

// Machine measures the node.
type Machine interface {
	Memory() (node.Amount, error)
	PIDs() (node.Amount, error)
	Disk(dir string) (node.Disk, error)
}

// Runtime measures pods, and deletes what can be spared.
type Runtime interface {
	PodMemory(*v1.Pod) (int64, error)
	PodPIDs(*v1.Pod) (int64, error)
	PodStorage(ctx context.Context, pod *v1.Pod, all bool, counted func(runtime.StorageUsage)) error
	FolderUsage(ctx context.Context, dir string) (runtime.DiskUsage, error)
	ImageFolder(context.Context) (string, error)
	RemoveScratch(*v1.Pod) error
	ShortenLogs(*v1.Pod) error
	RemoveRotatedLogs(*v1.Pod) error
	ReclaimImages(ctx context.Context, more func() bool) ([]runtime.Image, error)
}

// Config connects the monitor to the rest of the agent.
type Config struct {
	StateDir, LogDir string
	// AllocatableMemory is the most that all pods together may use.
	AllocatableMemory int64
	// LimitPodMemory sets that limit, or a lower one. It is called only on a small machine.
	LimitPodMemory func(int64) error
	// SharedPIDs is how many processes and threads they may have together, or zero for any number.
	SharedPIDs int64
	Machine    Machine
	Runtime    Runtime
	// Usage is needed only for a policy that is Final.
	Usage    func(runtime.Run) (runtime.Usage, error)
	Priority func(*v1.Pod) int32
	// RemovedPods lists the pods of which only the logs are left, oldest first.
	RemovedPods func() []*v1.Pod
	Claims      func() []apitypes.Claim
	// Evict returns the pod as it is after the fact.
	Evict        func(context.Context, *v1.Pod, lifecycle.Evicted) (*v1.Pod, error)
	Count        func(resource string)
	SetCondition func(v1.NodeCondition)
	// Record records an event of the node.
	Record func(eventType, reason, message string)
	// RuleChanged is called when [Monitor.Rule] may give another answer.
	RuleChanged func()
	Logger      *slog.Logger
}

// Monitor is safe for concurrent use.
type Monitor struct {
	policy Policy
	// wake asks for a check before the period is over.
	wake chan struct{}

	mu       sync.Mutex
	pods     map[types.UID]watched // those that were admitted
	pressure []v1.NodeConditionType
}

type watched struct {
	desired.Observed
	emptyDirLimit, containerLimit bool
	// evicted is set until the pod is idle, or overdue has come.
	evicted *lifecycle.Evicted
	overdue time.Time
}

func (w watched) limited() bool { return w.emptyDirLimit || w.containerLimit }

// NewMonitor returns a monitor that takes pods at once, and checks them when it runs.
func NewMonitor(policy Policy) *Monitor {
	return &Monitor{policy: policy, wake: make(chan struct{}, 1), pods: map[types.UID]watched{}}
}

// HardThresholds returns those in effect, as [Settings] would give them.
func (m *Monitor) HardThresholds() map[string]string {
	hard := map[string]string{}
	for _, t := range m.policy.Thresholds {
		if !t.Soft && t.Percent > 0 {
			hard[string(t.Signal)] = fmt.Sprint(t.Percent, "%")
		} else if !t.Soft {
			hard[string(t.Signal)] = resource.NewQuantity(t.Quantity, resource.BinarySI).String()
		}
	}
	return hard
}

func (m *Monitor) checkSoon() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// Observe takes a pod's latest status.
func (m *Monitor) Observe(observed desired.Observed) {
	if !desired.Admitted(observed.Pod) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	w, known := m.pods[observed.Pod.UID]
	if !known {
		w.emptyDirLimit, w.containerLimit = storageLimits(&observed.Pod.Spec)
	}
	if w.Observed = observed; observed.Idle {
		w.evicted = nil
	}
	m.pods[observed.Pod.UID] = w
}

// Forget drops a pod that is gone.
func (m *Monitor) Forget(pod *v1.Pod) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.pods, pod.UID)
}

// Rule is [Policy.Admits] under the present conditions.
func (m *Monitor) Rule(priority int32, pod *v1.Pod) lifecycle.Held {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.policy.Admits(Pod{Pod: pod, Priority: priority}, m.pressure)
}

// watched returns all pods, or only those that have a storage limit.
func (m *Monitor) watched(all bool) (pods []watched) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, w := range m.pods {
		if all || w.limited() {
			pods = append(pods, w)
		}
	}
	return pods
}

func (m *Monitor) knows(uid types.UID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, known := m.pods[uid]
	return known
}

// markEvicted notes an eviction or, given nil, that it did not happen.
func (m *Monitor) markEvicted(uid types.UID, fact *lifecycle.Evicted) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w, known := m.pods[uid]; known && !w.Idle {
		if w.evicted = fact; fact != nil {
			w.overdue = time.Now().Add(fact.MaxGrace + cleanupTimeout)
		}
		m.pods[uid] = w
	}
}

// loop is what belongs to Run.
type loop struct {
	*Monitor
	Config
	whole       Machine // as the Config gave it, with no margin
	podLimit    int64   // as last given to LimitPodMemory
	began       time.Time
	checked     bool // at least once
	last        Decision
	snapshot    Snapshot            // that last was made from
	imageFolder string              // empty until containerd has told
	walks       map[types.UID]*walk // each pod's latest
	walking     sync.WaitGroup
	reclaimed   time.Time
	claims      claimSizes
	conditions  map[v1.NodeConditionType]v1.NodeCondition
	failures    error // of the check under way
	failing     bool  // the last check had some
}

// Run checks the node until ctx ends. The saved pods must have been observed, or they would seem to have grown from nothing.
func (m *Monitor) Run(ctx context.Context, cfg Config) {
	l := &loop{Monitor: m, Config: cfg, began: time.Now(), walks: map[types.UID]*walk{}, conditions: map[v1.NodeConditionType]v1.NodeCondition{}}
	l.Machine, l.whole, l.podLimit = withMargin{cfg.Machine, m.policy}, cfg.Machine, cfg.AllocatableMemory
	defer l.claims.measuring.Wait()
	defer l.walking.Wait()
	for {
		wait := l.check(ctx)
		earliest := time.Now().Add(shortPeriod)
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
			continue
		case <-l.wake:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(earliest)):
		}
	}
}

// check returns how long to wait for the next.
func (l *loop) check(ctx context.Context) time.Duration {
	began, before := time.Now(), l.snapshot
	l.snapshot = l.measure(ctx)
	l.limitPods()
	decision := l.policy.Decide(l.last, l.snapshot)
	if l.reclaimIsDue(decision) {
		l.reclaim(ctx, decision.Shortages)
		l.snapshot = l.measure(ctx)
		decision = l.policy.Decide(l.last, l.snapshot)
	}
	l.last, l.checked = decision, true
	l.report(ctx)
	for _, eviction := range l.last.Evictions {
		l.evict(ctx, eviction)
	}
	if l.failures != nil && !l.failing && ctx.Err() == nil {
		l.Logger.Warn("cannot measure or reclaim all that pods use", "reason", l.failures)
	}
	l.failing, l.failures = l.failures != nil, nil

	evicting := len(l.last.Evictions) > 0 || slices.ContainsFunc(l.snapshot.Pods, func(pod Pod) bool { return pod.Evicted != nil })
	if evicting && len(l.last.Shortages) > 0 || l.policy.runsShortSoon(before, l.snapshot) || l.policy.nearlyShort(l.snapshot.Readings) {
		return shortPeriod
	}
	return max(shortPeriod, period-time.Since(began))
}

// runsShortSoon reports whether a further threshold will be met within the period, if use grows as it did between two snapshots.
func (p Policy) runsShortSoon(before, now Snapshot) bool {
	if len(before.Readings) != len(now.Readings) {
		return false
	}
	expected := slices.Clone(now.Readings)
	for i, r := range now.Readings {
		expected[i].Available -= (before.Readings[i].Available - r.Available) * int64(period/max(now.Now-before.Now, shortPeriod))
	}
	return len(p.shortages(expected)) > len(p.shortages(now.Readings))
}

func (l *loop) evict(ctx context.Context, e Eviction) {
	ctx, cancel := context.WithTimeout(ctx, evictTimeout)
	defer cancel()
	l.markEvicted(e.Pod.UID, &e.Evicted)
	l.dropWalk(e.Pod.UID)
	after, err := l.Evict(ctx, e.Pod, e.Evicted)
	if err != nil { // it has gone, or the next check tries again
		l.markEvicted(e.Pod.UID, nil)
		l.note(ctx.Err())
		return
	} else if after.Status.Reason != lifecycle.ReasonEvicted {
		return // it had stopped already, and is waited for all the same
	}
	l.Count(string(e.Resource))
}

// note keeps a failure for the end of the check, and reports whether there was none.
func (l *loop) note(err error) bool {
	if err != nil {
		l.failures = errors.Join(l.failures, err)
	}
	return err == nil
}
