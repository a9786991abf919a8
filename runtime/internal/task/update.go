package task

import (
	"context"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"

	"podherd/runtime/internal/daemon"
)

// Update changes a container's cgroup. It succeeds for one whose process has ended.
func (t *Tasks) Update(ctx context.Context, id string, resources *specs.LinuxResources) error {
	encoded, err := typeurl.MarshalAnyToProto(resources)
	if err != nil {
		return err
	}
	return t.Conn.Retry(ctx, func() error {
		bounded, cancel := t.Conn.WithTimeout(ctx, "Tasks/Update", daemon.CallTimeout)
		defer cancel()
		_, err := t.Conn.TaskService().Update(bounded, &tasksapi.UpdateTaskRequest{ContainerID: id, Resources: encoded})
		if err == nil {
			return nil
		}
		if process, lookErr := t.process(ctx, id, ""); lookErr == nil && process.GetStatus() != tasktypes.Status_RUNNING {
			return nil
		}
		return daemon.Native(err)
	})
}
