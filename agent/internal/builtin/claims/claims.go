// Package claims binds each PersistentVolumeClaim to a PersistentVolume or to
// a folder on the node, and remembers the binding until [Book.Remove]. A claim
// is never bound twice, so it cannot get an empty folder in place of a lost one.
//
// Read [Book.Want] first, then match.go. [Book.Obstacle] never blocks. Other
// calls wait for the agent's own disk, and only [Book.List] looks at a PersistentVolume.
package claims

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/status/cache"
)

type key = types.NamespacedName

func keyOf(claim *v1.PersistentVolumeClaim) key {
	return key{Namespace: claim.Namespace, Name: claim.Name}
}

// Config connects the book to the rest of the agent.
type Config struct {
	// RecordDir is apart from DataDir, so that the loss of a folder, or of its disk, shows.
	RecordDir, DataDir string
	// Pods returns the pods on the node, with their status.
	Pods func() []*v1.Pod
	// Changed is called when [Book.Obstacle] may have another answer.
	Changed func()
}

// Wanted is what should exist. Its objects are valid, and are not changed.
type Wanted struct {
	Claims  []*v1.PersistentVolumeClaim
	Volumes []*v1.PersistentVolume
	// Pods decide when a claim gets a folder. Until one needs it, a PersistentVolume may still turn up.
	Pods []*v1.Pod
}

// Book is safe for concurrent use.
type Book struct {
	// Claims and Volumes are as the Kubernetes API shows them.
	Claims  *cache.Store[*v1.PersistentVolumeClaim]
	Volumes *cache.Store[*v1.PersistentVolume]

	cfg       Config
	obstacles atomic.Pointer[map[key]error] // of every wanted claim; nil for one that can be used
	failed    chan struct{}                 // a binding could not be written

	mu      sync.Mutex // keeps the records in step with the disk
	wanted  Wanted
	told    bool // Want has been called
	records map[key]record
	damaged map[string]bool   // by the record's name
	holders map[key]types.UID // the pod that last used a claim
}

// Open reads the records. It refuses those of a newer release.
func Open(cfg Config) (*Book, error) {
	b := &Book{
		Claims: cache.New[*v1.PersistentVolumeClaim](), Volumes: cache.New[*v1.PersistentVolume](),
		cfg: cfg, failed: make(chan struct{}, 1), records: map[key]record{}, damaged: map[string]bool{}, holders: map[key]types.UID{},
	}
	b.obstacles.Store(&map[key]error{})
	return b, b.readRecords()
}

// Want binds the claims that can be bound. One that is no longer wanted keeps its binding and its data.
func (b *Book) Want(wanted Wanted) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wanted, b.told = wanted, true
	b.settle()
}

// Retry repeats the last Want, every so often, while a full or failing disk keeps it from writing a binding. It returns when ctx ends.
func (b *Book) Retry(ctx context.Context, every time.Duration) {
	var due <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.failed:
			if due == nil {
				due = time.After(every)
			}
		case <-due:
			due = nil
			b.mu.Lock()
			b.settle()
			b.mu.Unlock()
		}
	}
}

func (b *Book) settle() {
	owners, needed, obstacles := map[string]key{}, map[key]bool{}, map[key]error{}
	for _, claim := range slices.Backward(b.wanted.Claims) {
		owners[claim.Spec.VolumeName] = keyOf(claim)
	}
	for k, r := range b.records {
		owners[r.Volume] = k
	}
	for _, pod := range b.wanted.Pods {
		for _, k := range claimsOf(pod) {
			needed[k] = true
		}
	}
	for _, claim := range b.wanted.Claims {
		k := keyOf(claim)
		if _, bound := b.records[k]; !bound {
			obstacles[k] = b.bind(claim, owners, needed[k])
		}
		if r, bound := b.records[k]; bound {
			owners[r.Volume], obstacles[k] = k, b.check(claim, r)
		}
	}
	b.obstacles.Store(&obstacles)
	b.publish()
	b.cfg.Changed()
}

func (b *Book) bind(claim *v1.PersistentVolumeClaim, owners map[string]key, needed bool) error {
	k := keyOf(claim)
	if b.damaged[recordName(k)] {
		return fmt.Errorf("its record is damaged; restore %s, or delete that file and restart the agent to bind the claim anew", b.recordPath(k))
	}
	volume, err := choose(claim, b.wanted.Volumes, owners)
	r := record{Namespace: k.Namespace, Name: k.Name, UID: types.UID(uuid.NewString()), Bound: time.Now().UTC().Truncate(time.Second)}
	switch {
	case err != nil:
		return err
	case volume != nil:
		r.Volume = volume.Name
	case !needed:
		return errNoConsumer
	default:
		err = b.makeFolder(k)
	}
	if err == nil {
		err = b.save(r)
	}
	if err != nil {
		select {
		case b.failed <- struct{}{}:
		default:
		}
	}
	return err
}

var errNoConsumer = errors.New("it gets a folder when a pod first uses it")

// check says why a bound claim cannot be used.
func (b *Book) check(claim *v1.PersistentVolumeClaim, r record) error {
	if named := claim.Spec.VolumeName; named != "" && named != r.volumeName() {
		return fmt.Errorf(`it names the volume %q but is bound to %q; "podherd claims rm" ends that binding`, named, r.volumeName())
	} else if volume := b.volumeOf(r); volume == nil {
		return fmt.Errorf("its persistentvolume %q is no longer in the manifests", r.Volume)
	} else if mode := modeOf(volume.Spec.VolumeMode); mode != modeOf(claim.Spec.VolumeMode) {
		return fmt.Errorf(`it is bound to %q, which has volumeMode %s; "podherd claims rm" ends that binding`, r.volumeName(), mode)
	}
	return nil
}

// Obstacle says why a pod must wait for its claims, or returns nil.
func (b *Book) Obstacle(pod *v1.Pod) error {
	for _, k := range claimsOf(pod) {
		if err := b.obstacle(k); err != nil {
			return err
		}
	}
	return nil
}

func (b *Book) obstacle(k key) error {
	if err, wanted := (*b.obstacles.Load())[k]; !wanted {
		return fmt.Errorf("persistentvolumeclaim %q not found", k.Name)
	} else if err != nil {
		return fmt.Errorf("persistentvolumeclaim %q cannot be used: %w", k.Name, err)
	}
	return nil
}

// Use says where a claim's data is, for a pod that is about to mount it.
// firstUse is set if a hostPath may still be created; call it once it exists.
func (b *Book) Use(pod *v1.Pod, name string) (volume v1.PersistentVolumeSpec, firstUse func() error, err error) {
	k := key{Namespace: pod.Namespace, Name: name}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.obstacle(k); err != nil {
		return volume, nil, err
	}
	if rival := b.rival(pod, k); rival != nil {
		return volume, nil, fmt.Errorf("persistentvolumeclaim %q is ReadWriteOncePod, and pod %s is using it", name, rival.Name)
	}
	b.holders[k] = pod.UID
	r := b.records[k]
	volume = b.volumeOf(r).Spec
	switch source := volume.HostPath; {
	case source == nil || source.Path == r.Used:
	case r.Used != "": // the claim has data, so an edited path must lead to it and is never created
		r.Used = source.Path
		err = b.save(r)
	default:
		firstUse = func() error {
			b.mu.Lock()
			defer b.mu.Unlock()
			r.Used = source.Path
			return b.save(r)
		}
	}
	return volume, firstUse, err
}

// rival returns the pod that has a claim to itself. After a restart of the agent only its status shows that.
func (b *Book) rival(pod *v1.Pod, k key) *v1.Pod {
	if !slices.Contains(b.claim(k).Spec.AccessModes, v1.ReadWriteOncePod) {
		return nil
	}
	for _, other := range b.cfg.Pods() {
		ended := other.Status.Phase == v1.PodSucceeded || other.Status.Phase == v1.PodFailed
		holder, known := b.holders[k]
		if other.UID != pod.UID && !ended && slices.Contains(claimsOf(other), k) && (holder == other.UID || !known && other.Status.PodIP != "") {
			return other
		}
	}
	return nil
}

// claim returns nil if it is not wanted.
func (b *Book) claim(k key) *v1.PersistentVolumeClaim {
	if i := slices.IndexFunc(b.wanted.Claims, func(c *v1.PersistentVolumeClaim) bool { return keyOf(c) == k }); i >= 0 {
		return b.wanted.Claims[i]
	}
	return nil
}

// known lists the claims that are wanted or bound.
func (b *Book) known() []key {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(b.records)), maps.Keys(*b.obstacles.Load()))
	slices.SortFunc(keys, func(a, b key) int { return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name)) })
	return slices.Compact(keys)
}
