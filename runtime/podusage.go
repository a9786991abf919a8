package runtime

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
	"podherd/runtime/internal/volumes"
)

// measureTimeout bounds the wait for containerd or the log folder, so that neither holds up the measuring of the rest.
const measureTimeout = 2 * time.Second

// DiskUsage is what some files take of their filesystem, in Bytes and Inodes.
type DiskUsage = volumes.Size

// StorageUsage is a pod's ephemeral storage.
type StorageUsage struct {
	EmptyDirs map[string]DiskUsage // those on disk, by volume
	// Layers and Logs are by container. They are those of its latest run.
	Layers, Logs map[string]DiskUsage
}

// PodMemory returns the memory of a pod or, given nil, of all pods, less the caches that the kernel can drop. It is 0 without a sandbox.
func (r *Runtime) PodMemory(pod *v1.Pod) (int64, error) {
	if pod == nil {
		return zeroIfMissing(r.cgroups.PodMemory(""))
	}
	return zeroIfMissing(r.cgroups.PodMemory(string(pod.UID)))
}

// PodPIDs counts a pod's processes and threads or, given nil, those of all pods.
func (r *Runtime) PodPIDs(pod *v1.Pod) (int64, error) {
	if pod == nil {
		return zeroIfMissing(r.cgroups.PodPIDs(""))
	}
	return zeroIfMissing(r.cgroups.PodPIDs(string(pod.UID)))
}

func zeroIfMissing(amount int64, err error) (int64, error) {
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	return amount, err
}

// PodStorage walks a pod's files: all of them, or only the emptyDirs that have a sizeLimit.
// It goes by the pod's status. With an error it returns what it could count.
func (r *Runtime) PodStorage(ctx context.Context, pod *v1.Pod, all bool) (usage StorageUsage, failures error) {
	usage = StorageUsage{map[string]DiskUsage{}, map[string]DiskUsage{}, map[string]DiskUsage{}}
	set := r.volumes(pod)
	for _, volume := range set.Scratch() {
		if all || volume.EmptyDir.SizeLimit != nil {
			size, err := volumes.Measure(ctx, set.Path(volume))
			usage.EmptyDirs[volume.Name], failures = size, errors.Join(failures, err)
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if all && status.State.Running != nil {
			run := Run{Pod: pod, Container: status.Name, Number: int(status.RestartCount)}
			layer, layerErr := r.layerUsage(ctx, run.id())
			log, logErr := r.logUsage(run)
			usage.Layers[status.Name], usage.Logs[status.Name], failures = layer, log, errors.Join(failures, layerErr, logErr)
		}
	}
	return usage, failures
}

// FolderUsage walks a folder of the node, such as a claim's. With an error it returns what it had counted.
func (r *Runtime) FolderUsage(ctx context.Context, dir string) (DiskUsage, error) {
	return volumes.Measure(ctx, dir+"/.") // dir itself may be a link
}

func (r *Runtime) logUsage(run Run) (DiskUsage, error) {
	return deadline.Call("measure "+r.cfg.LogDir, measureTimeout, func() (usage DiskUsage, err error) {
		usage.Bytes, usage.Inodes, err = r.logs.Size(run.log())
		return usage, err
	})
}

// writableLayer is the folder that takes what a container writes to its root filesystem.
type writableLayer struct {
	dir string
	// image is the part of it that is a copy of the image. Only without overlayfs is there one.
	image DiskUsage
}

// layerUsage walks the layer itself. That costs far less than a call to containerd, and works while containerd is down.
func (r *Runtime) layerUsage(ctx context.Context, id string) (DiskUsage, error) {
	found, _ := r.layers.Load(id)
	layer, known := found.(writableLayer)
	if !known {
		var err error
		if layer, err = r.findLayer(ctx, id); errdefs.IsNotFound(err) { // the run has ended
			return DiskUsage{}, nil
		} else if err != nil {
			return DiskUsage{}, fmt.Errorf("find the writable layer: %w", err)
		}
		r.layers.Store(id, layer)
	}
	size, err := volumes.Measure(ctx, layer.dir)
	return DiskUsage{Bytes: max(0, size.Bytes-layer.image.Bytes), Inodes: max(0, size.Inodes-layer.image.Inodes)}, err
}

func (r *Runtime) findLayer(ctx context.Context, id string) (writableLayer, error) {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	snapshotter, err := r.conn.Snapshotter(ctx)
	if err != nil {
		return writableLayer{}, err
	}
	service := r.conn.SnapshotService(snapshotter)
	mounts, err := service.Mounts(ctx, id)
	if err != nil {
		return writableLayer{}, err
	} else if len(mounts) != 1 {
		return writableLayer{}, fmt.Errorf("its root filesystem has %d mounts", len(mounts))
	}
	for _, option := range mounts[0].Options {
		if dir, found := strings.CutPrefix(option, "upperdir="); found {
			return writableLayer{dir: dir}, nil
		}
	}
	info, err := service.Stat(ctx, id)
	if err != nil || info.Parent == "" {
		return writableLayer{dir: mounts[0].Source}, err
	}
	image, err := service.Usage(ctx, info.Parent)
	return writableLayer{mounts[0].Source, DiskUsage{Bytes: image.Size, Inodes: image.Inodes}}, err
}
