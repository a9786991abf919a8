package worker_test

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/agent/internal/desired/defaults"
)

func (d dice) randomPod() (written, defaulted *v1.Pod) {
	spec := v1.PodSpec{
		RestartPolicy:                 pick(d, v1.RestartPolicyAlways, v1.RestartPolicyAlways, v1.RestartPolicyOnFailure, v1.RestartPolicyNever),
		TerminationGracePeriodSeconds: new(pick[int64](d, 0, 1, 3, 10, 30)),
	}
	if d.chance(0.1) {
		spec.ActiveDeadlineSeconds = new(1 + d.Int64N(60))
	}
	for i := range d.IntN(4) {
		if d.chance(0.6) {
			c := d.server(fmt.Sprint("sidecar", i))
			c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
			if d.chance(0.05) {
				c.RestartPolicyRules = d.rules(v1.ContainerRestartRuleActionRestartAllContainers)
			}
			spec.InitContainers = append(spec.InitContainers, c)
		} else {
			name := fmt.Sprint("init", i)
			spec.InitContainers = append(spec.InitContainers, d.withPolicy(v1.Container{Name: name, Image: name}))
		}
	}
	for i := range pick(d, 1, 1, 2, 2, 3) {
		spec.Containers = append(spec.Containers, d.withPolicy(d.server(fmt.Sprint("app", i))))
	}
	written = &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "pod"}, Spec: spec}
	return written, defaults.Pod(written)
}

func (d dice) server(name string) v1.Container {
	c := v1.Container{Name: name, Image: name, StartupProbe: d.probe(), LivenessProbe: d.probe(), ReadinessProbe: d.probe()}
	c.Lifecycle = &v1.Lifecycle{PostStart: d.hook(), PreStop: d.hook()}
	if c.ReadinessProbe != nil {
		c.ReadinessProbe.SuccessThreshold = 1 + d.Int32N(2)
	}
	for _, probe := range []*v1.Probe{c.StartupProbe, c.LivenessProbe} {
		if probe != nil && d.chance(0.3) {
			probe.TerminationGracePeriodSeconds = new(pick[int64](d, 1, 5, 40))
		}
	}
	return c
}

func (d dice) withPolicy(c v1.Container) v1.Container {
	if !d.chance(0.2) {
		return c
	}
	c.RestartPolicy = new(pick(d, v1.ContainerRestartPolicyNever, v1.ContainerRestartPolicyOnFailure))
	if d.chance(0.6) {
		c.RestartPolicyRules = d.rules(pick(d, v1.ContainerRestartRuleActionRestart, v1.ContainerRestartRuleActionRestartAllContainers))
	}
	return c
}

// rules never match 0, since a pod that restarts on success cannot settle.
func (d dice) rules(action v1.ContainerRestartRuleAction) []v1.ContainerRestartRule {
	return []v1.ContainerRestartRule{{Action: action, ExitCodes: pick(d,
		&v1.ContainerRestartRuleOnExitCodes{Operator: v1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{42, 137}},
		&v1.ContainerRestartRuleOnExitCodes{Operator: v1.ContainerRestartRuleOnExitCodesOpNotIn, Values: []int32{0, 1}},
	)}}
}

func (d dice) probe() *v1.Probe {
	if !d.chance(0.3) {
		return nil
	}
	return &v1.Probe{
		ProbeHandler:        v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"check"}}},
		InitialDelaySeconds: pick[int32](d, 0, 0, 2, 7),
		PeriodSeconds:       pick[int32](d, 2, 5, 10),
		FailureThreshold:    1 + d.Int32N(3),
	}
}

func (d dice) hook() *v1.LifecycleHandler {
	return pick(d, nil, nil, nil, nil,
		&v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{"hook"}}},
		&v1.LifecycleHandler{HTTPGet: &v1.HTTPGetAction{Port: intstr.FromInt32(80)}},
		&v1.LifecycleHandler{Sleep: &v1.SleepAction{Seconds: d.Int64N(5)}},
	)
}
