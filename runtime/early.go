package runtime

import (
	"context"
	"errors"
	"os"
	"path"
	goruntime "runtime"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/early"
	"podherd/runtime/internal/images"
	"podherd/runtime/internal/task"
)

var errWaitsForTurn = errors.New("the container cannot be made before its turn")

// createEarly begins to make the containers after the named one, or from the first if the name is empty.
func (r *Runtime) createEarly(pod *v1.Pod, after string) {
	if !r.hasRoomForEarly() || r.targetOf(pod) != pod || !(task.Handler{Program: r.cfg.OCIRuntime}).IsKnown() {
		return
	}
	candidates := early.Candidates(pod, after)
	if len(candidates) == 0 || mayHangOnVolume(&pod.Spec, remoteMounts) {
		return
	}
	var requests []task.EarlyRequest
	for _, c := range candidates {
		run := Run{Pod: pod, Container: c.Name}
		user := run.id() + "-early" // of the sandbox's mounts, beside the run's Start
		requests = append(requests, task.EarlyRequest{
			ID: run.id(),
			BuildSpec: func(ctx context.Context) (spec task.ContainerSpec, err error) {
				if err := r.expectCreate(run, user); err != nil {
					return spec, err
				}
				return r.buildEarlySpec(ctx, run)
			},
			DuringCreate: func(ctx context.Context) { r.prepareNextRootfs(ctx, pod, c.Name) },
			AfterCreate:  func() { r.sandbox(pod).Release(user) },
			Unused:       func() { r.undoEarlySpec(run) },
		})
	}
	r.tasks.CreateEarly(string(pod.UID), requests)
}

// hasRoomForEarly is false if no CPU is spare, or if the threads of a waiting process would matter.
func (r *Runtime) hasRoomForEarly() bool {
	const minPIDs = 256
	limit := r.PodPIDLimit()
	return goruntime.NumCPU() > 1 && !r.Backlogged() && (limit == 0 || limit >= minPIDs)
}

// buildEarlySpec is buildSpec without a trace in the pod or its logs.
func (r *Runtime) buildEarlySpec(ctx context.Context, run Run) (spec task.ContainerSpec, err error) {
	err = r.specs.Do(ctx, string(run.Pod.UID), func() error {
		image, err := r.imageOf(ctx, run)
		if err != nil {
			return err
		}
		if devices, err := r.deviceEdits(run); err != nil || len(devices) > 0 || len(image.Config.Volumes) > 0 || r.hasNestedMounts(ctx, run, image) {
			return errWaitsForTurn
		}
		if spec, err = r.buildSpecWithoutLog(ctx, run, image); err != nil {
			return err
		}
		if first := podspec.Containers(&run.Pod.Spec)[0]; first.Name != run.Container && r.readsVolume(ctx, run, image, spec.OCI) {
			return errWaitsForTurn
		}
		pipes, err := r.logs.PreparePipes(run.log())
		spec.Stdout, spec.Stderr = pipes.Stdout, pipes.Stderr
		return err
	})
	return spec, err
}

// undoEarlySpec may fail: what stays goes with the pod. The run's Start may be building its spec already.
func (r *Runtime) undoEarlySpec(run Run) {
	_ = r.specs.Do(context.Background(), string(run.Pod.UID), func() error {
		return errors.Join(os.Remove(r.messagePath(run)), r.logs.Discard(run.log()), r.volumes(run.Pod).ForgetEnv(run.container()))
	})
}

func (r *Runtime) hasNestedMounts(ctx context.Context, run Run, image images.Image) bool {
	others := append(r.sandboxBinds(run), r.messageBind(run))
	placeOf, err := r.mountPlaces(ctx, run, image, others)
	if err != nil {
		return true
	}
	var places []string
	for _, mount := range run.container().VolumeMounts {
		places = append(places, path.Join("/", placeOf(mount.MountPath)))
	}
	if slices.ContainsFunc(places, func(place string) bool { return place == "/dev" || place == "/sys" }) { // each has mounts inside
		return true
	}
	for _, bind := range others {
		places = append(places, path.Join("/", placeOf(bind.Destination)))
	}
	return early.AnyNested(places)
}

// readsVolume follows the image's links.
func (r *Runtime) readsVolume(ctx context.Context, run Run, image images.Image, spec *specs.Spec) bool {
	var mounts []string
	for _, mount := range spec.Mounts {
		if mount.Type == "bind" {
			mounts = append(mounts, mount.Destination)
		}
	}
	inside, err := r.images.AnyInMounts(image, early.PathsRead(spec.Process), mounts, r.imageReader(ctx, run.Pod, image))
	return inside || err != nil
}
