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
	"podherd/internal/sorting"
)

// removedLimit bounds the pods whose last state and logs outlive them.
const removedLimit = 32

// Removed remembers the pods that were removed last, at most one of each name. It is safe for concurrent use.
type Removed struct {
	dir string
	// liveDir, in the run folder, holds the records for which dir had no room, until it has.
	liveDir string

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
	r := &Removed{dir: filepath.Join(s.cfg.StateDir, "departed"), liveDir: filepath.Join(s.cfg.RunDir, "departed")}
	r.Save()
	paths, err := state.ReadDir(r.dir)
	live, liveErr := state.ReadDir(r.liveDir)
	paths, err = append(paths, live...), errors.Join(err, liveErr)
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
	sorting.Sort(files, func(a, b removedFile) int { return a.At.Compare(b.At) })
	for _, file := range files {
		if !r.Has(file.Pod.UID) { // else it is in both folders
			r.names = append(r.names, file.Pod)
		}
	}
	return r
}

func namesOf(pod *v1.Pod) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}, Status: v1.PodStatus{StartTime: pod.Status.StartTime}}
}

func removedPath(dir string, uid types.UID) string { return filepath.Join(dir, string(uid)+".json") }

// Save moves to the state folder the records that had to wait for room there, as far as it can.
func (r *Removed) Save() {
	paths, _ := state.ReadDir(r.liveDir) // the next call tries again
	for _, path := range paths {
		if strings.HasSuffix(path, state.Draft) {
			continue
		}
		if data, err := os.ReadFile(path); err == nil && state.Write(filepath.Join(r.dir, filepath.Base(path)), data) == nil {
			_ = os.Remove(path)
		}
	}
}

// Add remembers pod. It calls forget for each pod that it pushes out, and for
// pod itself if that cannot be written anywhere.
func (r *Removed) Add(pod *v1.Pod, forget func(*v1.Pod)) {
	write := state.Write
	if !desired.Admitted(pod) { // it has no logs that a lost record would leave behind
		write = state.Replace
	}
	file := removedFile{Format: state.Format, At: time.Now(), Pod: pod}
	if state.WriteJSON(write, removedPath(r.dir, pod.UID), file) != nil && state.WriteJSON(state.Replace, removedPath(r.liveDir, pod.UID), file) != nil {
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
		_, _ = os.Remove(removedPath(r.liveDir, old.UID)), os.Remove(removedPath(r.dir, old.UID))
	}
}

// Get returns the last state of the pod that went last under a name, or nil.
func (r *Removed) Get(namespace, name string) *v1.Pod {
	var uid types.UID
	r.mu.Lock()
	for _, pod := range r.names {
		if pod.Namespace == namespace && pod.Name == name {
			uid = pod.UID
		}
	}
	r.mu.Unlock()
	for _, dir := range []string{r.liveDir, r.dir} { // in the order in which it moves
		if file, err := state.ReadJSON[removedFile](removedPath(dir, uid)); err == nil {
			return file.Pod
		}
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
