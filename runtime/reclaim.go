package runtime

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/volumes"
)

// RemoveScratch deletes the emptyDirs on disk of a pod in which nothing runs, and on a full
// disk also what its containers wrote. Its next sandbox makes new ones.
func (r *Runtime) RemoveScratch(pod *v1.Pod) (err error) {
	if err := checkUID(pod); err != nil {
		return err
	}
	set := r.volumes(pod)
	for _, volume := range set.Scratch() {
		err = errors.Join(err, volumes.RemoveTree(set.Path(volume)))
	}
	ctx, cancel := context.WithTimeout(context.Background(), measureTimeout)
	defer cancel()
	records, _ := r.listContainers(ctx, pod.UID) // a lost containerd is reported elsewhere
	for _, record := range records {
		if record.ID != pauseContainer(pod).id() {
			r.tasks.EmptyRootfsIfFull(ctx, record)
		}
	}
	return err
}

// RemoveRotatedLogs deletes a pod's older log files. The latest file of each run stays.
func (r *Runtime) RemoveRotatedLogs(pod *v1.Pod) (err error) {
	for _, c := range append(podspec.Containers(&pod.Spec), podspec.Ephemerals(&pod.Spec)...) {
		err = errors.Join(err, r.logs.RemoveRotated(Run{Pod: pod, Container: c.Name}.log()))
	}
	return err
}

// ShortenLogs deletes all but the last 4 MiB of each log of a removed pod, of which only the names and UID count.
func (r *Runtime) ShortenLogs(pod *v1.Pod) error {
	return r.logs.Shorten(pod.Namespace, pod.Name, string(pod.UID))
}

// ReclaimImages deletes pulled images that nothing uses, oldest first, for as long as more returns true.
func (r *Runtime) ReclaimImages(ctx context.Context, more func() bool) ([]Image, error) {
	return r.images.PruneWhile(ctx, more)
}

// ImageFolder returns a folder on the filesystem that holds images and writable layers.
func (r *Runtime) ImageFolder(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	folders, err := r.images.Folders(ctx)
	if err != nil {
		return "", err
	} else if len(folders) == 0 {
		return "", errors.New("containerd does not say where it keeps images")
	}
	return folders[len(folders)-1], nil // the snapshotter's, which comes after the content store's
}
