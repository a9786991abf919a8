package runtime

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	tree "github.com/containerd/continuity/fs"
	"github.com/containerd/errdefs"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/images"
	"podherd/runtime/internal/ocispec"
	"podherd/runtime/internal/volumes"
)

// imageVolumes returns the volumes of type image that a run mounts.
func imageVolumes(run Run) []v1.Volume {
	return slices.DeleteFunc(slices.Clone(run.Pod.Spec.Volumes), func(v v1.Volume) bool {
		return v.Image == nil || !slices.ContainsFunc(run.container().VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == v.Name })
	})
}

// EnsureVolumeImages is [Runtime.EnsureImage] for the volumes of type image that a run mounts.
func (r *Runtime) EnsureVolumeImages(ctx context.Context, run Run, report Report) error {
	if err := run.check("ImageInspectError"); err != nil {
		return err
	}
	for _, volume := range imageVolumes(run) {
		req := images.Request{Image: volume.Image.Reference, Policy: volume.Image.PullPolicy, ForVolume: true, Report: report}
		if err := r.ensureImage(ctx, run.Pod, req); err != nil {
			return fmt.Errorf("volume %q: %w", volume.Name, err)
		}
	}
	return nil
}

// mountImages mounts each image once for the sandbox, so that all containers see the same files.
func (r *Runtime) mountImages(ctx context.Context, run Run) error {
	for _, volume := range imageVolumes(run) {
		dir := r.volumes(run.Pod).Path(volume)
		if mounted, err := volumes.Mounted(dir); err != nil {
			return err
		} else if mounted {
			continue
		}
		image, err := r.images.Files(ctx, volume.Image.Reference)
		if err == nil {
			err = r.mountView(ctx, run.Pod, image, dir)
		}
		if err != nil {
			return fmt.Errorf("image %q of volume %q: %w", volume.Image.Reference, volume.Name, err)
		}
	}
	return nil
}

// mountView mounts an image read-only. Its snapshot stays until removeSnapshots.
func (r *Runtime) mountView(ctx context.Context, pod *v1.Pod, image images.Image, dir string) error {
	name, err := r.conn.Snapshotter(ctx)
	if err != nil {
		return err
	}
	service, key := r.conn.SnapshotService(name), fmt.Sprintf("podherd-volume-%s-%s", pod.UID, image.Snapshot)
	mounts, err := service.View(ctx, key, image.Snapshot, snapshots.WithLabels(r.podSnapshotLabels(pod)))
	if errdefs.IsAlreadyExists(err) {
		mounts, err = service.Mounts(ctx, key)
	}
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return mount.All(mounts, dir)
}

// removeVolumes takes down what is mounted for a sandbox, and the snapshots that no container holds.
func (r *Runtime) removeVolumes(ctx context.Context, pod *v1.Pod) error {
	if err := r.volumes(pod).TearDown(); err != nil {
		return err
	}
	r.tasks.ForgetRootfs(string(pod.UID))
	return r.conn.Retry(ctx, func() error { return r.removeSnapshots(ctx, pod) })
}

func (r *Runtime) removeSnapshots(ctx context.Context, pod *v1.Pod) error {
	return r.eachSnapshot(ctx, labelUID, string(pod.UID), func(service snapshots.Snapshotter, found snapshots.Info) error {
		return daemon.IgnoreNotFound(service.Remove(ctx, found.Name))
	})
}

func (r *Runtime) eachSnapshot(ctx context.Context, label, value string, visit func(snapshots.Snapshotter, snapshots.Info) error) error {
	name, err := r.conn.Snapshotter(ctx)
	if err != nil {
		return err
	}
	service := r.conn.SnapshotService(name)
	return daemon.IgnoreNotFound(service.Walk(ctx, func(_ context.Context, found snapshots.Info) error {
		return visit(service, found)
	}, fmt.Sprintf("labels.%q==%q", label, value)))
}

func (r *Runtime) declaredPath(run Run) string { return r.dataPath(run.Pod.UID, "declared", run.id()) }

// declaredVolumes gives each VOLUME of the image a folder for this run, filled
// from the image. One at or below a pod's own mount gets none: it would hide
// that volume, and take with it the data that was meant to last.
func (r *Runtime) declaredVolumes(ctx context.Context, run Run, image images.Image, own []ocispec.Bind, placeOf func(string) string) (binds []ocispec.Bind, err error) {
	for i, name := range slices.Sorted(maps.Keys(image.Config.Volumes)) {
		name = path.Join("/", placeOf(name))
		if name != "/" && !slices.ContainsFunc(slices.Concat(own, binds), func(b ocispec.Bind) bool { return volumes.Within(name, b.Destination) }) {
			binds = append(binds, ocispec.Bind{Source: filepath.Join(r.declaredPath(run), strconv.Itoa(i)), Destination: name})
		}
	}
	if len(binds) == 0 {
		return nil, nil
	}
	if err := volumes.RemoveTree(r.declaredPath(run)); err != nil {
		return nil, err
	}
	return binds, r.withImage(ctx, run.Pod, image, func(root string) error {
		for _, bind := range binds {
			if err := fillFromImage(root, bind); err != nil {
				return fmt.Errorf("fill the image's volume %q: %w", bind.Destination, err)
			}
		}
		return nil
	})
}

// withImage mounts an image for as long as read takes, among the pod's own mounts, where a crash cannot lose it.
func (r *Runtime) withImage(ctx context.Context, pod *v1.Pod, image images.Image, read func(root string) error) error {
	root := filepath.Join(r.volumes(pod).MountDir, "image")
	if err := volumes.RemoveTree(root); err != nil {
		return err
	}
	if err := r.mountView(ctx, pod, image, root); err != nil {
		return fmt.Errorf("mount the image: %w", err)
	}
	return errors.Join(read(root), volumes.RemoveTree(root))
}

func fillFromImage(root string, bind ocispec.Bind) error {
	from, err := tree.RootPath(root, bind.Destination) // links stay inside the image
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(bind.Source, 0o700), os.Chmod(bind.Source, 0o755)); err != nil {
		return err
	}
	if _, err := os.Stat(from); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return tree.CopyDir(bind.Source, from, tree.WithAllowXAttrErrors())
}
