package runtime

import (
	"context"
	"fmt"
	"syscall"

	"github.com/moby/sys/signal"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/images"
	"podherd/runtime/internal/ocispec"
	"podherd/runtime/internal/sandbox"
	"podherd/runtime/internal/task"
)

// buildSpec gathers all that a run is made from.
func (r *Runtime) buildSpec(ctx context.Context, run Run) (spec task.ContainerSpec, err error) {
	err = r.specs.Do(ctx, string(run.Pod.UID), func() error {
		image, err := r.imageOf(ctx, run)
		if err != nil {
			return err
		}
		if spec, err = r.buildSpecWithoutLog(ctx, run, image); err != nil {
			return err
		}
		if err := r.resetHosts(run.Pod); err != nil {
			return err
		}
		pipes, err := r.logs.Prepare(run.log())
		spec.Stdout, spec.Stderr = pipes.Stdout, pipes.Stderr
		return err
	})
	return spec, err
}

// imageOf fails with [ErrSandboxLost] if the run could not start anyway.
func (r *Runtime) imageOf(ctx context.Context, run Run) (images.Image, error) {
	if !r.SandboxAlive(run.Pod) {
		return images.Image{}, ErrSandboxLost
	}
	image, err := r.images.Inspect(ctx, run.container().Image)
	if err != nil {
		return images.Image{}, fmt.Errorf("image %q: %w", run.container().Image, err)
	}
	return image, nil
}

func (r *Runtime) buildSpecWithoutLog(ctx context.Context, run Run, image images.Image) (task.ContainerSpec, error) {
	pod, c := run.Pod, run.container()
	user, err := r.user(ctx, run, image)
	if err != nil {
		return task.ContainerSpec{}, err
	}
	stop, err := stopSignal(c, image)
	if err != nil {
		return task.ContainerSpec{}, err
	}
	namespaces, err := r.prepareEphemeral(ctx, run)
	if err != nil {
		return task.ContainerSpec{}, err
	}
	env, binds, err := r.prepareEnvAndMounts(ctx, run, image)
	if err != nil {
		return task.ContainerSpec{}, err
	}
	devices, err := r.deviceEdits(run)
	var deviceBinds []ocispec.Bind
	if err == nil {
		deviceBinds, err = devices.binds()
	}
	if err != nil {
		return task.ContainerSpec{}, &Error{reasonConfigError, err}
	}
	devices.addEnv(&env)
	spec, err := ocispec.Build(ocispec.Input{
		Pod: pod, Container: c, Image: image.Config, Hostname: sandbox.Hostname(pod, r.domain()),
		User:       user,
		Namespaces: namespaces, Env: env, Binds: append(deviceBinds, binds...), Masked: r.masked, MaxOpenFiles: r.conn.MaxOpenFiles(),
		CgroupsPath: r.cgroups.ContainerPath(string(pod.UID), run.id(), ocispec.IsTrue(ocispec.Effective(pod, c).Privileged)), CgroupV2: r.cgroups.V2,
	})
	if err == nil {
		err = devices.apply(ctx, spec)
	}
	if err == nil {
		err = r.applySecurity(spec, run)
	}
	if err != nil {
		return task.ContainerSpec{}, err
	}
	handler, err := r.adaptToHandler(spec, run)
	if err != nil {
		return task.ContainerSpec{}, err
	}
	labels := r.labels(run, image.ID, int(stop))
	labels[labelUser] = userLabel(user)
	return task.ContainerSpec{
		OCI: spec, Labels: labels, Image: image.Name, Parent: image.Snapshot,
		Stdin: c.Stdin, Handler: handler, MayShare: func() bool { return mayShareShim(pod, remoteMounts) },
	}, nil
}

func stopSignal(c *v1.Container, image images.Image) (syscall.Signal, error) {
	name := image.Config.StopSignal
	if c.Lifecycle != nil && c.Lifecycle.StopSignal != nil {
		name = string(*c.Lifecycle.StopSignal)
	}
	if name == "" {
		return syscall.SIGTERM, nil
	}
	stop, err := signal.ParseSignal(name)
	if err != nil {
		return 0, fmt.Errorf("stop signal: %w", err)
	}
	return stop, nil
}
