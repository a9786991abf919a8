package differential

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/test/differential/internal/role"
)

// A story is all that follows from one seed.
type story struct {
	seed   uint64
	policy v1.RestartPolicy
	grace  int64
	cast   []*member // in the order of the spec
	steps  []step
}

// Grace periods. Anything below shortGrace leaves no safe time for a hook or for an order.
const (
	shortGrace = 8  // runs out for the stubborn only
	longGrace  = 60 // never runs out
)

type kind int

const (
	plainInit kind = iota
	sidecar
	app
)

// A member is one container.
type member struct {
	role.Role
	kind    kind
	spec    v1.Container // all but the image and the command
	missing bool         // its command does not exist
	endings []ending     // one for each of Runs
	rest    rest         // as of the last step so far
}

// An ending is what ends a run.
type ending int

const (
	withThePod ending = iota
	byItself
	byItsHook
	byAProbe
)

// A step does one thing to the pod.
type step struct {
	name  string
	to    *member // gets cue; nil when the step writes or removes the manifest
	cue   string  // a path that the actor serves
	rests []rest  // one for each of the cast; nil if the pod is to be gone
	over  bool    // the phase is to be final
}

// A rest is the state in which a container stays until the next step.
type rest struct {
	runs                    int
	running, started, ready bool
}

func (s *story) podName() string { return fmt.Sprint("seed-", s.seed) }

func (s *story) index(name string) int {
	return slices.IndexFunc(s.cast, func(m *member) bool { return m.Name == name })
}

func (s *story) member(name string) *member { return s.cast[s.index(name)] }

// ending takes a run that was not planned to last.
func (m *member) ending(run int) ending {
	if run < len(m.endings) {
		return m.endings[run]
	}
	return withThePod
}

// gated reports whether the agent hears from the actor before it starts the next container.
func (m *member) gated() bool {
	return m.kind == plainInit || m.PostStart || m.kind == sidecar && m.Startup
}

// atRest reports whether the step has had all its effects.
func (s *story) atRest(st step, status v1.PodStatus, marks []mark) bool {
	sandboxGone := slices.ContainsFunc(status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.PodReadyToStartContainers && c.Status == v1.ConditionFalse
	})
	if st.over != (status.Phase == v1.PodSucceeded || status.Phase == v1.PodFailed) || st.over != sandboxGone {
		return false
	}
	all := slices.Concat(status.InitContainerStatuses, status.ContainerStatuses)
	return len(all) == len(s.cast) && !slices.ContainsFunc(all, func(c v1.ContainerStatus) bool {
		m, want := s.member(c.Name), st.rests[s.index(c.Name)]
		switch {
		case want.runs == 0:
			return false
		case int(c.RestartCount) != want.runs-1:
			return true
		case !want.running:
			return c.State.Terminated == nil
		case c.State.Running == nil || !slices.Contains(marks, mark{c.Name, want.runs - 1, role.Start}):
			return true
		}
		return m.kind != plainInit && (c.Ready != want.ready || (c.Started != nil && *c.Started) != want.started)
	})
}
