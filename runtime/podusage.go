package runtime

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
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

// PodStorage walks a pod's files: all of them, or only the emptyDirs that have a sizeLimit. It goes by the pod's status.
// counted is given one part at a time, and a large one again as its count rises. After an error, one call may come late.
func (r *Runtime) PodStorage(ctx context.Context, pod *v1.Pod, all bool, counted func(StorageUsage)) (failures error) {
	set := r.volumes(pod)
	walkEmptyDirs := func(limited bool) {
		for _, volume := range set.Scratch() {
			if (volume.EmptyDir.SizeLimit != nil) == limited {
				progress := func(size DiskUsage) { counted(StorageUsage{EmptyDirs: map[string]DiskUsage{volume.Name: size}}) }
				size, err := volumes.Measure(ctx, set.Path(volume), progress)
				progress(size)
				failures = errors.Join(failures, err)
			}
		}
	}
	if walkEmptyDirs(true); !all {
		return failures
	}
	for _, status := range containerStatuses(pod) {
		if isRunning(status) {
			run := Run{Pod: pod, Container: status.Name, Number: int(status.RestartCount)}
			log, err := r.logUsage(run)
			counted(StorageUsage{Logs: map[string]DiskUsage{status.Name: log}})
			failures = errors.Join(failures, err, r.walkLayer(ctx, run.id(), func(size DiskUsage) {
				counted(StorageUsage{Layers: map[string]DiskUsage{status.Name: size}})
			}))
		}
	}
	walkEmptyDirs(false)
	return failures
}

// FolderUsage walks a folder of the node, such as a claim's. With an error it returns what it had counted.
func (r *Runtime) FolderUsage(ctx context.Context, dir string) (DiskUsage, error) {
	return volumes.Measure(ctx, dir+"/.", nil) // dir itself may be a link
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

// walkLayer walks the layer itself. That costs far less than a call to containerd, and works while containerd is down.
func (r *Runtime) walkLayer(ctx context.Context, id string, counted func(DiskUsage)) error {
	found, _ := r.layers.Load(id)
	layer, known := found.(writableLayer)
	if !known {
		var err error
		if layer, err = r.findLayer(ctx, id); errdefs.IsNotFound(err) { // the run has ended
			return nil
		} else if err != nil {
			return fmt.Errorf("find the writable layer: %w", err)
		}
		r.layers.Store(id, layer)
	}
	progress := func(size DiskUsage) {
		counted(DiskUsage{Bytes: max(0, size.Bytes-layer.image.Bytes), Inodes: max(0, size.Inodes-layer.image.Inodes)})
	}
	size, err := volumes.Measure(ctx, layer.dir, progress)
	progress(size)
	return err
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
