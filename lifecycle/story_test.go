package lifecycle_test

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	. "podherd/lifecycle"
)

const (
	sec   = time.Second
	never = 1000 * time.Hour
)

var epoch = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

// story drives one pod in virtual time, with the loop of the package comment.
type story struct {
	machine
	t      *testing.T
	cfg    Config
	pod    *Pod
	events []Event

	inFlight []*operation
	begun    map[Op]bool // what the agent has started since its last restart
	wake     time.Duration
	bootAt   time.Duration
	skew     time.Duration // of the wall clock
	crashing bool
}

// runStory plays a story twice: the second time the agent crashes before and
// after every fact, which must change nothing.
func runStory(t *testing.T, spec string, play func(s *story)) {
	t.Run("no crash", func(t *testing.T) { play(newStory(t, spec)) })
	t.Run("crashing", func(t *testing.T) {
		s := newStory(t, spec)
		s.crashing = true
		play(s)
	})
}

func newStory(t *testing.T, spec string) *story {
	return &story{t: t, cfg: Config{Pod: podOf(t, spec)}, machine: newMachine(), begun: map[Op]bool{}, bootAt: -time.Hour}
}

func (s *story) instant() Instant {
	return Instant{Wall: epoch.Add(s.now + s.skew), Mono: s.now - s.bootAt}
}

// until lets everything happen that is due by then.
func (s *story) until(end time.Duration) {
	s.t.Helper()
	if s.pod == nil {
		s.pod = New(s.cfg, s.instant())
		s.turn()
	}
	for range 20000 {
		var first *operation
		next := s.wake
		for _, f := range s.inFlight {
			if due := max(s.now, s.due(f)); due < next {
				first, next = f, due
			}
		}
		if next > end {
			s.now = end
			return
		}
		s.now = next
		if s.crashing {
			s.restore(Resumed{})
			s.turn()
		}
		if first == nil {
			s.apply(Woke{})
			continue
		}
		s.inFlight = slices.DeleteFunc(s.inFlight, func(f *operation) bool { return f == first })
		delete(s.begun, first.op)
		s.apply(s.result(first, s.instant().Wall))
	}
	s.t.Fatalf("the pod spins at %v on %v", s.now, s.pod.Plan(s.instant()))
}

// at applies a fact at that time.
func (s *story) at(when time.Duration, fact Fact) {
	s.t.Helper()
	s.until(when)
	s.apply(fact)
	s.until(when)
}

func (s *story) apply(fact Fact) {
	s.record(fact)
	if s.crashing {
		s.restore(Resumed{})
	}
	s.turn()
}

var probeTimes = regexp.MustCompile(`"due":\d+`)

// record also checks that a driver that saves only at a new revision loses nothing but the times of probes.
func (s *story) record(fact Fact) {
	revision := s.pod.Revision()
	before, _ := s.pod.Save()
	s.events = append(s.events, s.pod.Apply(s.instant(), fact)...)
	if s.pod.Revision() != revision || s.crashing {
		return
	}
	if after, _ := s.pod.Save(); !bytes.Equal(before, after) && !bytes.Equal(probeTimes.ReplaceAll(before, nil), probeTimes.ReplaceAll(after, nil)) {
		s.t.Fatalf("%#v raised no revision, and changed\n%s into\n%s", fact, before, after)
	}
}

func (s *story) turn() {
	plan := s.pod.Plan(s.instant())
	s.wake = s.now + min(plan.Wait, never)
	s.inFlight = slices.DeleteFunc(s.inFlight, func(f *operation) bool {
		if slices.Contains(plan.Ops, f.op) {
			return false
		}
		if slices.Contains([]OpKind{CreateSandbox, Start, Resize, Release, RemoveScratch, RemoveSandbox, RemovePod}, f.op.Kind) {
			s.t.Fatalf("%v left the plan before its result", f.op)
		}
		delete(s.begun, f.op)
		s.addTrace("cancel", string(f.op.Kind), f.op.Container)
		return true
	})
	fresh := slices.DeleteFunc(plan.Ops, func(op Op) bool { return s.begun[op] })
	s.record(Began{Ops: fresh})
	for _, op := range fresh {
		s.begun[op] = true
		// An operation that is repeated after a crash finds what it had begun.
		if !slices.ContainsFunc(s.inFlight, func(f *operation) bool { return f.op == op }) {
			s.inFlight = append(s.inFlight, s.begin(op))
		}
	}
}

func (s *story) restore(how Resumed) {
	saved, err := s.pod.Save()
	if err == nil {
		s.pod, err = Restore(s.cfg, saved)
	}
	if err != nil {
		s.t.Fatalf("restore %s: %v", saved, err)
	}
	clear(s.begun)
	s.events = append(s.events, s.pod.Apply(s.instant(), how)...)
}

// agentDown kills the agent for a while. The machine goes on.
func (s *story) agentDown(from, to time.Duration) {
	s.until(from)
	s.now = to
	s.restore(Resumed{})
	s.turn()
}

// powerCut takes the whole machine down for a while.
func (s *story) powerCut(from, to time.Duration) {
	s.until(from)
	s.now, s.bootAt, s.inFlight = to, to-5*sec, nil
	clear(s.processes)
	s.restore(Resumed{Rebooted: true})
	s.turn()
}

func (s *story) equal(what string, got, want []string) {
	s.t.Helper()
	if diff := cmp.Diff(strings.Join(want, "\n"), strings.Join(got, "\n")); diff != "" {
		s.t.Errorf("%s at %v (-want +got):\n%s", what, s.now, diff)
	}
}

// wantTrace checks all that the machine has seen of these verbs.
func (s *story) wantTrace(verbs string, want ...string) {
	s.t.Helper()
	s.equal("trace", slices.DeleteFunc(slices.Clone(s.trace), func(line string) bool {
		return !slices.Contains(strings.Fields(verbs), strings.Fields(line)[1])
	}), want)
}

// wantTimes checks the seconds at which one thing happened, such as "start web".
func (s *story) wantTimes(what string, want ...float64) {
	s.t.Helper()
	var got []float64
	for _, line := range s.trace {
		if at, rest, _ := strings.Cut(line, " "); rest == what {
			d, _ := time.ParseDuration(at)
			got = append(got, d.Seconds())
		}
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("%s at %v, want %v", what, got, want)
	}
}

// wantEvents checks all events with these reasons.
func (s *story) wantEvents(reasons string, want ...string) {
	s.t.Helper()
	var got []string
	for _, e := range s.events {
		if slices.Contains(strings.Fields(reasons), e.Reason) {
			got = append(got, fmt.Sprintf("%vs %s %s: %s", e.At.Sub(epoch).Seconds(), e.Type, e.Reason, e.Message))
		}
	}
	s.equal("events", got, want)
}

// wantStatus checks the phase and its reason, and then every container.
func (s *story) wantStatus(when time.Duration, want ...string) {
	s.t.Helper()
	s.until(when)
	status := s.pod.Status()
	got := []string{strings.TrimSpace(string(status.Phase) + " " + status.Reason)}
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		got = append(got, summary(c))
	}
	s.equal("status", got, want)
}

func summary(c v1.ContainerStatus) string {
	line := c.Name
	add := func(applies bool, text string) {
		if applies {
			line += " " + text
		}
	}
	if waiting := c.State.Waiting; waiting != nil {
		line += " " + waiting.Reason
	}
	if exit := c.State.Terminated; exit != nil {
		line += fmt.Sprintf(" %s(%d)", exit.Reason, exit.ExitCode)
	}
	add(c.State.Running != nil, "running")
	add(*c.Started, "started")
	add(c.Ready, "ready")
	add(c.RestartCount > 0, fmt.Sprintf("restarts=%d", c.RestartCount))
	if last := c.LastTerminationState.Terminated; last != nil {
		line += fmt.Sprintf(" last=%s(%d)", last.Reason, last.ExitCode)
	}
	return line
}

// wantCondition checks a condition's status, last transition, reason and message.
func (s *story) wantCondition(when time.Duration, kind v1.PodConditionType, want string) {
	s.t.Helper()
	s.until(when)
	got := "absent"
	for _, c := range s.pod.Status().Conditions {
		if c.Type == kind {
			got = strings.TrimSpace(fmt.Sprintf("%s since %vs %s %s", c.Status, c.LastTransitionTime.Sub(epoch).Seconds(), c.Reason, c.Message))
		}
	}
	s.equal(string(kind), []string{got}, []string{want})
}

// wantMessage checks why the first app is waiting.
func (s *story) wantMessage(want string) {
	s.t.Helper()
	if got := s.pod.Status().ContainerStatuses[0].State.Waiting; got == nil || got.Message != want {
		s.t.Errorf("waiting state at %v is %v, want the message %q", s.now, got, want)
	}
}

func (s *story) wantTrue(what string, ok bool) {
	s.t.Helper()
	if !ok {
		s.t.Errorf("at %v, want: %s", s.now, what)
	}
}
