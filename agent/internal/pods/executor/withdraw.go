package executor

import (
	"cmp"
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
)

const (
	// connectionTimeout is the longest that open connections hold up a stop: idle ones may never close.
	connectionTimeout = 3 * time.Second
	connectionPoll    = 20 * time.Millisecond
)

// withdraw takes a pod out of its Services, and lets the connections that it has finish.
func (e *Executor) withdraw(ctx context.Context, pod *v1.Pod) error {
	ports, err := e.Services.Withdraw(ctx, pod)
	if err != nil || len(ports) == 0 {
		return err
	}
	// The wait comes out of the grace period, so half of that is left for the pod's own stop.
	const longestGrace = 2 * int64(connectionTimeout/time.Second)
	grace := *cmp.Or(pod.DeletionGracePeriodSeconds, pod.Spec.TerminationGracePeriodSeconds)
	end := time.Now().Add(time.Duration(min(grace, longestGrace)) * time.Second / 2)
	for {
		if open, err := e.Sandboxes.Connections(pod, ports); err != nil {
			return fmt.Errorf("count its connections: %w", err)
		} else if open == 0 || !time.Now().Before(end) {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(connectionPoll):
		}
	}
}
