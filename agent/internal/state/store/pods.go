package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/state"
	"podherd/internal/sorting"
)

// Pod is one incarnation of a pod. It is a stored format: add fields, and change none.
type Pod struct {
	UID     types.UID `json:"uid"`
	Created time.Time `json:"created"`
	// Origin is the source that may remove the pod. A file without one is from [desired.Files].
	Origin desired.Origin `json:"origin,omitempty"`
	// Written is the pod as its source has it, without defaults.
	Written *v1.Pod `json:"pod"`
	// Owned says that the source chose the UID, and that the owner in Written is true.
	Owned bool `json:"owned,omitempty"`
	// FromAPIServer says that Written has its defaults, and that all of its metadata is true.
	FromAPIServer bool `json:"fromAPIServer,omitempty"`
	// Source is the manifest's file and line.
	Source string `json:"source,omitempty"`
	// Config is a salted digest of the configuration that the pod began with, if a change is to replace it.
	Config string `json:"config,omitempty"`
	// Account is what the pod has been given for its service account.
	Account defaults.Account `json:"account,omitzero"`
	// State is the lifecycle's.
	State json.RawMessage `json:"state"`
	// Reported is [desired.Pod.Reported], for a pod that has no State yet.
	Reported *v1.PodStatus `json:"-"`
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

// podCopy is one of a pod's two files.
type podCopy struct {
	path string
	file podFile
	err  error
}

// copies are the live file, then the durable one.
type copies [2]podCopy

func (s *Store) paths(uid types.UID) (live, durable string) {
	name := filepath.Join("pods", string(uid)+".json")
	return filepath.Join(s.cfg.RunDir, name), filepath.Join(s.cfg.StateDir, name)
}

func (s *Store) readPods() (map[types.UID]copies, error) {
	live, liveErr := state.ReadDir(filepath.Join(s.cfg.RunDir, "pods"))
	durable, durableErr := state.ReadDir(filepath.Join(s.cfg.StateDir, "pods"))
	if err := errors.Join(liveErr, durableErr); err != nil {
		return nil, err
	}
	all := map[types.UID]copies{}
	for _, path := range slices.Concat(live, durable) {
		name, isPod := strings.CutSuffix(strings.TrimSuffix(filepath.Base(path), state.Draft), ".json")
		if _, seen := all[types.UID(name)]; !isPod || seen {
			continue
		}
		both := s.readPod(types.UID(name))
		for _, c := range both {
			if errors.Is(c.err, state.ErrNewer) {
				return nil, c.err
			}
		}
		all[types.UID(name)] = both
	}
	return all, nil
}

func (s *Store) readPod(uid types.UID) (both copies) {
	both[0].path, both[1].path = s.paths(uid)
	for i := range both {
		c := &both[i]
		if c.file, c.err = state.ReadJSON[podFile](c.path); c.err == nil && (c.file.UID != uid || c.file.Written == nil) {
			c.err = state.Corrupt(errors.New("it does not hold the pod that it is named after"))
		}
	}
	return both
}

// newest returns the file to go on from. Without one, the error says why a file that may be whole could not be read.
func (s *Store) newest(both copies) (*podFile, error) {
	live, durable := both[0], both[1]
	switch {
	case live.err == nil && live.file.BootID == s.bootID: // it is never synced, so after a reboot it may be behind
		return &live.file, nil
	case durable.err == nil:
		return &durable.file, nil
	case state.Unreadable(durable.err):
		return nil, durable.err
	case state.Unreadable(live.err):
		return nil, live.err
	}
	return nil, nil
}

// recoverPods returns the pods, oldest first, and clears away the files that are of no use.
func (s *Store) recoverPods(files map[types.UID]copies) (pods []Saved) {
	for uid, both := range files {
		for i, c := range both {
			_ = os.Remove(c.path + state.Draft)
			switch {
			case errors.Is(c.err, state.ErrCorrupt):
				s.quarantine(c.path, c.err)
			case state.Unreadable(c.err):
				s.cfg.Logger.Warn("cannot read a pod's state file; leaving it as it is", "reason", c.err)
			case c.err == nil && i == 0 && c.file.BootID != s.bootID:
				_ = os.Remove(c.path)
			}
		}
		if file, err := s.newest(both); err != nil {
			s.unreadable[uid] = err
		} else if file != nil {
			file.Origin = cmp.Or(file.Origin, desired.Files)
			pods = append(pods, Saved{Pod: file.Pod, Rebooted: file.BootID != s.bootID})
		}
	}
	sorting.Sort(pods, func(a, b Saved) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.UID, b.UID)) })
	return pods
}

// Unreadable says, for each pod whose files are there but could not be read by [Open], why not. The caller must not change it.
func (s *Store) Unreadable() map[types.UID]error { return s.unreadable }

// StillUnreadable reports whether another [Open] would fare no better with such a pod.
func (s *Store) StillUnreadable(uid types.UID) bool {
	_, err := s.newest(s.readPod(uid))
	return err != nil
}

// Quarantine sets aside the files of a pod that cannot be restored from them.
func (s *Store) Quarantine(uid types.UID, why error) {
	live, durable := s.paths(uid)
	s.quarantine(live, why)
	s.quarantine(durable, why)
}

func (s *Store) quarantine(path string, why error) {
	state.Quarantine(s.cfg.Logger, path, filepath.Join(filepath.Dir(path), "..", "damaged", filepath.Base(path)), why)
}

// Save replaces a pod's live file and, if durable, the other too. Each is tried
// even if one fails, unless the pod is provisional.
func (s *Store) Save(pod Pod, durable bool) error {
	livePath, durablePath := s.paths(pod.UID)
	data, err := json.Marshal(podFile{Format: state.Format, BootID: s.bootID, Pod: pod})
	if err != nil {
		return err
	}
	if durable { // first, so that no agent resumes from a step that a power cut would undo
		if err = state.Write(durablePath, data); err != nil && pod.Provisional {
			return err
		}
	}
	liveErr := state.Replace(livePath, data)
	if durable && err == nil && liveErr != nil {
		_ = os.Remove(livePath) // it would hide the newer one
	}
	return errors.Join(err, liveErr)
}

// Delete forgets a pod. If it cannot, [Store.RetryDeletes] or the next agent will.
func (s *Store) Delete(uid types.UID) {
	live, durable := s.paths(uid)
	err := state.Remove(durable)
	if err == nil {
		err = state.Remove(live)
	}
	if err == nil {
		s.undeleted.Delete(uid)
	} else if _, known := s.undeleted.LoadOrStore(uid, true); !known {
		s.cfg.Logger.Warn("cannot delete a pod's state; that will be retried", "uid", uid, "reason", err)
	}
}

// RetryDeletes repeats each [Store.Delete] that has failed.
func (s *Store) RetryDeletes() {
	for key := range s.undeleted.Range {
		uid, _ := key.(types.UID)
		s.Delete(uid)
	}
}
