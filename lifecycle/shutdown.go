package lifecycle

import (
	"time"

	v1 "k8s.io/api/core/v1"
)

var causeShutDown = cause{"Terminated", "Pod was terminated in response to imminent node shutdown."}

// ShutDown is [Drained] for a pod that fails for good, so that its cluster replaces it on another node.
type ShutDown struct {
	Why string
	// MaxGrace caps the pod's grace period. It can only shorten a stop that is under way.
	MaxGrace time.Duration
}

func (f ShutDown) apply(p *Pod, now Instant) {
	if p.s.Stage != preparing && p.s.Stage != running && p.s.Stop == nil {
		return
	}
	p.stopPod(now, graceful, max(min(p.gracePeriod(), f.MaxGrace), time.Second), f.Why)
	p.endPod(now, outcome{Phase: v1.PodFailed, cause: causeShutDown, AfterStop: true}, "")
}

func (p *Pod) shutDown() bool { return p.s.Outcome != nil && p.s.Outcome.cause == causeShutDown }
