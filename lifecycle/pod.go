package lifecycle

import (
	"encoding/json"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// Config is what a [Pod] decides about.
type Config struct {
	// Pod is valid, has its defaults and a UID, and is not changed afterwards.
	Pod *v1.Pod
	// MaxBackoff caps the delay between restarts. Zero means five minutes.
	MaxBackoff time.Duration
	// FromAPIServer says that the pod changes in place ([Updated]) and runs its ephemeral
	// containers, and that its status is all that an API server expects, and nothing that it refuses.
	FromAPIServer bool
}

// Pod is the state of one incarnation of a pod. It is not safe for concurrent use.
type Pod struct {
	cfg      Config
	spec     *v1.PodSpec
	s        state
	events   []Event // of the Apply in progress
	recorder recorder

	revision int
}

// New returns a pod that waits for admission.
func New(cfg Config, now Instant) *Pod {
	s := state{Stage: waiting}
	for _, spec := range podspec.Containers(&cfg.Pod.Spec) {
		s.Containers = append(s.Containers, &container{Name: spec.Name})
	}
	p := newPod(cfg, s)
	p.advance(now)
	return p
}

// Restore returns the pod whose [Pod.Save] gave data, in this release or an earlier one.
func Restore(cfg Config, data []byte) (*Pod, error) {
	var s state
	if err := json.Unmarshal(data, &s); err != nil {
		return nil, fmt.Errorf("decode pod state: %w", err)
	}
	if err := s.validate(cfg); err != nil {
		return nil, fmt.Errorf("check pod state: %w", err)
	}
	return newPod(cfg, s), nil
}

func newPod(cfg Config, s state) *Pod {
	if cfg.MaxBackoff == 0 {
		cfg.MaxBackoff = maxBackoff
	}
	p := &Pod{cfg: cfg, s: s}
	p.bindSpec()
	return p
}

// bindSpec works out [Pod.Spec], and gives each container its part of it.
func (p *Pod) bindSpec() {
	if p.spec = &p.cfg.Pod.Spec; p.awaitsAllocation() {
		p.spec = p.spec.DeepCopy()
	}
	for i, spec := range podspec.Containers(p.spec) {
		c := p.s.Containers[i]
		if c.Allocated != nil {
			spec.Resources = *c.Allocated
		}
		c.index, c.spec, c.role = i, spec, app
		if i < len(p.spec.InitContainers) {
			c.role = regularInit
			if podspec.IsSidecar(spec) {
				c.role = sidecar
			}
		}
	}
	if !p.cfg.FromAPIServer {
		return
	}
	for _, spec := range podspec.Ephemerals(p.spec) { // an update may change their order
		if p.containerNamed(spec.Name) == nil {
			p.s.Containers = append(p.s.Containers, &container{Name: spec.Name})
		}
		c := p.containerNamed(spec.Name)
		c.spec, c.role = spec, ephemeral
	}
}

// Spec returns the spec that operations must use: that of the [Config], but with the old
// resources while a resize waits for room. The caller may keep it, but not change it.
func (p *Pod) Spec() *v1.PodSpec { return p.spec }

// Save returns the state as JSON. It does not hold the [Config].
func (p *Pod) Save() ([]byte, error) {
	return json.Marshal(&p.s)
}

// Apply records a fact and returns the events that follow from it.
func (p *Pod) Apply(now Instant, fact Fact) []Event {
	p.events = nil
	if !p.changesOnlyProbeTimes(now.Mono, fact) {
		p.revision++
	}
	p.takeSnapshot()
	fact.apply(p, now)
	p.advance(now)
	p.recordMoments(now, fact)
	return p.events
}

// Milestones counts the changes that must survive a power cut, such as a
// container's start or the pod's end. When it rises, fsync the saved state before acting.
func (p *Pod) Milestones() int { return p.s.Milestones }

// HasSandbox reports whether containers may be running in the pod's sandbox.
func (p *Pod) HasSandbox() bool { return p.s.Sandbox != nil }

// Idle reports whether the pod has no sandbox and no containers, only data on disk.
func (p *Pod) Idle() bool {
	return p.s.Stage == waiting || p.s.Stage == finished || p.s.Stage == gone ||
		p.s.Stage == removing && p.s.Backoff != nil // data that cannot be deleted must not hold up a drain
}

// Leaving reports whether the pod is terminating, so that nothing may be routed to it.
func (p *Pod) Leaving() bool {
	return p.s.Stage == withdrawing || p.s.Stage == stopping || p.s.Stage == cleaningUp
}

// Gone reports whether the pod was removed and nothing is left to do.
func (p *Pod) Gone() bool { return p.s.Stage == gone }

// Stuck reports whether a stop waits only for processes that survived SIGKILL.
func (p *Pod) Stuck() bool {
	return p.s.Stage == stopping && p.anyContainer((*container).running) &&
		!p.anyContainer(func(c *container) bool { return p.runningOrStarting(c) && !c.survivedKill() })
}

// InGracePeriod reports whether a container that is to stop still runs, and has not come to SIGKILL.
func (p *Pod) InGracePeriod() bool {
	return p.anyContainer(func(c *container) bool {
		if !c.running() {
			return false
		} else if stop := c.Run.Stop; stop != nil {
			return stop.Kill == nil && stop.KillBackoff == nil
		}
		return p.Leaving()
	})
}

// DeletedAt returns when the pod's removal was asked for, if it was.
func (p *Pod) DeletedAt() (at time.Time, deleted bool) {
	return p.s.DeletedAt, !p.s.DeletedAt.IsZero()
}
