package metrics

import (
	"context"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/node"
	"podherd/lifecycle/podspec"
	"podherd/runtime"
)

const (
	// walkPeriod is how long a pod's disk usage is reused. Measuring it reads every folder.
	walkPeriod = time.Minute
	// walkPatience is how long a request waits for that, before it takes what is known.
	walkPatience = 2 * time.Second
)

// VolumeUse is the room and the use of a volume that is a filesystem of its own.
type VolumeUse = struct {
	Disk node.Disk
	Used runtime.DiskUsage
}

// podDisks is a pod's use of storage. It never changes once it is shared.
type podDisks struct {
	runtime.StorageUsage
	// filesystems are those of the volumes that have their own.
	filesystems map[string]VolumeUse
	at          time.Time
	// containers is how many ran.
	containers int
	// early says that a CSI driver had not answered yet.
	early bool
}

// walks keeps the last measure of each pod. One goroutine at most makes new ones.
type walks struct {
	mu    sync.Mutex
	known map[types.UID]podDisks
	done  chan struct{} // nil unless a walk is under way
}

// disksOf has no entry for a pod whose first walk has not ended yet.
func (r *Reporter) disksOf(ctx context.Context, pods []podReading) map[types.UID]podDisks {
	awaitWalk(ctx, r.walkIfDue(ctx, pods))
	r.walks.mu.Lock()
	defer r.walks.mu.Unlock()
	return maps.Clone(r.walks.known)
}

func (r *Reporter) walkIfDue(ctx context.Context, pods []podReading) <-chan struct{} {
	w := &r.walks
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.done != nil {
		return w.done
	}
	before := w.known
	w.known = map[types.UID]podDisks{}
	var due []podReading
	for _, p := range pods {
		last, known := before[p.pod.UID]
		if known {
			w.known[p.pod.UID] = last
		}
		if len(p.containers) > 0 && (time.Since(last.at) >= walkPeriod || last.containers < len(p.containers) || last.early) {
			due = append(due, p)
		}
	}
	done := make(chan struct{})
	w.done = done
	ctx = untilStopped(ctx, r.Stopped, done)
	go func() {
		for _, p := range due {
			disks := r.walk(ctx, p)
			w.mu.Lock()
			w.known[p.pod.UID] = disks
			w.mu.Unlock()
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.done = nil
		close(done)
	}()
	return done
}

func awaitWalk(ctx context.Context, done <-chan struct{}) {
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(walkPatience):
	}
}

// untilStopped returns the context of a walk, which may outlast the request that began it.
func untilStopped(request context.Context, stopped, done <-chan struct{}) context.Context {
	ctx, cancel := context.WithCancel(context.WithoutCancel(request))
	go func() {
		select {
		case <-stopped:
		case <-done:
		}
		cancel()
	}()
	return ctx
}

// walk returns as much as could be measured. Eviction reports what cannot.
func (r *Reporter) walk(ctx context.Context, p podReading) podDisks {
	type sizes = map[string]runtime.DiskUsage
	var mu sync.Mutex // a count may come late
	emptyDirs, layers, logs := sizes{}, sizes{}, sizes{}
	_ = r.Runtime.PodStorage(ctx, p.pod, true, func(part runtime.StorageUsage) {
		mu.Lock()
		defer mu.Unlock()
		maps.Copy(emptyDirs, part.EmptyDirs)
		maps.Copy(layers, part.Layers)
		maps.Copy(logs, part.Logs)
	})
	disks := podDisks{filesystems: map[string]VolumeUse{}, containers: len(p.containers)}
	var ofDrivers map[string]*VolumeUse
	if r.DriverStats != nil {
		ofDrivers, disks.early = r.DriverStats(ctx, p.pod)
	}
	for name, use := range ofDrivers {
		if use != nil {
			disks.filesystems[name] = *use
		}
	}
	for name, path := range r.Runtime.VolumeMounts(p.pod) {
		if _, hasDriver := ofDrivers[name]; hasDriver {
			continue
		}
		if disk, err := r.Disk(path); err == nil {
			disks.filesystems[name] = VolumeUse{disk, usedOf(disk)}
		}
	}
	mu.Lock()
	defer mu.Unlock()
	disks.StorageUsage, disks.at = runtime.StorageUsage{EmptyDirs: maps.Clone(emptyDirs), Layers: maps.Clone(layers), Logs: maps.Clone(logs)}, time.Now()
	return disks
}

// ephemeral is what counts against the pod's ephemeral-storage.
func (d podDisks) ephemeral() (sum runtime.DiskUsage) {
	for _, parts := range []map[string]runtime.DiskUsage{d.EmptyDirs, d.Layers, d.Logs} {
		for _, part := range parts {
			sum.Bytes, sum.Inodes = sum.Bytes+part.Bytes, sum.Inodes+part.Inodes
		}
	}
	return sum
}

func usedOf(disk node.Disk) runtime.DiskUsage {
	return runtime.DiskUsage{Bytes: disk.Bytes.Capacity - disk.Bytes.Available, Inodes: disk.Inodes.Capacity - disk.Inodes.Available}
}

// claimOf returns "" for a volume that is no claim.
func claimOf(pod *v1.Pod, volume string) string {
	for _, v := range pod.Spec.Volumes {
		if v.Name == volume && v.PersistentVolumeClaim != nil {
			return v.PersistentVolumeClaim.ClaimName
		} else if v.Name == volume && v.Ephemeral != nil {
			return podspec.EphemeralClaim(pod, v)
		}
	}
	return ""
}
