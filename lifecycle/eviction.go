package lifecycle

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
)

// ReasonEvicted is the reason in the status and the event of a pod that was evicted.
const ReasonEvicted = "Evicted"

// Evicted asks for the pod to stop and lose its emptyDirs. It starts again after
// a back-off, unless Final is set or its restartPolicy is Never: it then fails.
// A pod that has nothing on the machine but its data is left as it is.
type Evicted struct {
	Message string // what the pod used, and what it may use
	// MaxGrace caps the pod's grace period. It can only shorten a stop that is under way.
	MaxGrace time.Duration
	Final    bool
	// NodePressure says that the node ran short, and not that the pod passed a limit of its own.
	NodePressure bool
}

func (f Evicted) apply(p *Pod, now Instant) {
	if p.s.Stage != preparing && p.s.Stage != running && p.s.Stop == nil {
		return
	}
	if !p.evicted() {
		var last time.Duration
		if before := p.s.Eviction; before != nil && now.Mono-(before.At+before.Delay) <= backoffResetAfter {
			last = before.Delay
		}
		p.s.Eviction = &eviction{
			Message: f.Message, NodePressure: f.NodePressure, Current: true, ScratchLeft: true,
			Delay: doubled(last, initialBackoff, p.cfg.MaxBackoff),
		}
		p.s.Milestones++
		p.warn(now.Wall, "", ReasonEvicted, f.Message)
	}
	p.stopPod(now, graceful, max(min(p.gracePeriod(), f.MaxGrace), time.Second), "it was evicted")
	if f.Final {
		p.endPod(now, outcome{Phase: v1.PodFailed, cause: p.interruption(), AfterStop: true}, "")
	}
}

// evicted reports whether the pod has not been admitted since its last eviction.
func (p *Pod) evicted() bool { return p.s.Eviction != nil && p.s.Eviction.Current }

// interruption is the cause of a pod that will not run again because it was stopped early.
func (p *Pod) interruption() cause {
	if p.evicted() {
		return cause{ReasonEvicted, p.s.Eviction.Message}
	}
	return causeInterrupted
}

// beginEvictionBackoff is called when an evicted pod has been cleaned up.
func (p *Pod) beginEvictionBackoff(now Instant) {
	if e := p.s.Eviction; p.evicted() && p.s.Stage == waiting {
		e.At = now.Mono
		p.s.AdmissionWait = &cause{ReasonEvicted, fmt.Sprintf("%s It starts again after a back-off of %v.", e.Message, e.Delay)}
	}
}

// admitNotBefore returns when the pod may ask for admission.
func (p *Pod) admitNotBefore() mono {
	if p.evicted() {
		return max(p.s.Backoff.end(), p.s.Eviction.At+p.s.Eviction.Delay)
	}
	return p.s.Backoff.end()
}

// disruptionTarget lets a Job's podFailurePolicy tell the node's shortage from the pod's own failure.
func (p *Pod) disruptionTarget() (c condition, has bool) {
	if p.preempted() || p.shutDown() {
		return condition{kind: v1.DisruptionTarget, isTrue: true, cause: cause{v1.PodReasonTerminationByKubelet, p.s.Outcome.Message}}, true
	} else if !p.evicted() || !p.s.Eviction.NodePressure {
		return c, false
	}
	return condition{kind: v1.DisruptionTarget, isTrue: true, cause: cause{v1.PodReasonTerminationByKubelet, p.s.Eviction.Message}}, true
}

// endEviction is called when the pod is admitted. The delay is kept, to be doubled by the next eviction.
func (p *Pod) endEviction() {
	if last := p.transition(v1.DisruptionTarget); last != nil {
		last.True = false
	}
	if !p.evicted() {
		return
	}
	p.s.Eviction.Current = false
	if p.s.Eviction.ScratchLeft {
		return
	}
	// What a finished container left in the emptyDirs is gone, so it runs again unless it may run only once.
	for _, c := range p.s.Containers {
		c.NoRestart = c.NoRestart && p.restartPolicy(c) == v1.RestartPolicyNever
	}
}
