package why

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent"
	"podherd/internal/apitypes"
	"podherd/internal/subpath"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// Pod diagnoses a pod, which may have gone. previous is the pod that it
// replaced, or nil. Times are shown in now's zone.
func Pod(h agent.PodHistory, previous *agent.PodHistory, now time.Time) Report {
	f := history{h, now}.withExits()
	r := Report{Subject: "pod/" + h.Pod.Name, Source: h.Pod.Annotations[apitypes.SourceAnnotation]}
	stop, stopped := f.ofPod(lifecycle.MomentStop), f.ofPod(lifecycle.MomentStopped)
	over := h.Pod.Status.Phase == v1.PodSucceeded || h.Pod.Status.Phase == v1.PodFailed
	switch {
	case h.Gone:
		r.Summary, r.Findings = f.goneSummary(), append(f.slowStop(Problem), f.lastFailures(Warning)...)
	case h.Pod.DeletionTimestamp != nil || !over && stop.index > max(stopped.index, f.ofPod(lifecycle.MomentQueued).index):
		r.Summary, r.Findings = "has been stopping"+f.since(stop)+because(stop.Detail), f.terminating()
	case over:
		r.Summary, r.Findings = f.ended()
	default:
		r.Summary, r.Findings = f.active()
		r.Findings = slices.Concat(f.unhealthyDevices(), r.Findings, f.lostProcesses(), f.slowStop(Warning))
	}
	r.Findings = append(f.eviction(), r.Findings...)
	if previous != nil && !h.Gone {
		r.Findings = append(r.Findings, f.predecessor(*previous)...)
	}
	r.Findings = append(r.Findings, f.missingSubPaths()...)
	r.Findings = append(r.Findings, f.otherWarnings()...)
	return r.finish()
}

func because(why string) string {
	if why == "" {
		return ""
	}
	return " because " + why
}

func (f history) goneSummary() string {
	stop, stopped := f.ofPod(lifecycle.MomentStop), f.ofPod(lifecycle.MomentStopped)
	summary := "has gone" + because(stop.Detail)
	if stop.ok && stopped.index > stop.index {
		summary += "; its shutdown took " + roundedSpan(stopped.At.Sub(stop.At))
	}
	return summary
}

func (f history) ended() (summary string, findings []Finding) {
	status := f.Pod.Status
	if status.Phase == v1.PodSucceeded {
		return "has finished its work", f.slowStop(Warning)
	}
	findings = f.lastFailures(Problem)
	if !f.evicted() && (status.Reason != "" || len(findings) == 0) {
		finding := Finding{
			Severity: Problem, Reason: cmp.Or(status.Reason, "Failed"), Cause: cmp.Or(status.Message, "A container ended with an error") + ".",
			Evidence: f.evidence(f.ofPod(lifecycle.MomentAdmitted), f.ofPod(lifecycle.MomentStop)),
		}
		if limit := f.Pod.Spec.ActiveDeadlineSeconds; status.Reason == "DeadlineExceeded" && limit != nil {
			finding.Changes = []Change{f.change("spec.activeDeadlineSeconds", "It allows %ds in all. Raise it if the work needs longer.", *limit)}
		}
		findings = append([]Finding{finding}, findings...)
	}
	return "has failed and will not run again", append(findings, f.slowStop(Warning)...)
}

// lastFailures explains each container whose last run ended badly for a reason other than the pod's stop.
func (f history) lastFailures(severity Severity) (findings []Finding) {
	for _, c := range podspec.Containers(&f.Pod.Spec) {
		if exit := f.lastExit(c); exit.ok && exit.Run == int(f.status(c.Name).RestartCount) && failed(exit.Moment) {
			finding := f.exit(c, exit)
			finding.Severity = severity
			findings = append(findings, finding)
		}
	}
	return findings
}

func (f history) active() (summary string, findings []Finding) {
	switch status := f.Pod.Status; {
	case f.evicted():
		return "was evicted, and will start again", nil
	case status.Phase == v1.PodPending && status.Message != "":
		return "is Pending", []Finding{f.notAdmitted()}
	case !f.is(v1.PodReadyToStartContainers):
		return "has not started its containers", []Finding{f.sandbox()}
	}
	restarts, done := 0, 0
	for _, c := range podspec.Containers(&f.Pod.Spec) {
		status := f.status(c.Name)
		restarts += int(status.RestartCount)
		if f.isInit(c) && (status.Ready || podspec.IsSidecar(c) && status.Started != nil && *status.Started) {
			done++
		}
		findings = append(findings, f.container(c)...)
	}
	if ready := f.condition(v1.PodReady); ready.Reason == "ReadinessGatesNotReady" {
		findings = append(findings, Finding{
			Severity: Problem, Reason: "ReadinessGate", Cause: "Its containers are ready, but a readiness gate is closed.", Evidence: []string{ready.Message},
			Changes: []Change{f.change("spec.readinessGates", `Set the gate's condition to True with "kubectl patch --subresource=status", or remove the gate if nothing on this node sets it.`)},
		})
	}
	hasProblem := slices.ContainsFunc(findings, func(f Finding) bool { return f.Severity == Problem })
	switch {
	case f.is(v1.PodReady) && hasProblem:
		return "is ready at the moment, but does not stay up", findings
	case f.is(v1.PodReady) && restarts > 0:
		return "is running and ready, after " + count(restarts, "restart"), findings
	case f.is(v1.PodReady):
		return "is running and ready", findings
	case !hasProblem:
		findings = append(findings, Finding{Severity: Problem, Reason: "Starting", Cause: "It is between two steps of its start; nothing has failed.", Evidence: []string{f.condition(v1.PodReady).Message}})
	}
	if !f.is(v1.PodInitialized) {
		return fmt.Sprintf("is at Init:%d/%d", done, len(f.Pod.Spec.InitContainers)), findings
	}
	return "is not ready", findings
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// predecessor tells of the slow shutdown that an edit or a deletion waited for.
func (f history) predecessor(previous agent.PodHistory) []Finding {
	if f.now.Sub(f.Pod.CreationTimestamp.Time) > recent {
		return nil
	}
	findings := history{previous, f.now}.slowStop(Warning)
	for i := range findings {
		findings[i].Cause = "In the pod that this one replaced: " + findings[i].Cause
	}
	return findings
}

// explained are the reasons of the events that the rules tell better.
var explained = []string{
	"Unhealthy", "NotReady", "BackOff", "Failed", "Exited", "FailedScheduling", apitypes.ReasonWaitingForCluster, "FailedMount", "FailedCreatePodSandBox", "NetworkNotReady", "InspectFailed",
	"ErrImageNeverPull", "FailedPostStartHook", "FailedPreStopHook", "GracePeriodExceeded", "KillTimeout", "FailedKillPod", "Evicted",
	ProcessOOMKilled, "DeviceUnhealthy",
	subpath.EventReason,
}

func (f history) otherWarnings() []Finding {
	findings := warnings(slices.DeleteFunc(slices.Clone(f.Events), func(e v1.Event) bool { return slices.Contains(explained, e.Reason) }), f.now)
	if i := slices.IndexFunc(findings, func(f Finding) bool { return f.Reason == "ShimNotResponding" }); i >= 0 {
		findings[i].Changes = []Change{advise(`The pod stops without its shim, but its last output may be lost. "journalctl -u containerd" may show why the shim hung.`)}
	}
	if i := slices.IndexFunc(findings, func(f Finding) bool { return f.Reason == "ProcessLimitReached" }); i >= 0 {
		findings[i].Changes = []Change{advise("Look for a leak of processes or threads in the app. If it needs that many, raise the agent's --pod-max-pids.")}
	}
	return f.adviseOnAccess(findings)
}

// warnings passes on the latest Warning event of each reason, given oldest first.
func warnings(events []v1.Event, now time.Time) (findings []Finding) {
	for _, e := range slices.Backward(events) {
		if e.Type == v1.EventTypeWarning && !slices.ContainsFunc(findings, func(f Finding) bool { return f.Reason == e.Reason }) {
			findings = append(findings, Finding{
				Severity: Warning, Reason: e.Reason, Cause: e.Message,
				Evidence: []string{fmt.Sprintf("event %s, %s ago", e.Reason, roundedSpan(now.Sub(e.LastTimestamp.Time)))},
			})
		}
	}
	return findings
}
