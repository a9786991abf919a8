package task

import (
	"context"
	"errors"
	"slices"

	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// explainLoss adds to the exit of a task that containerd no longer knows what became of its shim. seenToDie says that
// containerd reported the shim's death. If the agent or containerd was down at the time, only the shim's state tells.
func (t *Tasks) explainLoss(ctx context.Context, id string, exit *Exit, seenToDie bool) {
	exit.ShimDied = seenToDie
	if !seenToDie && (exit.Vanished || exit.Code == killedCode) && t.seesProcesses(id) {
		if pids := t.shimsOf(id); len(pids) == 0 {
			exit.ShimDied = exit.Vanished // a shim that gave a code may have quit since
		} else {
			exit.ShimDropped = t.wasDropped(ctx, id, pids, exit.Vanished)
			exit.ShimDied = exit.ShimDropped
		}
	}
	if exit.ShimDied {
		t.table.update(id, func(s *sharedShim) {
			s.died()
			exit.ShimNeighbours, exit.ShimKilled = s.podsAtDeath-1, s.killed
		})
	}
}

// wasDropped reports whether a starting containerd got no answer from a shim that lives, and killed its container
// without it. Such a shim is still silent, or still has the task.
func (t *Tasks) wasDropped(ctx context.Context, id string, pids []int, vanished bool) bool {
	record, err := t.Conn.ContainerService().Get(ctx, id)
	var spec specs.Spec
	if err != nil || typeurl.UnmarshalTo(record.Spec, &spec) != nil {
		return false
	}
	sockets := t.groupSockets(spec.Annotations[groupAnnotation])
	i := slices.IndexFunc(sockets, exists)
	if i < 0 {
		return false
	}
	has, err := shimProcess{pids: pids, socket: sockets[i]}.hasTask(ctx, id)
	return has || vanished && errors.Is(err, errSilent)
}
