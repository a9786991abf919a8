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

	"podherd/agent/internal/state"
)

// departedLimit bounds the pods whose last state and logs outlive them.
const departedLimit = 32

// Departed remembers the pods that went last, one to a name. It is safe for concurrent use.
type Departed struct {
	dir string

	mu    sync.Mutex
	names []*v1.Pod // oldest first, with names and UID only: the rest stays on disk
}

type departedFile struct {
	Format int       `json:"format"`
	At     time.Time `json:"at"`
	Pod    *v1.Pod   `json:"pod"`
}

// Departed loads the record of pods that have gone. A damaged entry is dropped.
func (s *Store) Departed() *Departed {
	d := &Departed{dir: filepath.Join(s.cfg.StateDir, "departed")}
	entries, _ := os.ReadDir(d.dir)
	var files []departedFile
	for _, entry := range entries {
		var file departedFile
		path := filepath.Join(d.dir, entry.Name())
		if err := read(path, &file); err == nil && file.Pod != nil && !strings.HasSuffix(path, state.Draft) {
			files = append(files, departedFile{At: file.At, Pod: namesOf(file.Pod)})
		} else if !errors.Is(err, errNewer) {
			_ = os.Remove(path)
		}
	}
	slices.SortFunc(files, func(a, b departedFile) int { return a.At.Compare(b.At) })
	for _, file := range files {
		d.names = append(d.names, file.Pod)
	}
	return d
}

func namesOf(pod *v1.Pod) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}}
}

func (d *Departed) path(pod *v1.Pod) string { return filepath.Join(d.dir, string(pod.UID)+".json") }

// Add remembers pod. It calls forget for each pod that it pushes out, and for
// pod itself if that cannot be written.
func (d *Departed) Add(pod *v1.Pod, forget func(*v1.Pod)) {
	if write(state.Write, d.path(pod), departedFile{Format: format, At: time.Now(), Pod: pod}) != nil {
		forget(pod)
		return
	}
	var dropped []*v1.Pod
	d.mu.Lock()
	d.names = slices.DeleteFunc(d.names, func(old *v1.Pod) bool {
		same := old.Namespace == pod.Namespace && old.Name == pod.Name
		if same && old.UID != pod.UID {
			dropped = append(dropped, old)
		}
		return same
	})
	d.names = append(d.names, namesOf(pod))
	excess := max(0, len(d.names)-departedLimit)
	dropped = append(dropped, d.names[:excess]...)
	d.names = slices.Delete(d.names, 0, excess)
	d.mu.Unlock()
	for _, old := range dropped {
		forget(old)
		_ = os.Remove(d.path(old))
	}
}

// Get returns the last state of the pod that went last under a name, or nil.
func (d *Departed) Get(namespace, name string) *v1.Pod {
	var path string
	d.mu.Lock()
	for _, pod := range d.names {
		if pod.Namespace == namespace && pod.Name == name {
			path = d.path(pod)
		}
	}
	d.mu.Unlock()
	var file departedFile
	if path == "" || read(path, &file) != nil {
		return nil
	}
	return file.Pod
}

// Has reports whether an incarnation is remembered.
func (d *Departed) Has(uid types.UID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.names, func(pod *v1.Pod) bool { return pod.UID == uid })
}

// Names lists the pods of a namespace that are remembered, oldest first.
func (d *Departed) Names(namespace string) (names []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, pod := range d.names {
		if pod.Namespace == namespace {
			names = append(names, pod.Name)
		}
	}
	return names
}
