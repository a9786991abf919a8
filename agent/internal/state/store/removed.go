package store

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/state"
)

// removedLimit bounds the pods whose last state and logs outlive them.
const removedLimit = 32

// Removed remembers the pods that were removed last, at most one of each name. It is safe for concurrent use.
type Removed struct {
	dir string

	mu    sync.Mutex
	names []*v1.Pod // oldest first, with names, UID and start time only: the rest stays on disk
}

type removedFile struct {
	Format int       `json:"format"`
	At     time.Time `json:"at"`
	Pod    *v1.Pod   `json:"pod"`
}

// Removed loads the record of pods that have gone. A damaged entry is dropped.
func (s *Store) Removed() *Removed {
	r := &Removed{dir: filepath.Join(s.cfg.StateDir, "departed")}
	paths, err := state.ReadDir(r.dir)
	var files []removedFile
	for _, path := range paths {
		switch file, readErr := state.ReadJSON[removedFile](path); {
		case state.Unreadable(readErr) || errors.Is(readErr, state.ErrNewer):
			err = errors.Join(err, readErr)
		case readErr != nil || file.Pod == nil || strings.HasSuffix(path, state.Draft):
			_ = os.Remove(path)
		default:
			files = append(files, removedFile{At: file.At, Pod: namesOf(file.Pod)})
		}
	}
	if err != nil {
		s.cfg.Logger.Warn("cannot read the record of some removed pods; their files stay", "reason", err)
	}
	slices.SortFunc(files, func(a, b removedFile) int { return a.At.Compare(b.At) })
	for _, file := range files {
		r.names = append(r.names, file.Pod)
	}
	return r
}

func namesOf(pod *v1.Pod) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}, Status: v1.PodStatus{StartTime: pod.Status.StartTime}}
}

func (r *Removed) path(pod *v1.Pod) string { return filepath.Join(r.dir, string(pod.UID)+".json") }

// Add remembers pod. It calls forget for each pod that it pushes out, and for
// pod itself if that cannot be written.
func (r *Removed) Add(pod *v1.Pod, forget func(*v1.Pod)) {
	write := state.Write
	if !desired.Admitted(pod) { // it has no logs that a lost record would leave behind
		write = state.Replace
	}
	if state.WriteJSON(write, r.path(pod), removedFile{Format: state.Format, At: time.Now(), Pod: pod}) != nil {
		forget(pod)
		return
	}
	var dropped []*v1.Pod
	r.mu.Lock()
	r.names = slices.DeleteFunc(r.names, func(old *v1.Pod) bool {
		same := old.Namespace == pod.Namespace && old.Name == pod.Name
		if same && old.UID != pod.UID {
			dropped = append(dropped, old)
		}
		return same
	})
	for len(r.names) >= removedLimit { // many pods that never ran must not push out the logs of those that did
		i := max(0, slices.IndexFunc(r.names, func(old *v1.Pod) bool { return !desired.Admitted(old) }))
		dropped = append(dropped, r.names[i])
		r.names = slices.Delete(r.names, i, i+1)
	}
	r.names = append(r.names, namesOf(pod))
	r.mu.Unlock()
	for _, old := range dropped {
		forget(old)
		_ = os.Remove(r.path(old))
	}
}

// Get returns the last state of the pod that went last under a name, or nil.
func (r *Removed) Get(namespace, name string) *v1.Pod {
	var path string
	r.mu.Lock()
	for _, pod := range r.names {
		if pod.Namespace == namespace && pod.Name == name {
			path = r.path(pod)
		}
	}
	r.mu.Unlock()
	if file, err := state.ReadJSON[removedFile](path); err == nil {
		return file.Pod
	}
	return nil
}

// Has reports whether an incarnation is remembered.
func (r *Removed) Has(uid types.UID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.names, func(pod *v1.Pod) bool { return pod.UID == uid })
}

// Names lists the pods of a namespace that are remembered, oldest first.
func (r *Removed) Names(namespace string) (names []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pod := range r.names {
		if pod.Namespace == namespace {
			names = append(names, pod.Name)
		}
	}
	return names
}

// All returns the pods that are remembered, oldest first, with only their names and UIDs.
func (r *Removed) All() []*v1.Pod {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.names)
}
