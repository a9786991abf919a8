package early

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// story has steps that take a second to do, and as long to undo. One named "bad" fails.
type story struct {
	*testing.T
	Worker[string]
	mu   sync.Mutex
	done []string
}

func tell(t *testing.T, run func(*story)) {
	synctest.Test(t, func(t *testing.T) {
		run(&story{T: t})
		time.Sleep(time.Minute)
	})
}

func (s *story) begin(pod, ids string) {
	work := func(what string) {
		time.Sleep(time.Second)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.done = append(s.done, what)
	}
	var steps []Step[string]
	for id := range strings.FieldsSeq(ids) {
		steps = append(steps, Step[string]{
			ID:   id,
			Do:   func() (string, bool) { work("+" + id); return "made " + id, id != "bad" },
			Undo: func() { work("-" + id) },
		})
	}
	s.Begin(pod, steps)
	synctest.Wait()
}

// after waits, and checks what was done meanwhile, in any order.
func (s *story) after(wait time.Duration, want string) {
	s.Helper()
	time.Sleep(wait)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Sort(s.done); strings.Join(s.done, " ") != want {
		s.Errorf("done: %v, want %s", s.done, want)
	}
	s.done = nil
}

func (s *story) take(id, want string) {
	s.Helper()
	got := "nothing"
	if outcome := s.Take(id); outcome != nil {
		got = outcome()
	}
	if got != want {
		s.Errorf("taking %s gives %q, want %q", id, got, want)
	}
}

func TestTwoWaitAtMost(t *testing.T) {
	tell(t, func(s *story) {
		s.begin("pod", "a b c d")
		s.after(2900*time.Millisecond, "+a +b")
		s.take("a", "made a")
		s.take("b", "made b")
		s.take("b", "nothing")
		s.after(time.Second/2, "")
		s.take("c", "made c") // once it is
		s.after(time.Second, "+c +d")
		s.take("d", "made d")
		s.after(time.Minute, "")
	})
}

func TestThoseThatWaitTooLongAreUndone(t *testing.T) {
	tell(t, func(s *story) {
		s.begin("pod", "a b c")
		s.after(time.Second+maxWait+time.Second/2, "+a +b")
		s.take("a", "") // it was being undone
		s.after(time.Minute, "-a -b")
		s.take("b", "nothing")
		s.begin("pod", "c")
		s.take("c", "made c")
	})
}

func TestAFailureEndsTheSteps(t *testing.T) {
	tell(t, func(s *story) {
		s.begin("pod", "a bad c")
		s.take("a", "made a")
		s.after(time.Minute, "+a +bad -bad")

		s.begin("pod", "bad c")
		s.take("bad", "made bad")
		s.after(time.Minute, "+bad")
	})
}

func TestAStepThatIsTakenFirstIsNeverBegun(t *testing.T) {
	tell(t, func(s *story) {
		s.begin("pod", "a b c")
		s.take("b", "nothing")
		s.after(time.Minute, "+a -a")
	})
}

func TestOnePodAtATime(t *testing.T) {
	tell(t, func(s *story) {
		s.begin("pod", "a b c")
		s.begin("other", "x")
		s.take("x", "nothing")
		ended, cancel := context.WithCancel(s.Context())
		cancel()
		if err := s.Stop(ended, "other"); err != nil {
			s.Errorf("the stop of another pod waited: %v", err)
		}
		s.after(1500*time.Millisecond, "+a")
		if s.Stop(ended, "pod") == nil || s.Stop(s.Context(), "pod") != nil {
			s.Error("Stop must wait for the steps, or for its context")
		}
		s.after(0, "+b -a -b")
		s.begin("other", "x")
		s.take("x", "made x")
	})
}

func TestCloseUndoesAndBeginsNoMore(t *testing.T) {
	tell(t, func(s *story) {
		s.begin("pod", "a b")
		if err := s.Close(s.Context()); err != nil {
			s.Error(err)
		}
		s.after(0, "+a -a")
		s.begin("other", "x")
		s.after(time.Minute, "")
	})
}
