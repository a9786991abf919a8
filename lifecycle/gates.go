package lifecycle

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// GatesChanged sets and removes the conditions that readiness gates name.
type GatesChanged struct {
	Set    []v1.PodCondition
	Remove []v1.PodConditionType
}

func (f GatesChanged) apply(p *Pod, now Instant) {
	p.s.Gates = slices.DeleteFunc(p.s.Gates, func(c v1.PodCondition) bool { return slices.Contains(f.Remove, c.Type) })
	for _, next := range f.Set {
		last := p.gate(next.Type)
		if next.LastTransitionTime.IsZero() || last != nil && last.Status != next.Status && last.LastTransitionTime.Equal(&next.LastTransitionTime) {
			next.LastTransitionTime = stamp(now.Wall)
		}
		if last != nil {
			*last = next
		} else {
			p.s.Gates = append(p.s.Gates, next)
		}
	}
	p.s.Milestones++
}

func (p *Pod) gate(kind v1.PodConditionType) *v1.PodCondition {
	if i := slices.IndexFunc(p.s.Gates, func(c v1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return &p.s.Gates[i]
	}
	return nil
}

func (p *Pod) podReady(containers condition) condition {
	var closed []string
	for _, gate := range p.spec.ReadinessGates {
		if c := p.gate(gate.ConditionType); c == nil {
			closed = append(closed, fmt.Sprintf("corresponding condition of pod readiness gate %q does not exist.", gate.ConditionType))
		} else if c.Status != v1.ConditionTrue {
			closed = append(closed, fmt.Sprintf("the status of pod readiness gate %q is not \"True\", but %v", gate.ConditionType, c.Status))
		}
	}
	if !containers.holds || len(closed) == 0 {
		return condition{kind: v1.PodReady, holds: containers.holds, cause: containers.cause}
	}
	return condition{kind: v1.PodReady, cause: cause{"ReadinessGatesNotReady", strings.Join(closed, ", ")}}
}
