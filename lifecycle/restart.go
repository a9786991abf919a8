package lifecycle

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// causeInterrupted is the cause of a pod that may run only once and was stopped early.
var causeInterrupted = cause{"Terminated", "Pod was stopped by a drain, a reboot or the loss of its sandbox, and its restartPolicy is Never"}

// decideRestart decides what follows from c's exit. A run that was interrupted
// by the pod's stop or a reboot has not done its work, whatever its code.
func (p *Pod) decideRestart(now Instant, c *container, interrupted bool) {
	p.syncIfNeverRestarts(c)
	if c.role == ephemeral || p.restartingAll() {
		return
	}
	action := p.restartAction(c)
	switch {
	case interrupted && p.restartPolicy(c) != v1.RestartPolicyNever:
	case !interrupted && c.Run.Stop != nil && c.Run.Stop.Cause == byUpdate:
		c.NextDelay = 0
	case interrupted || action == "" && (c.role == app || !c.succeeded()):
		p.markNoRestart(now, c, interrupted)
	case action == v1.ContainerRestartRuleActionRestartAllContainers && p.s.Stop == nil:
		for _, other := range p.s.Containers {
			other.NoRestart = false
		}
		p.scheduleRestart(now, c, cause{})
		p.stopPod(now, restartAll, 0, fmt.Sprintf("the exit of container %s restarts all containers", c.Name))
	case action != "":
		p.scheduleRestart(now, c, c.Run.waitingCause())
	}
}

// restartAction returns what c's last exit calls for, or "" for nothing.
func (p *Pod) restartAction(c *container) v1.ContainerRestartRuleAction {
	for _, rule := range c.spec.RestartPolicyRules {
		listed := slices.Contains(rule.ExitCodes.Values, c.Run.Exit.ExitCode)
		if listed == (rule.ExitCodes.Operator == v1.ContainerRestartRuleOnExitCodesOpIn) &&
			(c.role != regularInit || !c.succeeded() || rule.Action != v1.ContainerRestartRuleActionRestart) {
			return rule.Action
		}
	}
	stop := c.Run.Stop
	failed := !c.succeeded() || stop != nil && (stop.Cause == byLiveness || stop.Cause == byStartup)
	policy := p.restartPolicy(c)
	if policy != v1.RestartPolicyNever && failed || policy == v1.RestartPolicyAlways && c.role != regularInit {
		return v1.ContainerRestartRuleActionRestart
	}
	return ""
}

func (p *Pod) restartPolicy(c *container) v1.RestartPolicy {
	if c.role == ephemeral {
		return v1.RestartPolicyNever
	} else if c.spec.RestartPolicy != nil {
		return v1.RestartPolicy(*c.spec.RestartPolicy)
	}
	return p.spec.RestartPolicy
}

// syncIfNeverRestarts asks for the end of a start or a run to be synced to disk
// under restartPolicy Never. After a power cut it would otherwise look
// interrupted, which fails such a container for good.
func (p *Pod) syncIfNeverRestarts(c *container) {
	if p.restartPolicy(c) == v1.RestartPolicyNever {
		p.s.Milestones++
	}
}

// waitingCause returns the waiting reason of a run that ended before it was properly up.
func (r *run) waitingCause() cause {
	switch {
	case r.Exit.Reason == reasonStartError:
		return cause{"RunContainerError", r.Exit.Message}
	case r.Stop != nil && r.Stop.Cause == byPostStart:
		return cause{"PostStartHookError", r.Stop.Detail}
	default:
		return cause{}
	}
}

// markNoRestart notes that c will not run again, and ends the pod if it cannot go on without c.
func (p *Pod) markNoRestart(now Instant, c *container, interrupted bool) {
	c.NoRestart = true
	p.s.Milestones++
	var why cause
	if _, deleted := p.DeletedAt(); interrupted && !deleted {
		why = p.interruption()
	}
	switch {
	case c.role == regularInit:
		p.endPod(now, outcome{Phase: v1.PodFailed, cause: why}, fmt.Sprintf("init container %s failed", c.Name))
	case p.anyContainer(func(c *container) bool { return c.role == app && !c.NoRestart }):
	case why != cause{}:
		p.endPod(now, outcome{Phase: v1.PodFailed, cause: why, AfterStop: true}, "")
	default:
		p.endPod(now, outcome{Phase: p.phaseByExitCodes(), AfterStop: true}, "its work has ended")
	}
}

func (p *Pod) phaseByExitCodes() v1.PodPhase {
	if p.anyContainer(func(c *container) bool { return c.role == app && !c.succeeded() }) {
		return v1.PodFailed
	}
	return v1.PodSucceeded
}

// runsOnlyOnce reports whether the pod has had its one sandbox.
func (p *Pod) runsOnlyOnce() bool {
	return p.spec.RestartPolicy == v1.RestartPolicyNever &&
		p.anyContainer(func(c *container) bool { return c.Run != nil && c.role != ephemeral }) &&
		!p.anyContainer(func(c *container) bool {
			return c.role == app && !c.NoRestart && p.restartPolicy(c) != v1.RestartPolicyNever
		})
}
