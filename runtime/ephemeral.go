package runtime

import (
	"context"
	"fmt"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// prepareEphemeral sets up the volumes that came after the sandbox, such as an ephemeral container's, and returns the namespaces of any run.
func (r *Runtime) prepareEphemeral(ctx context.Context, run Run) ([]specs.LinuxNamespace, error) {
	namespaces := r.sandbox(run.Pod).Namespaces()
	if err := r.volumes(run.Pod).SetUpLateTokens(run.container()); err != nil {
		return nil, &Error{reasonConfigError, err}
	}
	ephemeral := podspec.Ephemeral(&run.Pod.Spec, run.Container)
	if ephemeral == nil {
		return namespaces, nil
	}
	if err := r.volumes(run.Pod).SetUpMissing(ctx, run.container()); err != nil {
		return nil, &Error{reasonConfigError, err}
	}
	own := slices.Index(namespaces, specs.LinuxNamespace{Type: specs.PIDNamespace})
	target := ephemeral.TargetContainerName
	if own < 0 || target == "" { // with hostPID or shareProcessNamespace it sees its target anyway
		return namespaces, nil
	}
	statuses := containerStatuses(run.Pod)
	i := slices.IndexFunc(statuses, func(s v1.ContainerStatus) bool { return s.Name == target && isRunning(s) })
	if i < 0 {
		return nil, fmt.Errorf("its target container %q is not running", target)
	}
	pid, err := r.tasks.PID(ctx, Run{Pod: run.Pod, Container: target, Number: int(statuses[i].RestartCount)}.id())
	if err != nil {
		return nil, fmt.Errorf("find its target container %q: %w", target, err)
	}
	namespaces[own].Path = fmt.Sprintf("/proc/%d/ns/pid", pid)
	return namespaces, nil
}
