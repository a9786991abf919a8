package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/images"
	"podherd/runtime/internal/ocispec"
	"podherd/runtime/internal/podconfig"
	"podherd/runtime/internal/volumes"
)

const kubeletPods = "/var/lib/kubelet/pods"

func (r *Runtime) mountDir() string { return filepath.Join(r.cfg.RunDir, "mounts") }

func (r *Runtime) volumes(pod *v1.Pod) volumes.Set {
	set := volumes.Set{
		Sources: r.sources(pod), Dir: r.dataPath(pod.UID, "volumes"), MountDir: filepath.Join(r.mountDir(), string(pod.UID)),
		KubeletDir: filepath.Join(kubeletPods, string(pod.UID)), UseKubeletDir: r.targetOf(pod) == pod && r.objectsOf(pod).KubeletPaths,
		Target: r.targetOf(pod), Warn: func(reason, message string) { r.warn(pod, reason, message) },
		Claim: func(name string) (volumes.Claimed, error) {
			if r.objectsOf(pod).Claim == nil {
				return volumes.Claimed{}, fmt.Errorf("persistentvolumeclaim %q not found", name)
			}
			claimed, err := r.objectsOf(pod).Claim(r.targetOf(pod), name)
			return volumes.Claimed(claimed), err
		},
	}
	if publish := r.objectsOf(pod).Publish; publish != nil && set.Target == pod {
		set.Publish = func(ctx context.Context, volume v1.Volume, claimed volumes.Claimed) (DriverVolume, error) {
			return publish(ctx, set.Pod, volume, ClaimedVolume(claimed))
		}
	}
	return set
}

// RefreshVolumes updates the files of a pod's configMap, secret, downwardAPI
// and projected volumes, if they are set up. It may overlap any other call,
// and waits for no other pod and for no lock that a container can take.
func (r *Runtime) RefreshVolumes(pod *v1.Pod) error { return r.volumes(pod).Refresh() }

// ApplyFSGroup gives the files of a [DriverVolume] to the pod's fsGroup again. It may overlap any other call.
func (r *Runtime) ApplyFSGroup(ctx context.Context, pod *v1.Pod, path string) error {
	return r.volumes(pod).ApplyFSGroup(ctx, path)
}

// prepareEnvAndMounts returns a run's variables and mounts.
func (r *Runtime) prepareEnvAndMounts(ctx context.Context, run Run, image images.Image) (podconfig.Env, []ocispec.Bind, error) {
	set, c := r.volumes(run.Pod), run.container()
	env, err := set.EnvOrLast(c)
	if err != nil {
		return env, nil, &Error{reasonConfigError, err}
	}
	if err := r.mountImages(ctx, run); err != nil {
		return env, nil, err
	}
	if err := cmp.Or(r.checkClaims(run), r.checkPublished(ctx, run)); err != nil {
		return env, nil, &Error{reasonConfigError, err}
	}
	if err := writeFile(r.messagePath(run), "", 0o666); err != nil {
		return env, nil, err
	}
	shared := r.sandboxBinds(run)
	message := []ocispec.Bind{r.messageBind(run)}
	placeOf, err := r.mountPlaces(ctx, run, image, slices.Concat(shared, message))
	if err != nil {
		return env, nil, err
	}
	placed := *c
	placed.VolumeMounts = slices.Clone(c.VolumeMounts)
	for i, mount := range c.VolumeMounts {
		placed.VolumeMounts[i].MountPath = placeOf(mount.MountPath)
	}
	for _, binds := range [][]ocispec.Bind{shared, message} {
		for i := range binds {
			binds[i].Destination = placeOf(binds[i].Destination)
		}
	}
	own, err := set.Binds(&placed, &env, run.id(), slices.Concat(shared, message))
	if err != nil {
		return env, nil, &Error{reasonConfigError, err}
	}
	declared, err := r.declaredVolumes(ctx, run, image, own, placeOf)
	if err != nil {
		return env, nil, err
	}
	return env, slices.Concat(shared, declared, own, message), nil
}

// mountPlaces returns a function that says where one of the run's mounts ends up. Through an image's
// link, as from /var/run to /run, one may lie inside another. A lone volume is not worth a look at the image.
func (r *Runtime) mountPlaces(ctx context.Context, run Run, image images.Image, others []ocispec.Bind) (placeOf func(string) string, err error) {
	var paths []string
	for _, mount := range run.container().VolumeMounts {
		paths = append(paths, mount.MountPath)
	}
	var places map[string]string
	if len(paths) > 0 && len(paths)+len(image.Config.Volumes) > 1 {
		paths = append(paths, slices.Sorted(maps.Keys(image.Config.Volumes))...)
		for _, bind := range others {
			paths = append(paths, bind.Destination)
		}
		places, err = r.images.MountPlaces(image, paths, r.imageReader(ctx, run.Pod, image))
	}
	return func(name string) string { return cmp.Or(places[name], name) }, err
}

// checkClaims is for a disk that has gone since the pod's volumes were set up.
func (r *Runtime) checkClaims(run Run) error {
	for _, volume := range run.Pod.Spec.Volumes {
		mounted := slices.ContainsFunc(run.container().VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == volume.Name })
		if claim := volume.PersistentVolumeClaim; claim != nil && mounted && r.objectsOf(run.Pod).CheckClaim != nil {
			if err := r.objectsOf(run.Pod).CheckClaim(r.targetOf(run.Pod), claim.ClaimName); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkPublished is for a CSI driver's mount that has gone since then.
func (r *Runtime) checkPublished(ctx context.Context, run Run) error {
	check, c := r.objectsOf(run.Pod).CheckPublished, run.container()
	for _, volume := range run.Pod.Spec.Volumes {
		used := slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == volume.Name }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d v1.VolumeDevice) bool { return d.Name == volume.Name })
		if used && check != nil {
			if err := check(ctx, r.targetOf(run.Pod), volume.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeRunMounts removes what prepareEnvAndMounts made for one run alone.
func (r *Runtime) removeRunMounts(run Run) error {
	return errors.Join(r.volumes(run.Pod).Release(run.id()), volumes.RemoveTree(r.declaredPath(run)))
}

// redactCommand puts the program's name back as it is written, in the error
// of a runtime that could not launch it: expanded, it may hold a secret.
func (r *Runtime) redactCommand(run Run, failure error) error {
	set, c := r.volumes(run.Pod), run.container()
	words := slices.Concat(c.Command, c.Args)
	if len(words) == 0 || !strings.Contains(words[0], "$(") {
		return failure
	}
	env, err := set.Env(c, set.Open)
	var expanded []string
	if err == nil {
		expanded, err = env.Expand(words[0])
	}
	if err != nil {
		return errors.New("cannot launch " + strconv.Quote(words[0]))
	}
	text := failure.Error()
	if name := expanded[0]; name != "" {
		once := strconv.Quote(name)
		twice := strconv.Quote(once)
		text = strings.NewReplacer(twice[3:len(twice)-3], words[0], once[1:len(once)-1], words[0], name, words[0]).Replace(text)
	}
	return errors.New(text)
}
