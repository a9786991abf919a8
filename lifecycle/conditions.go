package lifecycle

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
)

const reasonCompleted = "PodCompleted"

type condition struct {
	kind   v1.PodConditionType
	isTrue bool
	cause
}

// recordTransitions dates each condition whose truth has changed.
func (p *Pod) recordTransitions(now Instant) {
	current := p.currentConditions()
	p.s.Transitions = slices.DeleteFunc(p.s.Transitions, func(t transition) bool {
		return (t.Type == v1.PodResizePending || t.Type == v1.PodResizeInProgress) && !slices.ContainsFunc(current, func(c condition) bool { return c.kind == t.Type })
	})
	for _, c := range current {
		change := transition{Type: c.kind, True: c.isTrue, At: now.Wall}
		if last := p.transition(c.kind); last == nil {
			p.s.Transitions = append(p.s.Transitions, change)
		} else if last.True != c.isTrue {
			*last = change
		}
	}
}

func (p *Pod) transition(kind v1.PodConditionType) *transition {
	if i := slices.IndexFunc(p.s.Transitions, func(t transition) bool { return t.Type == kind }); i >= 0 {
		return &p.s.Transitions[i]
	}
	return nil
}

func (p *Pod) conditions() []v1.PodCondition {
	current := p.currentConditions()
	all := make([]v1.PodCondition, 0, len(current)) // several versions of each pod's are kept
	for _, c := range current {
		out := v1.PodCondition{Type: c.kind, Status: v1.ConditionFalse, Reason: c.Reason, Message: c.Message}
		if c.isTrue {
			out.Status = v1.ConditionTrue
		}
		if last := p.transition(c.kind); last != nil {
			out.LastTransitionTime = apiTime(last.At)
		}
		all = append(all, out)
	}
	if p.cfg.FromAPIServer { // the gates' conditions belong to their writers
		return all
	}
	return append(all, p.s.GateConditions...)
}

func (p *Pod) currentConditions() []condition {
	containersReady := p.containersReady()
	all := []condition{
		{kind: v1.PodReadyToStartContainers, isTrue: p.s.Sandbox != nil},
		p.initialized(),
		p.podReady(containersReady),
		containersReady,
		p.scheduled(),
	}
	if target, has := p.disruptionTarget(); has {
		all = append(all, target)
	}
	if p.anyContainer((*container).canRestartAll) {
		restarting := condition{kind: v1.AllContainersRestarting, isTrue: p.restartingAll(), cause: p.finalCause()}
		if restarting.isTrue {
			restarting.Reason = "RestartAllContainersStarted"
		}
		all = append(all, restarting)
	}
	return append(all, p.resizeConditions()...)
}

func (p *Pod) scheduled() condition {
	if held := p.s.AdmissionWait; held != nil {
		switch held.Reason {
		case ReasonUnschedulable, v1.PodReasonSchedulingGated:
			return condition{kind: v1.PodScheduled, cause: *held}
		case ReasonHostPortTaken:
			return condition{kind: v1.PodScheduled, cause: cause{ReasonUnschedulable, held.Message}}
		}
	}
	return condition{kind: v1.PodScheduled, isTrue: true}
}

func (c *container) canRestartAll() bool {
	return slices.ContainsFunc(c.spec.RestartPolicyRules, func(rule v1.ContainerRestartRule) bool {
		return rule.Action == v1.ContainerRestartRuleActionRestartAllContainers
	})
}

func (p *Pod) finalCause() cause {
	switch {
	case !p.ended():
		return cause{}
	case p.s.Outcome.Phase == v1.PodSucceeded:
		return cause{Reason: reasonCompleted}
	default:
		return cause{Reason: "PodFailed"}
	}
}

func (p *Pod) initialized() condition {
	c := condition{kind: v1.PodInitialized, isTrue: p.s.Initialized}
	if !c.isTrue {
		incomplete := p.containerNames(func(c *container) bool { return c.isInit() && !p.initPassed(c) })
		c.cause = cause{"ContainersNotInitialized", fmt.Sprintf("containers with incomplete status: %v", incomplete)}
	} else if final := p.finalCause(); final.Reason == reasonCompleted {
		c.cause = final
	}
	return c
}

func (p *Pod) containersReady() condition {
	c := condition{kind: v1.ContainersReady, cause: p.finalCause()}
	if p.ended() {
		return c
	}
	unready := p.containerNames(func(c *container) bool { return c.serves() && !c.ready() })
	if c.isTrue = len(unready) == 0; !c.isTrue {
		c.cause = cause{"ContainersNotReady", fmt.Sprintf("containers with unready status: %v", unready)}
	}
	return c
}

func (p *Pod) containerNames(test func(*container) bool) []string {
	var names []string
	for _, c := range p.s.Containers {
		if test(c) {
			names = append(names, c.Name)
		}
	}
	return names
}
