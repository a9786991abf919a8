package drain

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
)

const (
	// removalSlack is how long past its grace period a pod may take to go.
	removalSlack = 45 * time.Second
	// removalProgress is how long the others still have after any pod has gone, since clean-ups take turns.
	removalProgress = 10 * time.Second
	removalPoll     = 50 * time.Millisecond
)

// Remove calls remove for each of pods, lowest priority first, and returns once there are none. It is
// for some of the node's pods, while the rest run on. Its error names those that would not go.
func Remove(ctx context.Context, pods func() []*v1.Pod, remove func(context.Context, *v1.Pod)) error {
	priority := func(pod *v1.Pod) int32 { return *cmp.Or(pod.Spec.Priority, new(int32)) }
	for rest := pods(); len(rest) > 0; rest = pods() {
		lowest, grace := int32(math.MaxInt32), int64(0)
		for _, pod := range rest {
			lowest = min(lowest, priority(pod))
		}
		turn := slices.DeleteFunc(slices.Clone(rest), func(pod *v1.Pod) bool { return priority(pod) != lowest })
		for _, pod := range turn {
			grace = max(grace, *cmp.Or(pod.Spec.TerminationGracePeriodSeconds, new(int64)), *cmp.Or(pod.DeletionGracePeriodSeconds, new(int64)))
		}
		if err := removeTogether(ctx, time.Duration(min(grace, math.MaxInt32))*time.Second+removalSlack, turn, pods, remove); err != nil {
			return err
		}
	}
	return nil
}

func removeTogether(ctx context.Context, limit time.Duration, turn []*v1.Pod, pods func() []*v1.Pod, remove func(context.Context, *v1.Pod)) error {
	deadline := time.Now().Add(limit)
	asking, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for _, pod := range turn {
		remove(asking, pod)
	}
	for left := len(turn); ; {
		var names []string
		for _, pod := range pods() {
			if slices.ContainsFunc(turn, func(asked *v1.Pod) bool { return asked.UID == pod.UID }) {
				names = append(names, desired.NameOf(pod).String())
			}
		}
		if len(names) == 0 {
			return nil
		}
		if len(names) < left && time.Until(deadline) < removalProgress {
			deadline = time.Now().Add(removalProgress)
		}
		if left = len(names); ctx.Err() != nil || !time.Now().Before(deadline) {
			slices.Sort(names)
			return fmt.Errorf("these pods have not stopped: %s", strings.Join(names, ", "))
		}
		time.Sleep(removalPoll)
	}
}
