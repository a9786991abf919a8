package lifecycle

import v1 "k8s.io/api/core/v1"

// ReasonPreempting is the reason of a pod that was [Rejected] to make room for a critical one.
const ReasonPreempting = "Preempting"

// Rejected fails the pod for good, after a stop if it runs. It does nothing to a pod whose
// end is decided already. It can be the result of [Admit], and is an error for that purpose.
type Rejected struct{ Reason, Message string }

func (f Rejected) Error() string { return f.Reason + ": " + f.Message }

func (f Rejected) apply(p *Pod, now Instant) {
	if p.s.Outcome != nil {
		return
	}
	p.s.AdmissionWait = nil
	p.warn(now.Wall, "", f.Reason, f.Message)
	p.endPod(now, outcome{Phase: v1.PodFailed, cause: cause(f), AfterStop: true}, f.Message)
}

func (p *Pod) preempted() bool { return p.s.Outcome != nil && p.s.Outcome.Reason == ReasonPreempting }
