package differential

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/test/differential/internal/script"
)

// A scenario is all that follows from one seed.
type scenario struct {
	seed       uint64
	policy     v1.RestartPolicy
	grace      int64
	containers []*container // in the order of the spec
	steps      []step
}

// Grace periods. Anything below shortGrace leaves no safe time for a hook or for an order.
const (
	shortGrace = 8  // runs out only if SIGTERM is ignored or a hook hangs
	longGrace  = 60 // never runs out
)

type kind int

const (
	plainInit kind = iota
	sidecar
	app
)

// A container is one of the pod's, and the plan for its runs.
type container struct {
	script.Script
	kind        kind
	spec        v1.Container // all but the image and the command
	missing     bool         // its command does not exist
	endings     []ending     // one for each of Runs
	steadyState steadyState  // as of the last step so far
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
	name     string
	to       *container    // gets request; nil when the step writes or removes the manifest
	request  string        // a path that the recorder serves
	want     []steadyState // one for each container; nil if the pod is to be gone
	finished bool          // the phase is to be final
}

// A steadyState is the state in which a container stays until the next step.
type steadyState struct {
	runs                    int
	running, started, ready bool
}

func (s *scenario) podName() string { return fmt.Sprint("seed-", s.seed) }

func (s *scenario) index(name string) int {
	return slices.IndexFunc(s.containers, func(m *container) bool { return m.Name == name })
}

func (s *scenario) container(name string) *container { return s.containers[s.index(name)] }

// ending takes a run that was not planned to last.
func (m *container) ending(run int) ending {
	if run < len(m.endings) {
		return m.endings[run]
	}
	return withThePod
}

// gated reports whether the agent hears from the recorder before it starts the next container.
func (m *container) gated() bool {
	return m.kind == plainInit || m.PostStart || m.kind == sidecar && m.Startup
}

// isSteady reports whether the step has had all its effects.
func (s *scenario) isSteady(st step, status v1.PodStatus, marks []mark) bool {
	sandboxGone := slices.ContainsFunc(status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.PodReadyToStartContainers && c.Status == v1.ConditionFalse
	})
	if st.finished != (status.Phase == v1.PodSucceeded || status.Phase == v1.PodFailed) || st.finished != sandboxGone {
		return false
	}
	all := slices.Concat(status.InitContainerStatuses, status.ContainerStatuses)
	return len(all) == len(s.containers) && !slices.ContainsFunc(all, func(c v1.ContainerStatus) bool {
		m, want := s.container(c.Name), st.want[s.index(c.Name)]
		switch {
		case want.runs == 0:
			return false
		case int(c.RestartCount) != want.runs-1:
			return true
		case !want.running:
			return c.State.Terminated == nil
		case c.State.Running == nil || !slices.Contains(marks, mark{c.Name, want.runs - 1, script.Start}):
			return true
		}
		return m.kind != plainInit && (c.Ready != want.ready || (c.Started != nil && *c.Started) != want.started)
	})
}
