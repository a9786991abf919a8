package metrics

import (
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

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

// Tally counts what a pod's status does not keep. No method blocks, and a nil
// Tally counts nothing.
type Tally struct {
	mu       sync.Mutex
	probes   map[types.UID]map[probeKey]int64
	admitted map[types.UID]time.Time // of the pods that are starting
	starts   histogram
}

// NewTally returns one that has counted nothing.
func NewTally() *Tally {
	return &Tally{probes: map[types.UID]map[probeKey]int64{}, admitted: map[types.UID]time.Time{}}
}

// Fact is told the result of each of a pod's operations.
func (t *Tally) Fact(uid types.UID, fact lifecycle.Fact) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch fact := fact.(type) {
	case lifecycle.Done:
		if fact.Op.Kind == lifecycle.Admit {
			t.admitted[uid] = time.Now()
		}
	case lifecycle.Probed:
		if t.probes[uid] == nil {
			t.probes[uid] = map[probeKey]int64{}
		}
		t.probes[uid][probeKey{fact.Op.Container, probeNames[fact.Op.Kind], resultNames[fact.Outcome]}]++
	}
}

// Observe is told each new status of a pod.
func (t *Tally) Observe(pod *v1.Pod) {
	if t == nil {
		return
	}
	for _, c := range pod.Status.ContainerStatuses {
		if c.State.Running == nil && (c.State.Terminated == nil || c.ContainerID == "") {
			return
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if since, starting := t.admitted[pod.UID]; starting {
		t.starts.add(time.Since(since).Seconds())
		delete(t.admitted, pod.UID)
	}
}

// Forget is told of a pod that has gone.
func (t *Tally) Forget(uid types.UID) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.probes, uid)
	delete(t.admitted, uid)
}

func (t *Tally) probesOf(uid types.UID) map[probeKey]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.probes[uid])
}

func (t *Tally) startTimes() histogram {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.starts
}
