// Package csi has CSI drivers mount the volumes of a cluster's pods, and undo that. Read
// [Volumes] first, then volume.go, publish.go and unpublish.go. [Drivers] knows the drivers.
//
// Each volume has one goroutine, which alone calls the driver about it, and saves what a call
// may leave behind before it makes the call. Pods only wait for that goroutine, and never for
// longer than a few seconds at a time. Nothing here deletes a folder that is not empty.
package csi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/internal/apiserver"
	"podherd/runtime"
)

// waitTimeout is how long a pod waits before it says for what. The work goes on.
const waitTimeout = 10 * time.Second

// Config connects [Volumes] to the rest of the agent.
type Config struct {
	// Root is the kubelet's folder, and Dir the one for the records.
	Root, Dir        string
	NodeName, BootID string
	// Client is nil on a node that has left its cluster.
	Client *apiserver.Client
	// Node returns nil until the Node has been seen.
	Node func() *v1.Node
	// WriteNode returns once the Node's status has [Volumes.InUse].
	WriteNode func(context.Context) error
	// Leaving says that a driver which is away will not come back.
	Leaving func() bool
	// Published is told of a pod that need wait no longer.
	Published func(types.UID)
	// ApplyFSGroup is for a volume that is published again under a pod that has started.
	ApplyFSGroup func(ctx context.Context, pod *v1.Pod, path string) error
	// MakeRoom is called before each write.
	MakeRoom func(forRemoval bool)
	// Record and WarnNode record events.
	Record   func(pod *v1.Pod, eventType, reason, message string)
	WarnNode func(reason, message string)
	Logger   *slog.Logger
}

// Volumes are the CSI volumes on this node. It is a status sink, and safe for concurrent use.
type Volumes struct {
	Drivers *Drivers
	cfg     Config
	workers sync.WaitGroup
	stopped chan struct{}

	mu      sync.Mutex
	life    context.Context // nil until Run
	volumes map[volumeID]*volume
	// changed is closed and replaced when something happens that a pod may be waiting for.
	changed chan struct{}
}

// Open reads the records. It fails only for those of a newer release.
func Open(cfg Config) (*Volumes, error) {
	v := &Volumes{cfg: cfg, volumes: map[volumeID]*volume{}, changed: make(chan struct{}), stopped: make(chan struct{})}
	v.Drivers = newDrivers(cfg, v.wakeAll)
	return v, v.load()
}

// Run calls the drivers until ctx ends. The volumes then stay as they are.
func (v *Volumes) Run(ctx context.Context) {
	v.change(func() {
		v.life = ctx
		for _, w := range v.volumes {
			v.start(w)
		}
	})
	if v.cfg.Client != nil {
		v.Drivers.announce(ctx)
	}
	<-ctx.Done()
	v.change(func() { close(v.stopped) })
	v.workers.Wait()
}

// start needs the lock.
func (v *Volumes) start(w *volume) {
	if ctx := v.life; ctx != nil && ctx.Err() == nil {
		v.workers.Go(func() { w.run(ctx) })
	}
}

// change runs do with the lock held, and has those who wait look again.
func (v *Volumes) change(do func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	do()
	close(v.changed)
	v.changed = make(chan struct{})
}

// await returns the error of look, once that is final or time is up. look has the lock.
func (v *Volumes) await(ctx context.Context, timeout time.Duration, look func() (final bool, err error)) error {
	for timeUp := time.After(timeout); ; {
		v.mu.Lock()
		final, err := look()
		changed := v.changed
		if v.mu.Unlock(); final {
			return err
		}
		select {
		case <-changed:
			continue
		case <-timeUp:
		case <-ctx.Done():
		case <-v.stopped:
		}
		return err
	}
}

// usesOf needs the lock.
func (v *Volumes) usesOf(pod types.UID) (uses []*use) {
	for _, w := range v.volumes {
		for _, u := range w.uses {
			if u.Pod.UID == pod {
				uses = append(uses, u)
			}
		}
	}
	return uses
}

// Publish returns where a driver has mounted one of a pod's volumes, or why it has not yet. claimed is empty for an inline volume.
func (v *Volumes) Publish(ctx context.Context, pod *v1.Pod, source v1.Volume, claimed runtime.ClaimedVolume) (runtime.DriverVolume, error) {
	id, wanted := requestOf(v.cfg.Root, pod, source, claimed)
	var u *use
	v.change(func() {
		if slices.ContainsFunc(v.usesOf(pod.UID), func(other *use) bool { return other.Path == wanted.Path && v.volumes[id] != other.volume }) {
			return
		}
		w := v.volumes[id]
		if w == nil {
			w = v.add(record{volumeID: id})
			v.start(w)
		}
		if u = w.uses[wanted.Path]; u == nil {
			u = w.addUse(target{request: wanted})
		}
		u.pod = pod
		u.ask(wanted)
	})
	if u == nil {
		return runtime.DriverVolume{}, errors.New("an inline CSI volume of the pod has the name of one of its PersistentVolumes, and so its folder; rename the inline one")
	}
	return v.awaitPublished(ctx, u)
}

// Check is for the start of a container. If the mount of that volume of the pod has gone, it waits for a new one.
func (v *Volumes) Check(ctx context.Context, pod *v1.Pod, name string) error {
	v.mu.Lock()
	uses := slices.DeleteFunc(v.usesOf(pod.UID), func(u *use) bool {
		return !slices.Contains(u.Names, name) || u.ended || u.asked == nil && u.published == nil
	})
	if v.mu.Unlock(); len(uses) == 0 {
		return nil
	}
	if _, err := v.awaitPublished(ctx, uses[0]); err != nil {
		return fmt.Errorf("volume %q is no longer mounted: %w", name, err)
	}
	return nil
}

func (v *Volumes) awaitPublished(ctx context.Context, u *use) (published runtime.DriverVolume, err error) {
	v.mu.Lock()
	last := u.published
	if v.mu.Unlock(); last != nil && last.Mounted && surelyUnmounted(last.Path) { // the pod would write to the node's disk
		v.change(func() {
			if u.published == last {
				u.published, u.asked = nil, &last.request
				u.volume.wake()
			}
		})
	}
	err = v.await(ctx, waitTimeout, func() (bool, error) {
		if u.ended {
			return true, errors.New("it is still being unpublished for an earlier run of the pod")
		} else if u.published != nil {
			published = runtime.DriverVolume{Path: u.Path, ApplyFSGroup: u.published.ApplyFSGroup}
			return true, nil
		}
		return u.outcome()
	})
	return published, err
}

// Unpublish undoes Publish for all the volumes of a pod that has no sandbox, or says what it still waits for.
func (v *Volumes) Unpublish(ctx context.Context, pod *v1.Pod) error {
	v.change(func() { v.end(pod.UID) })
	return v.await(ctx, waitTimeout, func() (final bool, err error) {
		for _, u := range v.usesOf(pod.UID) {
			failed, why := u.outcome()
			if err = fmt.Errorf("UnmountVolume.TearDown failed for volume %q : %w", u.Names[0], why); failed {
				return true, err
			}
		}
		return err == nil, err
	})
}

// end needs the lock.
func (v *Volumes) end(pod types.UID) {
	for _, u := range v.usesOf(pod) {
		if !u.ended {
			u.ended, u.failure = true, nil
			u.volume.wake()
		}
	}
}

// Observe unpublishes the volumes of a pod that has finished. A change of its annotations has them refreshed, as under the kubelet.
func (v *Volumes) Observe(observed desired.Observed) {
	pod := observed.Pod
	v.mu.Lock()
	defer v.mu.Unlock()
	if observed.Idle && desired.Finished(pod) {
		v.end(pod.UID)
	}
	for _, u := range v.usesOf(pod.UID) {
		if u.pod != nil && !maps.Equal(u.pod.Annotations, pod.Annotations) {
			u.volume.refreshDue = true
			u.volume.wake()
		}
		u.pod = pod
	}
}

// Forget does nothing: a pod goes only after [Volumes.Unpublish].
func (v *Volumes) Forget(*v1.Pod) {}

// Has reports whether a pod has a volume.
func (v *Volumes) Has(pod types.UID) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.usesOf(pod)) > 0
}

// Pods lists those that have a volume, with only a namespace, name and UID.
func (v *Volumes) Pods() []*v1.Pod {
	v.mu.Lock()
	defer v.mu.Unlock()
	pods := map[types.UID]*v1.Pod{}
	for _, w := range v.volumes {
		for _, u := range w.uses {
			pods[u.Pod.UID] = u.Pod.object()
		}
	}
	return slices.Collect(maps.Values(pods))
}

func (p podInfo) object() *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name, UID: p.UID}}
}

// InUse names the volumes that must not be detached.
func (v *Volumes) InUse() (names []v1.UniqueVolumeName) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for id, w := range v.volumes {
		if w.listed {
			names = append(names, id.uniqueName())
		}
	}
	slices.Sort(names)
	return names
}

// NodeChanged is for a Node that is new, or has other volumes attached. It does not block.
func (v *Volumes) NodeChanged() {
	v.Drivers.nodeChanged()
	v.wakeAll()
}

func (v *Volumes) wakeAll() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, w := range v.volumes {
		w.wake()
	}
}
