package worker_test

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"podherd/agent/internal/pods/worker"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

const (
	gate         v1.PodConditionType = "example.com/gate"
	replaceDelay                     = time.Second
)

var ephemeralNames = []string{"debug0", "debug1"}

// settings are what an update can change of a container.
type settings struct {
	image string
	cpu   int64
}

func settingsOf(c *v1.Container) settings {
	return settings{c.Image, c.Resources.Requests.Cpu().MilliValue()}
}

// useAPIServer makes the scenario's pod one that changes in place.
func (sc *scenario) useAPIServer() {
	sc.fromAPIServer, sc.request.Written = true, sc.pod
	if sc.chance(0.3) {
		sc.pod.Spec.ReadinessGates = []v1.PodReadinessGate{{ConditionType: gate}}
	}
	for _, c := range podspec.Containers(&sc.pod.Spec) {
		if sc.chance(0.4) {
			c.ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceCPU, RestartPolicy: v1.RestartContainer}}
		}
	}
}

// update makes one of the changes that an API server allows.
func (sc *scenario) update() {
	pod, remove := sc.request.Written.DeepCopy(), sc.request.Remove
	spec := &pod.Spec
	c := pick(sc.random, podspec.Containers(spec)...)
	switch kind := sc.IntN(12); {
	case kind < 4:
		c.Image = fmt.Sprint(c.Name, ":", sc.IntN(3))
		sc.log("update: image %s", c.Image)
	case kind < 7 && !sc.model.containerNamed(c.Name).plainInit:
		c.Resources.Requests = v1.ResourceList{v1.ResourceCPU: *resource.NewQuantity(1+sc.Int64N(3), resource.DecimalSI)}
		sc.log("update: %s asks for %v CPUs", c.Name, c.Resources.Requests.Cpu())
	case kind < 9 && len(spec.EphemeralContainers) < len(ephemeralNames):
		name := ephemeralNames[len(spec.EphemeralContainers)]
		spec.EphemeralContainers = slices.Insert(spec.EphemeralContainers, 0, v1.EphemeralContainer{EphemeralContainerCommon: v1.EphemeralContainerCommon{Name: name, Image: name}})
		sc.log("update: ephemeral container %s", name)
	case kind == 9:
		spec.ActiveDeadlineSeconds = lowered(spec.ActiveDeadlineSeconds, 1+sc.Int64N(90))
		sc.log("update: activeDeadlineSeconds %d", *spec.ActiveDeadlineSeconds)
	case kind == 10:
		pod.DeletionGracePeriodSeconds, remove = lowered(pod.DeletionGracePeriodSeconds, pick[int64](sc.random, 0, 2, 20, 60)), "it was deleted"
		sc.log("update: deleted with %d seconds", *pod.DeletionGracePeriodSeconds)
	default:
		pod.Status.Conditions = []v1.PodCondition{{Type: gate, Status: pick(sc.random, v1.ConditionTrue, v1.ConditionFalse)}}
		sc.log("update: the gate is %s", pod.Status.Conditions[0].Status)
	}
	sc.want(func(w *worker.Request) { w.Written, w.Remove = pod, remove })
}

// endForGood is a shutdown or a preemption. The model does not know when a stop with no container left has ended, so that is passed over.
func (sc *scenario) endForGood() {
	a, m := sc.agent, sc.model
	if a == nil || !m.admitted || m.stop != nil && !m.some(m.active) {
		return
	}
	limit, shutdown := pick(sc.random, 0, 5*time.Second, time.Minute), sc.chance(0.7)
	var fact lifecycle.Fact = lifecycle.Rejected{Reason: lifecycle.ReasonPreempting}
	if shutdown {
		fact = lifecycle.ShutDown{MaxGrace: limit}
	}
	sc.log("%#v", fact)
	go func() { _, _ = a.Submit(context.Background(), fact) }() // fails if the agent crashes
	sc.react(func() {
		if shutdown {
			m.stopPod(max(min(m.grace, limit), time.Second))
		}
		if !m.ended {
			m.end()
		}
	})
}

func lowered(before *int64, to int64) *int64 {
	if before != nil {
		to = min(to, *before)
	}
	return &to
}

// begin takes the version from which the agent makes the pod.
func (m *model) begin(pod *v1.Pod) {
	m.updated(pod)
	m.allocated()
}

// updated follows the agent's learning of another version of the pod.
func (m *model) updated(pod *v1.Pod) {
	m.known = pod
	m.each(func(c *container) {
		if spec := podspec.Container(&pod.Spec, c.spec.Name); spec != nil && spec.Image != c.has.image {
			c.has.image, c.next.image, c.nextDelay, c.notBefore = spec.Image, "", 0, 0
			c.restartBy = min(c.restartBy, m.sc.now())
		}
	})
	if limit := pod.Spec.ActiveDeadlineSeconds; limit != nil && m.admitted && !m.ended && !m.deleted {
		m.expiry = m.admittedAt + seconds(*limit)
	}
	m.advance()
}

func (m *model) allocated() {
	m.each(func(c *container) {
		if spec := podspec.Container(&m.known.Spec, c.spec.Name); spec != nil && settingsOf(spec).cpu != c.has.cpu {
			c.has.cpu, c.nextDelay, c.notBefore = settingsOf(spec).cpu, 0, 0
		}
	})
}

// replaceIfOutdated stops a run a moment after its image, or a resource that needs a restart, has changed.
func (m *model) replaceIfOutdated(c *container) {
	r, now := c.run, m.sc.now()
	switch outdated := r.has.image != c.has.image || r.has.cpu != c.has.cpu && len(c.spec.ResizePolicy) > 0; {
	case !outdated || c.plainInit || r.stop != nil || m.stop != nil:
		r.replaceAt = 0
	case r.replaceAt == 0:
		r.replaceAt = now + replaceDelay
	case now >= r.replaceAt:
		m.stopRun(c, runStop{byUpdate: true, deadline: now + m.grace})
	}
}

// checkSettings makes sure that no operation uses an old image, or resources that have not been allocated.
func (m *model) checkSettings(op lifecycle.Op, pod *v1.Pod) {
	m.each(func(c *container) {
		if spec := podspec.Container(&pod.Spec, c.spec.Name); spec != nil && settingsOf(spec) != c.has {
			m.sc.fail("update", "%v gives %s %v, not %v", opName(op), c.spec.Name, settingsOf(spec), c.has)
		}
	})
}

// checkStatus checks what an API server's clients rely on.
func (m *model) checkStatus(pod *v1.Pod) {
	is := func(conditions []v1.PodCondition, kind v1.PodConditionType) bool {
		return slices.ContainsFunc(conditions, func(c v1.PodCondition) bool { return c.Type == kind && c.Status == v1.ConditionTrue })
	}
	open := len(pod.Spec.ReadinessGates) == 0 || is(m.known.Status.Conditions, gate)
	if ready := is(pod.Status.Conditions, v1.PodReady); ready != (open && is(pod.Status.Conditions, v1.ContainersReady)) {
		m.sc.fail("update", "the pod shows ready: %t, with its gate open: %t", ready, open)
	}
	if phase := pod.Status.Phase; (phase == v1.PodSucceeded || phase == v1.PodFailed) && m.some(m.active) {
		m.sc.fail("final phase", "the pod shows %s while a container runs", phase)
	}
}

// upToDate reports whether all that runs is as the last update asks.
func (sc *scenario) upToDate(pod *v1.Pod) bool {
	wanted := &sc.request.Written.Spec
	for id, p := range sc.processes {
		if p.has != settingsOf(podspec.Container(wanted, id.container)) {
			return false
		}
	}
	return !slices.ContainsFunc(wanted.EphemeralContainers, func(e v1.EphemeralContainer) bool { return !sc.model.containerNamed(e.Name).ran }) &&
		!slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodResizeInProgress })
}
