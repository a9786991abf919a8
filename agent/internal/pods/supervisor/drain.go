package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"podherd/agent/internal/desired"
	"podherd/lifecycle"
)

// drainSlack is how long past its grace period a pod may hold up a drain. It
// covers SIGKILL and the clean-up; only a machine in trouble uses it up.
const drainSlack = 45 * time.Second

// drainProgress is how long a drain still waits after any pod has stopped, since clean-ups take turns.
const drainProgress = 10 * time.Second

// A drain waits for the volumes of a pod that has finished, since their driver is a pod too.
const (
	unpublishTimeout = 10 * time.Second
	unpublishPoll    = 100 * time.Millisecond
)

type drain struct {
	why     string
	waiters []chan<- error
	left    int // the pods that had not stopped at the last look
}

var errEnded = errors.New("the agent ended before the drain did")

// Drain stops every pod, lowest priority first. The channel gets one result when
// all have stopped, or an error that names those that would not. The caller
// must keep new pods from being admitted.
func (s *Supervisor) Drain(why string) <-chan error {
	result := make(chan error, 1)
	if !s.call(func() {
		s.drain = cmp.Or(s.drain, &drain{why: why})
		s.drain.waiters = append(s.drain.waiters, result)
	}) {
		result <- errEnded
	}
	return result
}

// Uncordon ends a drain. Pods that are stopping do so, and then start again.
func (s *Supervisor) Uncordon() {
	s.call(func() {
		s.drain.finish(errors.New("the drain was called off by an uncordon"))
		s.drain = nil
		for _, p := range s.pods {
			p.askToDrain("", time.Time{})
		}
	})
}

// finish answers those who wait, if there is a drain.
func (d *drain) finish(err error) {
	if d == nil {
		return
	}
	for _, waiter := range d.waiters {
		waiter <- err
	}
	d.waiters = nil
}

func (p *pod) askToDrain(why string, now time.Time) {
	request := p.Request()
	request.Drain, p.drainedAt, p.drainUntil = why, now, time.Time{}
	p.SetRequest(request)
}

// advanceDrain tells the next pods to stop if their turn has come, and returns when to look again.
func (s *Supervisor) advanceDrain(now time.Time) time.Duration {
	if s.drain == nil {
		return lifecycle.Forever
	}
	s.extendDeadlines(now)
	var running []*pod
	var abandoned []string
	lowest, wait := int32(math.MaxInt32), lifecycle.Forever
	for name, p := range s.pods {
		switch view := p.View(); {
		case view.Drained && desired.Finished(view.Pod) && s.awaitsVolumes(p, now):
			lowest, wait = min(lowest, s.cfg.Priority(view.Pod)), unpublishPoll
		case view.Drained || view.Gone:
		case view.Stuck: // it has had its KillTimeout event, and no longer does anything
			abandoned = append(abandoned, name.String()+" (a process survived SIGKILL)")
		case !p.drainedAt.IsZero() && !now.Before(p.deadline()):
			abandoned = append(abandoned, name.String()+" (no progress; is containerd answering?)")
		default:
			running = append(running, p)
		}
	}
	if len(running) == 0 && wait == lifecycle.Forever {
		s.drain.finish(abandonedError(abandoned))
		return lifecycle.Forever
	}
	for _, p := range running {
		lowest = min(lowest, s.cfg.Priority(p.View().Pod))
	}
	for _, p := range running {
		if p.drainedAt.IsZero() && s.cfg.Priority(p.View().Pod) == lowest {
			p.askToDrain(s.drain.why, now)
		}
		if !p.drainedAt.IsZero() {
			wait = min(wait, p.deadline().Sub(now))
		}
	}
	return wait
}

// extendDeadlines gives the pods that are still awaited more time, if another has just stopped.
func (s *Supervisor) extendDeadlines(now time.Time) {
	left := 0
	for _, p := range s.pods {
		if view := p.View(); !view.Drained && !view.Gone {
			left++
		}
	}
	if left < s.drain.left {
		for _, p := range s.pods {
			if !p.drainedAt.IsZero() && now.Before(p.deadline()) {
				p.drainUntil = now.Add(drainProgress)
			}
		}
	}
	s.drain.left = left
}

func (s *Supervisor) awaitsVolumes(p *pod, now time.Time) bool {
	if s.cfg.HasVolumes == nil || !s.cfg.HasVolumes(p.View().Pod.UID) {
		return false
	} else if p.unpublishBy.IsZero() {
		p.unpublishBy = now.Add(unpublishTimeout)
	}
	return now.Before(p.unpublishBy)
}

func (p *pod) deadline() time.Time {
	grace := min(*p.View().Pod.Spec.TerminationGracePeriodSeconds, math.MaxInt32)
	if own := p.drainedAt.Add(time.Duration(grace)*time.Second + drainSlack); own.After(p.drainUntil) {
		return own
	}
	return p.drainUntil
}

func abandonedError(names []string) error {
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	return fmt.Errorf("these pods have not stopped: %s", strings.Join(names, ", "))
}
