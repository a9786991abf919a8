package lifecycle

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// A resize has two steps. Allocate waits for room on the node, and until then
// the pod keeps the resources that it had. Resize then changes the cgroups.

// ResizeHeld says why a resize has no room. It is no result: [Allocate] goes on waiting.
type ResizeHeld struct {
	Reason  string // v1.PodReasonDeferred or v1.PodReasonInfeasible
	Message string
}

func sameResources(a, b v1.ResourceRequirements) bool {
	return sameAmount(a, b, v1.ResourceCPU) && sameAmount(a, b, v1.ResourceMemory)
}

func sameAmount(a, b v1.ResourceRequirements, name v1.ResourceName) bool {
	return a.Requests[name].Equal(b.Requests[name]) && a.Limits[name].Equal(b.Limits[name])
}

// resourcesChanged is called before the pod takes on wanted as its spec.
func (p *Pod) resourcesChanged(wanted *v1.PodSpec) {
	next, last := podspec.Containers(wanted), podspec.Containers(&p.cfg.Pod.Spec)
	if slices.EqualFunc(next, last, func(a, b *v1.Container) bool { return sameResources(a.Resources, b.Resources) }) {
		return
	}
	p.s.Resize.Requests++
	p.s.Resize.Held = nil
	for i, spec := range next {
		c := p.s.Containers[i]
		if c.Allocated = nil; !sameResources(spec.Resources, c.spec.Resources) {
			c.Allocated = c.spec.Resources.DeepCopy()
		}
	}
}

// awaitsAllocation reports whether the pod is to have other resources than those of [Pod.Spec].
func (p *Pod) awaitsAllocation() bool {
	return p.anyContainer(func(c *container) bool { return c.Allocated != nil })
}

func (f ResizeHeld) apply(p *Pod, now Instant) {
	if !p.awaitsAllocation() {
		return
	}
	if last := p.s.Resize.Held; last == nil || last.Reason != f.Reason {
		p.warn(now.Wall, "", "Resize"+f.Reason, "Pod resize is waiting: "+f.Message)
	}
	p.s.Resize.Held = new(cause(f))
}

func (p *Pod) allocated(now Instant, op Op) {
	if op.Edit != p.s.Resize.Requests || !p.awaitsAllocation() {
		return
	}
	for _, c := range p.s.Containers {
		if c.Allocated != nil { // it may have crashed for want of memory
			c.Backoff, c.NextDelay = nil, 0
		}
		c.Allocated = nil
	}
	p.bindSpec()
	p.s.Resize = resize{Requests: op.Edit, InProgress: op.Edit}
	p.s.Milestones++
	p.normal(now.Wall, "", "ResizeStarted", "Pod resize started")
}

func (c *container) resizeNeedsRestart() bool {
	return c.running() && c.Run.Settings != nil && slices.ContainsFunc(c.spec.ResizePolicy, func(policy v1.ContainerResizePolicy) bool {
		return policy.RestartPolicy == v1.RestartContainer && !sameAmount(c.Run.Settings.Resources, c.spec.Resources, policy.ResourceName)
	})
}

func (p *Pod) resizing() bool { return p.s.Resize.InProgress != 0 && p.s.Stage == running }

// resizeOp waits for the exit of the runs that cannot be resized: the pod's cgroup may shrink below what they use.
// It also waits for their release, since cgroup v1 refuses a CPU limit below that of a dead container.
func (p *Pod) resizeOp(b *planner) (op Op, due bool) {
	released := len(p.s.DeadContainers) == 0 || p.s.Backoff != nil
	return Op{Kind: Resize, Edit: p.s.Resize.InProgress},
		p.resizing() && released && !p.anyContainer((*container).resizeNeedsRestart) && b.due(p.s.Resize.Backoff.end())
}

// awaitsResize reports whether c's next run may need more than the pod's cgroup allows so far.
func (p *Pod) awaitsResize(c *container) bool {
	return p.resizing() && p.s.Resize.Backoff == nil && c.role != ephemeral &&
		(c.Run == nil || c.Run.Settings == nil || !sameResources(c.Run.Settings.Resources, c.spec.Resources))
}

func (p *Pod) resized(now Instant, op Op) {
	for _, c := range p.s.Containers {
		if c.running() && c.Run.Settings != nil && c.Next != nil {
			c.Run.Settings.Resources = c.Next.Resources
		}
		c.Next = nil
	}
	if op.Edit == p.s.Resize.InProgress { // else more was allocated meanwhile
		p.s.Resize.InProgress, p.s.Resize.Backoff = 0, nil
		p.normal(now.Wall, "", "ResizeCompleted", "Pod resize completed")
	}
}

func (p *Pod) resizeFailed(now Instant, f Failed) {
	p.warn(now.Wall, "", "ResizeError", "Pod resize failed: "+f.Message)
	if f.Op.Edit == p.s.Resize.InProgress {
		p.s.Resize.Backoff = p.s.Resize.Backoff.next(now.Mono, cause{v1.PodReasonError, f.Message})
	}
}

// resizeConditions are absent rather than false.
func (p *Pod) resizeConditions() (all []condition) {
	r := p.s.Resize
	if r.Held != nil && p.s.Outcome == nil {
		all = append(all, condition{kind: v1.PodResizePending, isTrue: true, cause: *r.Held})
	}
	if r.InProgress != 0 && p.s.Outcome == nil {
		progress := condition{kind: v1.PodResizeInProgress, isTrue: true}
		if r.Backoff != nil {
			progress.cause = r.Backoff.cause
		}
		all = append(all, progress)
	}
	return all
}
