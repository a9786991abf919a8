package why

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/cmd/podherd/internal/timeline"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// slowStep is how long a step of a shutdown must take to be worth telling.
const slowStep = 5 * time.Second

const (
	graceField  = "spec.terminationGracePeriodSeconds"
	stuckAdvice = "Look for a mount or a device that does not answer, such as a dead NFS or FUSE server. The pod goes by itself once the call returns; failing that, reboot."
)

// terminating explains what a stop that is under way waits for.
func (f history) terminating() (findings []Finding) {
	for _, c := range podspec.Containers(&f.Pod.Spec) {
		if exit := f.lastExit(c); f.last(c.Name, anyRun, lifecycle.MomentStarted).index > exit.index {
			findings = append(findings, f.stopping(c)...)
		}
	}
	if len(findings) > 0 {
		return findings
	}
	stop := f.ofPod(lifecycle.MomentStop)
	for i, m := range slices.Backward(f.Moments[stop.index+1:]) {
		if m.Kind == lifecycle.MomentFailed {
			change := advise(`Mend what the error names; podherd keeps trying. "podherd doctor" checks containerd and the CNI plugins.`)
			if mentions(m.Detail, "did not answer") || mentions(m.Detail, "remove cgroup") && mentions(m.Detail, "busy") {
				change = advise(stuckAdvice)
			} else if mentions(m.Detail, "CSI driver") {
				change = advise("Only the CSI driver can unmount its volume. See that its pod runs on this node, and what it logs. podherd keeps trying.")
			}
			return []Finding{{
				Severity: Problem, Reason: "CleanupFailed", Container: m.Container, Cause: "podherd cannot finish taking it off the node.",
				Evidence: f.evidence(entry{m, stop.index + 1 + i, true}),
				Changes:  []Change{change},
			}}
		}
	}
	cause := "Its containers have stopped, and it is being taken off the node."
	if f.ofPod(lifecycle.MomentStopped).index < stop.index {
		cause = "It waits for its open connections to finish, or for containerd to answer."
	}
	return []Finding{{
		Severity: Problem, Reason: "Stopping", Cause: cause, Evidence: f.evidence(stop),
		Changes: []Change{advise(`If this lasts, run "podherd doctor".`)},
	}}
}

// stopping explains a running container that is in its preStop hook or has had a signal.
func (f history) stopping(c *v1.Container) []Finding {
	run := int(f.status(c.Name).RestartCount)
	hook, signal := f.last(c.Name, run, lifecycle.MomentHook, "preStop"), f.last(c.Name, run, lifecycle.MomentSignal)
	kill, survived := f.last(c.Name, run, lifecycle.MomentKill), f.last(c.Name, run, lifecycle.MomentSurvived)
	finding := f.finding("Stopping", c, run)
	switch {
	case kill.ok:
		finding.Reason, finding.Evidence = "SurvivesSIGKILL", f.evidence(signal, kill, survived)
		finding.Cause = sentence("%s has outlived SIGKILL%s. Only a process that is stuck in the kernel does that for long.", f.containerName(c), f.since(kill))
		finding.Changes = []Change{advise(stuckAdvice)}
		return []Finding{finding}
	case signal.ok:
		finding = f.survivedStopSignal(c, signal, "is still running "+roundedSpan(f.now.Sub(signal.At))+" after "+signal.Name)
	case hook.ok && !f.last(c.Name, run, lifecycle.MomentHookEnded, "preStop").ok:
		finding.Reason, finding.Evidence = "PreStopRunning", f.evidence(hook)
		finding.Cause = fmt.Sprintf("The preStop hook of %s has been running%s. Its stop signal comes after the hook.", f.containerName(c), f.since(hook))
		finding.Changes = []Change{f.changeIn(c, "lifecycle.preStop", "Shorten the hook if this is too long.")}
	default:
		return nil
	}
	stop := f.last(c.Name, run, lifecycle.MomentStop)
	if !stop.ok {
		stop = f.ofPod(lifecycle.MomentStop)
	}
	if left := stop.At.Add(stop.Length()).Sub(f.now); left > 0 {
		finding.Evidence = append(finding.Evidence, "Its grace period ends in "+roundedSpan(left)+"; SIGKILL follows.")
	}
	return []Finding{finding}
}

var shells = []string{"sh", "bash", "ash", "dash"}

// survivedStopSignal explains a stop signal that did not end a run, by what the kernel said of its receiver.
func (f history) survivedStopSignal(c *v1.Container, signal entry, what string) Finding {
	finding := f.finding("SlowToStop", c, signal.Run)
	finding.Evidence = f.evidence(signal)
	finding.Cause = sentence("%s %s.", f.containerName(c), what)
	longer := f.change(graceField, "If it needs more than %ds to finish its work, raise this.", *f.Pod.Spec.TerminationGracePeriodSeconds)
	switch signal.Handling {
	case lifecycle.Unheard:
		finding.Reason, finding.Output = "SignalIgnored", nil
		finding.Cause += fmt.Sprintf(" Its PID 1, %q, had no handler for %s, and the kernel drops such a signal for a PID 1.", signal.Process, signal.Name)
		advice := fmt.Sprintf(`Handle %s in the program, or run it under an init such as tini. With "shareProcessNamespace: true" it is not PID 1, and the signal ends it.`, signal.Name)
		if slices.Contains(shells, signal.Process) {
			advice = fmt.Sprintf(`A shell does not pass signals on. Start the program with "exec", or give the script a trap for %s.`, signal.Name)
		}
		finding.Changes = []Change{f.changeIn(c, "command", "%s", advice)}
	case lifecycle.Ignored:
		finding.Reason, finding.Output = "SignalIgnored", nil
		finding.Cause += fmt.Sprintf(" Its main process, %q, was set to ignore %s.", signal.Process, signal.Name)
		finding.Changes = []Change{f.changeIn(c, "lifecycle.stopSignal", "Name the signal that the program stops on, or make it heed %s.", signal.Name)}
	case lifecycle.Handled:
		finding.Cause += fmt.Sprintf(" Its main process, %q, does take %s, so it is slow to finish or does not exit on it.", signal.Process, signal.Name)
		finding.Changes = []Change{longer, f.changeIn(c, "command", "Otherwise make the program exit on %s, and any wrapper pass the signal on.", signal.Name)}
	default:
		finding.Changes = []Change{longer, f.changeIn(c, "command", "Otherwise check that the program exits on %s.", signal.Name)}
	}
	return finding
}

// slowStop explains the pod's latest shutdown, if that is over and was slow or forced.
func (f history) slowStop(severity Severity) (findings []Finding) {
	stopped := f.ofPod(lifecycle.MomentStopped)
	if !stopped.ok {
		return nil
	}
	f.Moments = f.Moments[:stopped.index+1]
	stop := f.ofPod(lifecycle.MomentStop)
	for _, c := range podspec.Containers(&f.Pod.Spec) {
		if exit := f.lastExit(c); stop.ok && exit.index > stop.index {
			findings = append(findings, f.slowRun(c, stop, exit, severity)...)
		}
	}
	if took := stopped.At.Sub(stop.At); len(findings) == 0 && timeline.EndsShutdown(f.Moments, stopped.index) && took >= slowStep {
		findings = []Finding{{
			Severity: Warning, Reason: "SlowSteps", Evidence: f.evidence(stop, stopped),
			Cause: fmt.Sprintf(`Its shutdown took %s, though no container was killed and no one hook or exit was slow. "podherd timeline" shows each step.`, roundedSpan(took)),
		}}
	}
	return findings
}

func (f history) slowRun(c *v1.Container, stop, exit entry, severity Severity) (findings []Finding) {
	hook, hookEnd := f.last(c.Name, exit.Run, lifecycle.MomentHook, "preStop"), f.last(c.Name, exit.Run, lifecycle.MomentHookEnded, "preStop")
	signal, kill := f.last(c.Name, exit.Run, lifecycle.MomentSignal), f.last(c.Name, exit.Run, lifecycle.MomentKill)
	add := func(finding Finding, severity Severity, evidence ...entry) {
		finding.Severity, finding.Evidence = severity, f.evidence(evidence...)
		findings = append(findings, finding)
	}
	inHook := Finding{Reason: "PreStopSlow", Container: c.Name}
	switch took := hookEnd.At.Sub(hook.At); {
	case !hook.ok || !hookEnd.ok:
	case hookEnd.Cause == lifecycle.CauseDeadline:
		inHook.Cause = fmt.Sprintf("The preStop hook of %s used the whole grace period, which left the program 2s after its signal.", f.containerName(c))
		inHook.Changes = []Change{f.changeIn(c, "lifecycle.preStop", "Make the hook end sooner, or raise terminationGracePeriodSeconds: the hook counts against it.")}
		add(inHook, severity, stop, hookEnd, signal, kill, exit)
	case hookEnd.Cause == lifecycle.CauseFailed:
		inHook.Reason, inHook.Cause = "PreStopFailed", fmt.Sprintf("The preStop hook of %s failed, and the stop went on without it.", f.containerName(c))
		inHook.Changes = []Change{f.changeIn(c, "lifecycle.preStop", "Mend the hook.")}
		add(inHook, Warning, hookEnd)
	case took >= slowStep:
		inHook.Cause = fmt.Sprintf("The preStop hook of %s took %s of the shutdown.", f.containerName(c), roundedSpan(took))
		inHook.Changes = []Change{f.changeIn(c, "lifecycle.preStop", "Shorten the hook if this is too long.")}
		add(inHook, Warning, hook, hookEnd)
	}
	late := !signal.At.Before(stop.At.Add(stop.Length() - time.Millisecond))
	ignored := signal.Handling == lifecycle.Unheard || signal.Handling == lifecycle.Ignored
	switch {
	case !signal.ok:
	case kill.ok && late && !ignored && hookEnd.Cause == lifecycle.CauseDeadline:
	case kill.ok && late && !ignored && f.isInit(c) && stop.Millis > 0:
		finding := f.finding("NoGraceLeft", c, exit.Run)
		finding.Cause = sentence("%s was killed because the containers that stop before it had used up the grace period.", f.containerName(c))
		finding.Changes = []Change{f.change(graceField, "All containers share this time. Make the others stop sooner, or raise it.")}
		add(finding, Warning, signal, kill, exit)
	case kill.ok:
		add(f.survivedStopSignal(c, signal, "used up the grace period and was killed"), severity, stop, signal, kill, exit)
	case exit.At.Sub(signal.At) >= slowStep:
		finding := f.finding("SlowToStop", c, exit.Run)
		finding.Cause = sentence("%s took %s to exit after %s, within its grace period.", f.containerName(c), timeline.Duration(exit.At.Sub(signal.At)), signal.Name)
		add(finding, Warning, signal, exit)
	}
	return findings
}
