package metrics

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/node"
	"podherd/internal/apitypes"
	"podherd/runtime"
)

// walkRest is how many times its own length a claim's walk is reused for, if that is more than walkPeriod.
const walkRest = 100

// ClaimFolders measures the claims of the manifests that are folders of the node, whether or not a pod uses them.
type ClaimFolders struct {
	// List leaves out block devices.
	List func() []apitypes.Claim
	Walk func(ctx context.Context, dir string) (runtime.DiskUsage, error)

	mu    sync.Mutex
	sizes map[string]folderSize // by folder
	done  chan struct{}         // nil unless a walk is under way
}

type folderSize struct {
	runtime.DiskUsage
	known bool
	due   time.Time
}

type claimFolder struct {
	apitypes.Claim
	disk filesystem
	// whole says that the folder is a filesystem of its own, which needs no walk.
	whole bool
}

func claimLabels(namespace, name string) string {
	return label("namespace", namespace) + label("persistentvolumeclaim", name)
}

func (r *Reporter) addClaims(ctx context.Context, p *exposition) error {
	covered := map[string]bool{}
	if r.Claims != nil {
		folders := r.claimFolders()
		sizes := r.Claims.sizesOf(ctx, r.Stopped, folders)
		for _, f := range folders {
			of := subject{p, "kubelet_volume_stats_", claimLabels(f.Namespace, f.Name)}
			if covered[of.labels] = true; f.disk == nil {
				continue
			}
			addRoom(of, *f.disk)
			if f.whole {
				addUsed(of, usedOf(*f.disk))
			} else if size := sizes[f.Location]; size.known {
				addUsed(of, size.DiskUsage)
			}
		}
	}
	r.addMountedClaims(ctx, p, covered)
	return nil
}

// addMountedClaims adds those that can be measured only where a pod has them mounted: NFS shares, and a cluster's.
func (r *Reporter) addMountedClaims(ctx context.Context, p *exposition, covered map[string]bool) {
	labelsOf := func(pod *v1.Pod, volume string) (labels string, wanted bool) {
		claim := claimOf(pod, volume)
		labels = claimLabels(pod.Namespace, claim)
		return labels, claim != "" && !covered[labels]
	}
	if !slices.ContainsFunc(r.Pods(), func(pod *v1.Pod) bool {
		return slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool { _, wanted := labelsOf(pod, v.Name); return wanted })
	}) {
		return
	}
	pods := r.readPods()
	measured := r.disksOf(ctx, pods)
	for _, pod := range pods {
		for volume, use := range measured[pod.pod.UID].filesystems {
			if labels, wanted := labelsOf(pod.pod, volume); wanted {
				of := subject{p, "kubelet_volume_stats_", labels}
				addRoom(of, use.Disk)
				addUsed(of, use.Used)
			}
		}
	}
}

func addRoom(of subject, disk node.Disk) {
	const holder = " of the filesystem that holds the claim."
	of.gauge("capacity_bytes", "Size"+holder, float64(disk.Bytes.Capacity))
	of.gauge("available_bytes", "Free bytes"+holder, float64(disk.Bytes.Available))
	of.gauge("inodes", "Inodes"+holder, float64(disk.Inodes.Capacity))
	of.gauge("inodes_free", "Free inodes"+holder, float64(disk.Inodes.Available))
}

func addUsed(of subject, used runtime.DiskUsage) {
	of.gauge("used_bytes", "Bytes used in the claim.", float64(used.Bytes))
	of.gauge("inodes_used", "Inodes used in the claim.", float64(used.Inodes))
}

// claimFolders asks all filesystems at once, so that several dead ones cost one timeout.
func (r *Reporter) claimFolders() (folders []claimFolder) {
	for _, claim := range r.Claims.List() {
		if filepath.IsAbs(claim.Location) && claim.Status != string(v1.VolumeReleased) {
			folders = append(folders, claimFolder{Claim: claim})
		}
	}
	var asking sync.WaitGroup
	for i := range folders {
		if f := &folders[i]; reachable(f.Claim) {
			asking.Go(func() {
				if f.disk = r.filesystemOf(f.Location); f.disk != nil {
					// A btrfs subvolume has its own device number, but reports the whole disk.
					above := r.filesystemOf(filepath.Dir(f.Location))
					f.whole = above != nil && above.Device != f.disk.Device && above.Bytes.Capacity != f.disk.Bytes.Capacity
				}
			})
		}
	}
	asking.Wait()
	return folders
}

// sizesOf starts the walks that are due, unless some are under way, and waits a little for those that it starts.
func (c *ClaimFolders) sizesOf(ctx context.Context, stopped <-chan struct{}, folders []claimFolder) map[string]folderSize {
	c.mu.Lock()
	before, done := c.sizes, make(chan struct{})
	c.sizes = map[string]folderSize{}
	var due []string
	for _, f := range folders {
		c.sizes[f.Location] = before[f.Location]
		if f.disk != nil && !f.whole && !time.Now().Before(before[f.Location].due) {
			due = append(due, f.Location)
		}
	}
	if c.done == nil && len(due) > 0 {
		c.done = done
		go c.walk(untilStopped(ctx, stopped, done), due)
	} else {
		close(done)
	}
	c.mu.Unlock()

	awaitWalk(ctx, done)
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.sizes)
}

func (c *ClaimFolders) walk(ctx context.Context, dirs []string) {
	for _, dir := range dirs {
		began := time.Now()
		usage, err := c.Walk(ctx, dir)
		c.mu.Lock()
		c.sizes[dir] = folderSize{usage, err == nil, time.Now().Add(max(walkPeriod, walkRest*time.Since(began)))}
		c.mu.Unlock()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.done)
	c.done = nil
}
