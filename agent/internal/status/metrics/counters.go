package metrics

import (
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/lifecycle"
)

// startBounds are the buckets of the start latency, in seconds.
var startBounds = [...]float64{0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600}

type histogram struct {
	upTo  [len(startBounds)]int64
	count int64
	sum   float64
}

func (h *histogram) add(seconds float64) {
	for i, bound := range startBounds {
		if seconds <= bound {
			h.upTo[i]++
		}
	}
	h.count++
	h.sum += seconds
}

type probeKey struct{ container, probe, result string }

var (
	probeNames = map[lifecycle.OpKind]string{lifecycle.StartupProbe: "startup", lifecycle.LivenessProbe: "liveness", lifecycle.ReadinessProbe: "readiness"}
	// A warning passes, as it does for the pod.
	resultNames = map[lifecycle.ProbeOutcome]string{lifecycle.ProbePassed: "success", lifecycle.ProbeWarned: "success", lifecycle.ProbeFailed: "failure", lifecycle.ProbeErrored: "error"}
)

// Counters count what a pod's status does not keep. No method blocks.
type Counters struct {
	mu                 sync.Mutex
	probes             map[types.UID]map[probeKey]int64
	admitted           map[types.UID]time.Time // of the pods that are starting
	starts             histogram
	repairs, evictions map[string]int64
}

// NewCounters returns counters that have counted nothing.
func NewCounters() *Counters {
	return &Counters{probes: map[types.UID]map[probeKey]int64{}, admitted: map[types.UID]time.Time{}, repairs: map[string]int64{}, evictions: map[string]int64{}}
}

// Fact is told the result of each of a pod's operations.
func (c *Counters) Fact(uid types.UID, fact lifecycle.Fact) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch fact := fact.(type) {
	case lifecycle.Done:
		if fact.Op.Kind == lifecycle.Admit {
			c.admitted[uid] = time.Now()
		}
	case lifecycle.Probed:
		if c.probes[uid] == nil {
			c.probes[uid] = map[probeKey]int64{}
		}
		c.probes[uid][probeKey{fact.Op.Container, probeNames[fact.Op.Kind], resultNames[fact.Outcome]}]++
	}
}

// Observe is told each new status of a pod.
func (c *Counters) Observe(observed desired.Observed) {
	pod := observed.Pod
	for _, status := range pod.Status.ContainerStatuses {
		if status.State.Running == nil && (status.State.Terminated == nil || status.ContainerID == "") {
			return
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if since, starting := c.admitted[pod.UID]; starting {
		c.starts.add(time.Since(since).Seconds())
		delete(c.admitted, pod.UID)
	}
}

// Forget is told of a pod that has gone.
func (c *Counters) Forget(pod *v1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.probes, pod.UID)
	delete(c.admitted, pod.UID)
}

func (c *Counters) probesOf(uid types.UID) map[probeKey]int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.probes[uid])
}

func (c *Counters) startTimes() histogram {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.starts
}

// Repaired counts a repair of the node, such as "bridge".
func (c *Counters) Repaired(what string) { c.count(c.repairs, what) }

// Evicted counts an eviction for a resource, such as "memory".
func (c *Counters) Evicted(resource string) { c.count(c.evictions, resource) }

func (c *Counters) count(counts map[string]int64, key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts[key]++
}

func (c *Counters) addCounts(f *family, name string, counts map[string]int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		f.add(label(name, key), float64(counts[key]))
	}
}
