package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/state"
)

// Pod is one incarnation of a pod. It is a stored format: add fields, and change none.
type Pod struct {
	UID     types.UID `json:"uid"`
	Created time.Time `json:"created"`
	// Written is the pod as its manifest has it, without defaults.
	Written *v1.Pod `json:"pod"`
	// Owned says that a workload made the pod, so that the owner in Written is true.
	Owned bool `json:"owned,omitempty"`
	// Source is the manifest's file and line.
	Source string `json:"source,omitempty"`
	// Config is a salted digest of the configuration that the pod began with, if a change is to replace it.
	Config string `json:"config,omitempty"`
	// State is the lifecycle's.
	State json.RawMessage `json:"state"`
	// Provisional says that an agent may resume from State only if a power cut cannot undo it.
	Provisional bool `json:"-"`
}

type podFile struct {
	Format int    `json:"format"`
	BootID string `json:"bootID"`
	Pod
}

// Saved is a pod as an earlier agent left it.
type Saved struct {
	Pod
	Rebooted bool // since it was saved
}

// copies are the files of one pod: the live one, then the lasting one.
type copies [2]struct {
	path string
	file podFile
	err  error
}

func (s *Store) paths(uid types.UID) (live, lasting string) {
	name := filepath.Join("pods", string(uid)+".json")
	return filepath.Join(s.cfg.RunDir, name), filepath.Join(s.cfg.StateDir, name)
}

func (s *Store) readPods() (map[types.UID]copies, error) {
	all := map[types.UID]copies{}
	for _, dir := range []string{s.cfg.RunDir, s.cfg.StateDir} {
		entries, err := os.ReadDir(filepath.Join(dir, "pods"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if uid, ok := strings.CutSuffix(strings.TrimSuffix(entry.Name(), state.Draft), ".json"); ok {
				all[types.UID(uid)] = copies{}
			}
		}
	}
	for uid, both := range all {
		both[0].path, both[1].path = s.paths(uid)
		for i := range both {
			c := &both[i]
			if c.err = read(c.path, &c.file); errors.Is(c.err, errNewer) {
				return nil, c.err
			} else if c.err == nil && (c.file.UID != uid || c.file.Written == nil) {
				c.err = errors.New("it does not hold the pod that it is named after")
			}
		}
		all[uid] = both
	}
	return all, nil
}

// choose takes each pod from its newest sound file, oldest pod first.
func (s *Store) choose(files map[types.UID]copies) (pods []Saved) {
	for _, both := range files {
		var chosen *podFile
		for i, c := range both {
			_ = os.Remove(c.path + state.Draft)
			switch {
			case errors.Is(c.err, fs.ErrNotExist):
			case c.err != nil:
				s.setAside(c.path, c.err)
			case i == 0 && c.file.BootID != s.bootID: // never synced, so it may be behind
				_ = os.Remove(c.path)
			case chosen == nil:
				chosen = &c.file
			}
		}
		if chosen != nil {
			pods = append(pods, Saved{Pod: chosen.Pod, Rebooted: chosen.BootID != s.bootID})
		}
	}
	slices.SortFunc(pods, func(a, b Saved) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.UID, b.UID)) })
	return pods
}

// Condemn sets aside the files of a pod that cannot be restored from them.
func (s *Store) Condemn(uid types.UID, why error) {
	live, lasting := s.paths(uid)
	s.setAside(live, why)
	s.setAside(lasting, why)
}

func (s *Store) setAside(path string, why error) {
	aside := filepath.Join(filepath.Dir(path), "..", "damaged", filepath.Base(path))
	err := errors.Join(os.MkdirAll(filepath.Dir(aside), 0o700), os.Rename(path, aside))
	if !errors.Is(err, fs.ErrNotExist) {
		s.cfg.Logger.Warn("setting a damaged state file aside", "file", path, "to", aside, "reason", errors.Join(why, err))
	}
}

// Save replaces a pod's live file and, if lasting, the other too. Each is tried
// even if one fails, unless the pod is provisional.
func (s *Store) Save(pod Pod, lasting bool) error {
	livePath, lastingPath := s.paths(pod.UID)
	file := podFile{Format: format, BootID: s.bootID, Pod: pod}
	var err error
	if lasting { // first, so that no agent resumes from a step that a power cut would undo
		if err = write(state.Write, lastingPath, file); err != nil && pod.Provisional {
			return err
		}
	}
	liveErr := write(state.Replace, livePath, file)
	if lasting && err == nil && liveErr != nil {
		_ = os.Remove(livePath) // it would hide the newer one
	}
	return errors.Join(err, liveErr)
}

// Delete forgets a pod.
func (s *Store) Delete(uid types.UID) error {
	live, lasting := s.paths(uid)
	if err := state.Remove(lasting); err != nil {
		return err
	}
	return state.Remove(live)
}
