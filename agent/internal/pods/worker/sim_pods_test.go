package worker_test

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/agent/internal/desired/defaults"
)

func (r random) randomPod() (written, defaulted *v1.Pod) {
	spec := v1.PodSpec{
		RestartPolicy:                 pick(r, v1.RestartPolicyAlways, v1.RestartPolicyAlways, v1.RestartPolicyOnFailure, v1.RestartPolicyNever),
		TerminationGracePeriodSeconds: new(pick[int64](r, 0, 1, 3, 10, 30)),
	}
	if r.chance(0.1) {
		spec.ActiveDeadlineSeconds = new(1 + r.Int64N(60))
	}
	for i := range r.IntN(4) {
		if r.chance(0.6) {
			c := r.server(fmt.Sprint("sidecar", i))
			c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
			if r.chance(0.05) {
				c.RestartPolicyRules = r.rules(v1.ContainerRestartRuleActionRestartAllContainers)
			}
			spec.InitContainers = append(spec.InitContainers, c)
		} else {
			name := fmt.Sprint("init", i)
			spec.InitContainers = append(spec.InitContainers, r.withPolicy(v1.Container{Name: name, Image: name}))
		}
	}
	for i := range pick(r, 1, 1, 2, 2, 3) {
		spec.Containers = append(spec.Containers, r.withPolicy(r.server(fmt.Sprint("app", i))))
	}
	written = &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "pod"}, Spec: spec}
	return written, defaults.Pod(written)
}

func (r random) server(name string) v1.Container {
	c := v1.Container{Name: name, Image: name, StartupProbe: r.probe(), LivenessProbe: r.probe(), ReadinessProbe: r.probe()}
	c.Lifecycle = &v1.Lifecycle{PostStart: r.hook(), PreStop: r.hook()}
	if c.ReadinessProbe != nil {
		c.ReadinessProbe.SuccessThreshold = 1 + r.Int32N(2)
	}
	for _, probe := range []*v1.Probe{c.StartupProbe, c.LivenessProbe} {
		if probe != nil && r.chance(0.3) {
			probe.TerminationGracePeriodSeconds = new(pick[int64](r, 1, 5, 40))
		}
	}
	return c
}

func (r random) withPolicy(c v1.Container) v1.Container {
	if !r.chance(0.2) {
		return c
	}
	c.RestartPolicy = new(pick(r, v1.ContainerRestartPolicyNever, v1.ContainerRestartPolicyOnFailure))
	if r.chance(0.6) {
		c.RestartPolicyRules = r.rules(pick(r, v1.ContainerRestartRuleActionRestart, v1.ContainerRestartRuleActionRestartAllContainers))
	}
	return c
}

// rules never match 0, since a pod that restarts on success cannot settle.
func (r random) rules(action v1.ContainerRestartRuleAction) []v1.ContainerRestartRule {
	return []v1.ContainerRestartRule{{Action: action, ExitCodes: pick(r,
		&v1.ContainerRestartRuleOnExitCodes{Operator: v1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{42, 137}},
		&v1.ContainerRestartRuleOnExitCodes{Operator: v1.ContainerRestartRuleOnExitCodesOpNotIn, Values: []int32{0, 1}},
	)}}
}

func (r random) probe() *v1.Probe {
	if !r.chance(0.3) {
		return nil
	}
	return &v1.Probe{
		ProbeHandler:        v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"check"}}},
		InitialDelaySeconds: pick[int32](r, 0, 0, 2, 7),
		PeriodSeconds:       pick[int32](r, 2, 5, 10),
		FailureThreshold:    1 + r.Int32N(3),
	}
}

func (r random) hook() *v1.LifecycleHandler {
	return pick(r, nil, nil, nil, nil,
		&v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{"hook"}}},
		&v1.LifecycleHandler{HTTPGet: &v1.HTTPGetAction{Port: intstr.FromInt32(80)}},
		&v1.LifecycleHandler{Sleep: &v1.SleepAction{Seconds: r.Int64N(5)}},
	)
}
