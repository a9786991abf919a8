package runtime

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/containerd/containerd/v2/core/containers"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/logs"
)

// Run is one start of one container.
type Run struct {
	Pod       *v1.Pod // with its defaults and a UID
	Container string
	Number    int // counted from 0
}

func (run Run) container() *v1.Container { return podspec.Container(&run.Pod.Spec, run.Container) }

// check refuses a run of a container that the pod does not have, or an ephemeral one that is not in its status.
func (run Run) check(reason string) error {
	listed := func(s v1.ContainerStatus) bool { return s.Name == run.Container }
	if c := run.container(); c == nil || slices.Contains(podspec.Ephemerals(&run.Pod.Spec), c) && !slices.ContainsFunc(run.Pod.Status.EphemeralContainerStatuses, listed) {
		return &Error{reason, fmt.Errorf("the pod has no container or init container %q", run.Container)}
	}
	return nil
}

func (run Run) log() logs.Run {
	return logs.Run{
		Namespace: run.Pod.Namespace, Pod: run.Pod.Name, UID: string(run.Pod.UID),
		Container: run.Container, Number: run.Number, ID: run.id(),
	}
}

// The labels of a container are a stored format. They say enough to stop it
// gracefully even if the agent's state is lost.
const (
	labelNamespace = "io.kubernetes.pod.namespace"
	labelPod       = "io.kubernetes.pod.name"
	labelUID       = "io.kubernetes.pod.uid"
	labelContainer = "io.kubernetes.container.name"
	labelRun       = "podherd/run"
	labelImageID   = "podherd/image-id"
	labelSignal    = "podherd/stop-signal" // kept with the run, since the image's tag may move
	labelUser      = "podherd/user"
	labelGrace     = "podherd/grace-seconds"
)

func (r *Runtime) labels(run Run, imageID string, signal int) map[string]string {
	return map[string]string{
		daemon.OwnerLabel: r.conn.Owner,
		labelNamespace:    run.Pod.Namespace,
		labelPod:          run.Pod.Name,
		labelUID:          string(run.Pod.UID),
		labelContainer:    run.Container,
		labelRun:          strconv.Itoa(run.Number),
		labelImageID:      imageID,
		labelSignal:       strconv.Itoa(signal),
		labelGrace:        strconv.FormatInt(*cmp.Or(run.Pod.Spec.TerminationGracePeriodSeconds, new(int64(v1.DefaultTerminationGracePeriodSeconds))), 10),
	}
}

func logOf(record containers.Container) logs.Run {
	number, _ := strconv.Atoi(record.Labels[labelRun])
	return logs.Run{
		Namespace: record.Labels[labelNamespace], Pod: record.Labels[labelPod], UID: record.Labels[labelUID],
		Container: record.Labels[labelContainer], Number: number, ID: record.ID,
	}
}

// listContainers lists the containers of one pod or, with no uid, all of this agent's.
func (r *Runtime) listContainers(ctx context.Context, uid types.UID) (found []containers.Container, err error) {
	filter := fmt.Sprintf("labels.%q==%q", labelUID, uid)
	if uid == "" {
		filter = fmt.Sprintf("labels.%q==%q", daemon.OwnerLabel, r.conn.Owner)
	}
	if err := r.conn.Retry(ctx, func() (err error) {
		found, err = r.conn.ContainerService().List(ctx, filter)
		return err
	}); err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	return found, nil
}
