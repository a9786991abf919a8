package lifecycle

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// GatesChanged sets and removes the pod conditions that spec.readinessGates name.
type GatesChanged struct {
	Set    []v1.PodCondition
	Remove []v1.PodConditionType
}

func (f GatesChanged) apply(p *Pod, now Instant) {
	p.s.GateConditions = slices.DeleteFunc(p.s.GateConditions, func(c v1.PodCondition) bool { return slices.Contains(f.Remove, c.Type) })
	for _, next := range f.Set {
		last := p.gateCondition(next.Type)
		if next.LastTransitionTime.IsZero() || last != nil && last.Status != next.Status && last.LastTransitionTime.Equal(&next.LastTransitionTime) {
			next.LastTransitionTime = apiTime(now.Wall)
		}
		if last != nil {
			*last = next
		} else {
			p.s.GateConditions = append(p.s.GateConditions, next)
		}
	}
	p.s.Milestones++
}

func (p *Pod) gateCondition(kind v1.PodConditionType) *v1.PodCondition {
	if i := slices.IndexFunc(p.s.GateConditions, func(c v1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return &p.s.GateConditions[i]
	}
	return nil
}

func (p *Pod) podReady(containers condition) condition {
	var unmet []string
	for _, gate := range p.spec.ReadinessGates {
		if c := p.gateCondition(gate.ConditionType); c == nil {
			unmet = append(unmet, fmt.Sprintf("corresponding condition of pod readiness gate %q does not exist.", gate.ConditionType))
		} else if c.Status != v1.ConditionTrue {
			unmet = append(unmet, fmt.Sprintf("the status of pod readiness gate %q is not \"True\", but %v", gate.ConditionType, c.Status))
		}
	}
	if !containers.isTrue || len(unmet) == 0 {
		return condition{kind: v1.PodReady, isTrue: containers.isTrue, cause: containers.cause}
	}
	return condition{kind: v1.PodReady, cause: cause{"ReadinessGatesNotReady", strings.Join(unmet, ", ")}}
}
