// Package claims binds each PersistentVolumeClaim to a PersistentVolume or to
// a folder on the node, and remembers the binding until [Binder.Remove]. A claim
// is never bound twice, so it cannot get an empty folder in place of a lost one.
//
// [Binder.Want] decides, in memory, and [Binder.Run] writes the new bindings. No
// lock that two claims share is held during I/O. Read [Binder.update] first, then match.go.
package claims

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/locker"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/state"
	"podherd/internal/sorting"
	"podherd/lifecycle"
)

// retryPeriod is how often a record that could not be read or written is tried again.
const retryPeriod = 10 * time.Second

type key = types.NamespacedName

// Config connects claims to the rest of the agent.
type Config struct {
	// RecordDir is apart from DataDir, so that the loss of a folder, or of its disk, is noticed.
	RecordDir, DataDir string
	// Pods returns the pods on the node, with their status.
	Pods func() []*v1.Pod
	// Publish replaces the objects that the API serves. It must not block.
	Publish func([]*v1.PersistentVolumeClaim, []*v1.PersistentVolume)
	// RuleChanged is called when [Binder.Rule] may have another answer. It must not block.
	RuleChanged func()
}

// Binder is safe for concurrent use.
type Binder struct {
	cfg       Config
	useErrors atomic.Pointer[map[key]error] // why each wanted claim cannot be used; nil if it can
	woken     chan struct{}
	loaded    chan struct{} // closed by the first Want
	files     locker.Locker // by claim: held while a bound claim's record or folder is changed

	mu       sync.Mutex
	wanted   desired.Storage
	claims   map[key]*v1.PersistentVolumeClaim // those of wanted; nil before the first Want
	records  map[key]record
	unsaved  map[key]record    // bindings that Run is to write
	failed   map[key]error     // those that it could not, until the next retry
	unusable map[string]error  // records that are damaged or cannot be read, by their name
	holders  map[key]types.UID // the pod that last used a claim
}

// Open reads the records. It refuses those of a newer release.
func Open(cfg Config) (*Binder, error) {
	b := &Binder{
		cfg: cfg, woken: make(chan struct{}, 1), loaded: make(chan struct{}), records: map[key]record{}, unsaved: map[key]record{},
		failed: map[key]error{}, unusable: map[string]error{}, holders: map[key]types.UID{},
	}
	b.useErrors.Store(&map[key]error{})
	paths, err := state.ReadDir(cfg.RecordDir)
	if err != nil {
		return nil, fmt.Errorf("read the records of claims: %w", err)
	}
	for _, path := range paths {
		if !strings.HasSuffix(path, ".json") {
			continue
		}
		if err := b.load(filepath.Base(path)); errors.Is(err, state.ErrNewer) {
			return nil, err
		}
	}
	return b, nil
}

// Want says what should exist, and does not block. A claim that is no longer wanted keeps its binding and its data.
func (b *Binder) Want(wanted desired.Storage) {
	b.change(func() {
		if b.claims == nil {
			close(b.loaded)
		}
		b.wanted, b.claims = wanted, make(map[key]*v1.PersistentVolumeClaim, len(wanted.Claims))
		for _, claim := range wanted.Claims {
			b.claims[desired.NameOf(claim)] = claim
		}
	})
}

func (b *Binder) change(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if do(); b.claims != nil {
		b.update()
	}
}

var (
	errNoConsumer = errors.New("it gets a folder when a pod first uses it")
	errBinding    = errors.New("it is being bound")
)

// update chooses a volume for each claim that can have one, and publishes the result.
func (b *Binder) update() {
	owners, needed, useErrors := map[string]key{}, map[key]bool{}, map[key]error{}
	for _, claim := range slices.Backward(b.wanted.Claims) {
		owners[claim.Spec.VolumeName] = desired.NameOf(claim)
	}
	for _, bindings := range []map[key]record{b.records, b.unsaved} {
		for k, r := range bindings {
			owners[r.Volume] = k
		}
	}
	for _, pod := range b.wanted.Pods {
		for _, k := range claimsOf(pod) {
			needed[k] = true
		}
	}
	for _, claim := range b.wanted.Claims {
		k := desired.NameOf(claim)
		if r, bound := b.records[k]; bound {
			useErrors[k] = b.check(claim, r)
		} else {
			useErrors[k] = b.bind(claim, owners, needed[k])
		}
	}
	if len(b.unsaved) > 0 {
		select {
		case b.woken <- struct{}{}:
		default:
		}
	}
	before := b.useErrors.Swap(&useErrors)
	b.publish()
	if !maps.EqualFunc(*before, useErrors, func(a, b error) bool { return fmt.Sprint(a) == fmt.Sprint(b) }) {
		b.cfg.RuleChanged()
	}
}

// bind asks Run to write a binding, and returns why the claim cannot be used yet.
func (b *Binder) bind(claim *v1.PersistentVolumeClaim, owners map[string]key, needed bool) error {
	k := desired.NameOf(claim)
	if _, pending := b.unsaved[k]; pending {
		return errBinding
	} else if err := b.unusable[recordName(k)]; state.Unreadable(err) {
		return fmt.Errorf("its record cannot be read: %w", err)
	} else if err != nil {
		return fmt.Errorf("its record is damaged; restore %s, or delete that file to bind the claim anew", b.recordPath(k))
	}
	volume, err := choose(claim, b.wanted.Volumes, owners)
	if err != nil {
		return err
	} else if volume == nil && !needed {
		return errNoConsumer
	} else if b.failed[k] != nil {
		return b.failed[k]
	}
	r := record{Namespace: k.Namespace, Name: k.Name, UID: claim.UID, Created: claim.CreationTimestamp.UTC(), Bound: time.Now().UTC().Truncate(time.Second)}
	if volume != nil {
		r.Volume, owners[volume.Name] = volume.Name, k
	}
	b.unsaved[k] = r
	return errBinding
}

// check says why a bound claim cannot be used.
func (b *Binder) check(claim *v1.PersistentVolumeClaim, r record) error {
	if named := claim.Spec.VolumeName; named != "" && named != r.volumeName() {
		return fmt.Errorf(`it names the volume %q but is bound to %q; "podherd claims rm" ends that binding`, named, r.volumeName())
	} else if volume := b.volumeOf(r); volume == nil {
		return fmt.Errorf("its persistentvolume %q is no longer in the manifests", r.Volume)
	} else if mode := modeOf(volume.Spec.VolumeMode); mode != modeOf(claim.Spec.VolumeMode) {
		return fmt.Errorf(`it is bound to %q, which has volumeMode %s; "podherd claims rm" ends that binding`, r.volumeName(), mode)
	}
	return nil
}

// known lists the claims that are wanted or bound.
func (b *Binder) known() []key {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(b.records)), maps.Keys(*b.useErrors.Load()))
	sorting.Sort(keys, func(a, b key) int { return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name)) })
	return slices.Compact(keys)
}

func (b *Binder) useError(k key) error {
	if err, wanted := (*b.useErrors.Load())[k]; !wanted {
		return fmt.Errorf("persistentvolumeclaim %q not found", k.Name)
	} else if err != nil {
		return fmt.Errorf("persistentvolumeclaim %q cannot be used: %w", k.Name, err)
	}
	return nil
}

// Rule holds a pod whose claims cannot be used. It does not block.
func (b *Binder) Rule(pod *v1.Pod) (held lifecycle.Held) {
	for _, k := range claimsOf(pod) {
		if err := b.useError(k); errors.Is(err, errBinding) { // a moment's wait, and no fault
			held.Message = fmt.Sprintf("waiting for persistentvolumeclaim %q to be bound", k.Name)
		} else if err != nil {
			return lifecycle.Held{Reason: lifecycle.ReasonUnschedulable, Message: err.Error()}
		}
	}
	return held
}
