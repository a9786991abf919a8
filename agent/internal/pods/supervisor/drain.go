package supervisor

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle"
)

// drainSlack is how long past its grace period a pod may hold up a drain. It
// covers SIGKILL and the clean-up; only a machine in trouble uses it up.
const drainSlack = 45 * time.Second

type drain struct {
	why     string
	waiters []chan<- error
}

// Drain stops every pod, lowest priority first. The channel gets one result when
// all have stopped, or an error that names those that would not. The caller
// must keep new pods from being admitted.
func (s *Supervisor) Drain(why string) <-chan error {
	result := make(chan error, 1)
	s.call(func() {
		if s.drain == nil {
			s.drain = &drain{why: why}
		}
		s.drain.waiters = append(s.drain.waiters, result)
	})
	return result
}

// Uncordon ends a drain. Pods that are stopping do so, and then start again.
func (s *Supervisor) Uncordon() {
	s.call(func() {
		if s.drain != nil {
			s.drain.finish(errors.New("the drain was called off by an uncordon"))
		}
		s.drain = nil
		for _, m := range s.pods {
			m.tell("", time.Time{})
		}
	})
}

func (d *drain) finish(err error) {
	for _, waiter := range d.waiters {
		waiter <- err
	}
	d.waiters = nil
}

func (m *member) tell(why string, now time.Time) {
	wish := m.Wish()
	wish.Drain, m.toldAt = why, now
	m.Want(wish)
}

// advanceDrain tells the next pods to stop if their turn has come, and returns when to look again.
func (s *Supervisor) advanceDrain(now time.Time) time.Duration {
	if s.drain == nil {
		return lifecycle.Forever
	}
	var holding []*member
	var abandoned []string
	for name, m := range s.pods {
		switch view := m.View(); {
		case view.Drained || view.Gone:
		case view.Stuck: // it has had its KillTimeout event, and no longer does anything
			abandoned = append(abandoned, name.String()+" (a process survived SIGKILL)")
		case !m.toldAt.IsZero() && !now.Before(m.deadline()):
			abandoned = append(abandoned, name.String()+" (no progress; is containerd answering?)")
		default:
			holding = append(holding, m)
		}
	}
	if len(holding) == 0 {
		s.drain.finish(abandonedError(abandoned))
		return lifecycle.Forever
	}
	lowest, wait := int32(math.MaxInt32), lifecycle.Forever
	for _, m := range holding {
		lowest = min(lowest, s.priority(m.View().Pod))
	}
	for _, m := range holding {
		if m.toldAt.IsZero() && s.priority(m.View().Pod) == lowest {
			m.tell(s.drain.why, now)
		}
		if !m.toldAt.IsZero() {
			wait = min(wait, m.deadline().Sub(now))
		}
	}
	return wait
}

func (m *member) deadline() time.Time {
	grace := min(*m.View().Pod.Spec.TerminationGracePeriodSeconds, math.MaxInt32)
	return m.toldAt.Add(time.Duration(grace)*time.Second + drainSlack)
}

func (s *Supervisor) priority(pod *v1.Pod) int32 {
	if s.cfg.Priority != nil {
		return s.cfg.Priority(pod)
	}
	if pod.Spec.Priority == nil {
		return 0
	}
	return *pod.Spec.Priority
}

func abandonedError(names []string) error {
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	return fmt.Errorf("these pods have not stopped: %s", strings.Join(names, ", "))
}
