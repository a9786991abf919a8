package lifecycle

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	reasonOOMKilled  = "OOMKilled"
	reasonStartError = "StartError"
	reasonUnknown    = "Unknown"

	// messageBudget is shared by the termination messages of a pod's containers.
	messageBudget = 12 * 1024
)

// interrupted is the cause of a pod that may run only once and was cut short.
var interrupted = cause{"Terminated", "Pod was stopped by a drain, a reboot or the loss of its sandbox, and its restartPolicy is Never"}

func (f Exited) apply(p *Pod, now Instant) {
	c := p.subject(f.Op)
	if c == nil {
		return
	}
	if f.FinishedAt.IsZero() {
		f.FinishedAt = now.Wall
	}
	reason := "Error"
	switch {
	case f.Vanished:
		f.Code, reason = 255, reasonUnknown
	case f.OOMKilled:
		reason = reasonOOMKilled
	case f.Code == 0:
		reason = "Completed"
	}
	p.recordExit(now, c, f.Code, cause{reason, f.Message}, f.FinishedAt)
	p.reportExit(c, f.ShimDied)
	p.decideRestart(now, c, p.cutShort(c))
	if f.ShimDied {
		SandboxLost{}.apply(p, now)
	}
}

// cutShort reports whether the pod's stop explains c's exit. A sidecar that
// exits before its signal has crashed.
func (p *Pod) cutShort(c *container) bool {
	stop := c.Run.Stop
	return p.s.Stop != nil && stop != nil && (c.role != sidecar || stop.Signal != nil)
}

func (f StartFailed) apply(p *Pod, now Instant) {
	if !p.finish(f.Op) {
		return
	}
	c := p.named(f.Op.Container)
	p.newRun(now, c, f.ContainerID, time.Unix(0, 0).UTC())
	p.recordExit(now, c, 128, cause{reasonStartError, f.Message}, now.Wall)
	p.warn(now.Wall, c.Name, "Failed", "Error: "+f.Message)
	p.decideRestart(now, c, false)
}

func (p *Pod) recordExit(now Instant, c *container, code int32, why cause, at time.Time) {
	if limit := messageBudget / len(p.s.Containers); len(why.Message) > limit {
		why.Message = why.Message[:limit]
	}
	c.Run.Exit = &v1.ContainerStateTerminated{
		ExitCode: code, Reason: why.Reason, Message: strings.ToValidUTF8(why.Message, ""), ContainerID: c.Run.ID,
		StartedAt: stamp(c.Run.StartedAt), FinishedAt: stamp(at),
	}
	c.Run.FinishedAt = at
	p.s.Litter = append(p.s.Litter, litter{Container: c.Name, Run: c.Run.Number, Since: now.Mono})
}

func stamp(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }

func (p *Pod) reportExit(c *container, shimDied bool) {
	exit, stop := c.Run.Exit, c.Run.Stop
	message := fmt.Sprintf("Container %s exited with code %d (%s)", c.Name, exit.ExitCode, exit.Reason)
	switch {
	case shimDied:
		message += " because the pod's containerd shim died"
	case stop != nil && stop.Kill != nil && stop.Kill.Name != "":
		message += " after SIGKILL"
	case stop != nil && stop.Signal != nil && stop.Signal.Name != "":
		message += fmt.Sprintf(" %v after %s", max(0, c.Run.FinishedAt.Sub(stop.Signal.At)).Round(time.Millisecond), stop.Signal.Name)
	}
	if exit.ExitCode == 0 || p.cutShort(c) && stop.Cause == byPod {
		p.normal(c.Run.FinishedAt, c.Name, "Exited", message)
	} else {
		p.warn(c.Run.FinishedAt, c.Name, "Exited", message)
	}
}

// decideRestart settles what follows from c's exit. A run that was cut short
// by the pod's stop or a reboot has not done its work, whatever its code.
func (p *Pod) decideRestart(now Instant, c *container, cutShort bool) {
	p.attemptEnded(c)
	if p.s.Stop != nil && p.s.Stop.Kind == restartAll {
		return
	}
	action := p.restartAction(c)
	switch {
	case cutShort && p.policy(c) != v1.RestartPolicyNever:
	case cutShort || action == "" && (c.role == app || !c.succeeded()):
		p.retire(now, c, cutShort)
	case action == v1.ContainerRestartRuleActionRestartAllContainers && p.s.Stop == nil:
		for _, other := range p.s.Containers {
			other.Retired = false
		}
		p.backOff(now, c, cause{})
		p.stopPod(now, restartAll, 0, fmt.Sprintf("the exit of container %s restarts all containers", c.Name))
	case action != "":
		p.backOff(now, c, c.Run.failure())
	}
}

// attemptEnded keeps a power cut from counting as the interruption of a start
// or a run that was over, where that would be the end of the container.
func (p *Pod) attemptEnded(c *container) {
	if p.policy(c) == v1.RestartPolicyNever {
		p.s.Milestones++
	}
}

// restartAction returns what c's last exit calls for, or "" for nothing.
func (p *Pod) restartAction(c *container) v1.ContainerRestartRuleAction {
	for _, rule := range c.spec.RestartPolicyRules {
		listed := slices.Contains(rule.ExitCodes.Values, c.Run.Exit.ExitCode)
		if listed == (rule.ExitCodes.Operator == v1.ContainerRestartRuleOnExitCodesOpIn) &&
			(c.role != plainInit || !c.succeeded() || rule.Action != v1.ContainerRestartRuleActionRestart) {
			return rule.Action
		}
	}
	stop := c.Run.Stop
	failed := !c.succeeded() || stop != nil && (stop.Cause == byLiveness || stop.Cause == byStartup)
	policy := p.policy(c)
	if policy != v1.RestartPolicyNever && failed || policy == v1.RestartPolicyAlways && c.role != plainInit {
		return v1.ContainerRestartRuleActionRestart
	}
	return ""
}

func (p *Pod) policy(c *container) v1.RestartPolicy {
	if c.spec.RestartPolicy != nil {
		return v1.RestartPolicy(*c.spec.RestartPolicy)
	}
	return p.spec.RestartPolicy
}

// failure returns the waiting reason of a run that ended before it was properly up.
func (r *run) failure() cause {
	switch {
	case r.Exit.Reason == reasonStartError:
		return cause{"RunContainerError", r.Exit.Message}
	case r.Stop != nil && r.Stop.Cause == byPostStart:
		return cause{"PostStartHookError", r.Stop.Detail}
	default:
		return cause{}
	}
}

// retire notes that c will not run again, and ends the pod if it cannot go on without c.
func (p *Pod) retire(now Instant, c *container, cutShort bool) {
	c.Retired = true
	p.s.Milestones++
	var why cause
	if _, deleted := p.DeletedAt(); cutShort && !deleted {
		why = interrupted
	}
	switch {
	case c.role == plainInit:
		p.end(now, outcome{Phase: v1.PodFailed, cause: why}, fmt.Sprintf("init container %s failed", c.Name))
	case p.some(func(c *container) bool { return c.role == app && !c.Retired }):
	case why == interrupted:
		p.end(now, outcome{Phase: v1.PodFailed, cause: why, AfterStop: true}, "")
	default:
		p.end(now, outcome{Phase: p.phaseByExitCodes(), AfterStop: true}, "its work has ended")
	}
}

func (p *Pod) phaseByExitCodes() v1.PodPhase {
	if p.some(func(c *container) bool { return c.role == app && !c.succeeded() }) {
		return v1.PodFailed
	}
	return v1.PodSucceeded
}

// runsOnlyOnce reports whether the pod has had its one sandbox.
func (p *Pod) runsOnlyOnce() bool {
	return p.spec.RestartPolicy == v1.RestartPolicyNever &&
		p.some(func(c *container) bool { return c.Run != nil }) &&
		!p.some(func(c *container) bool { return c.role == app && !c.Retired && p.policy(c) != v1.RestartPolicyNever })
}
