package csi

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"podherd/agent/internal/state"
)

// record is what there may be to undo for a volume.
type record struct {
	Format int `json:"format"`
	volumeID
	// InUse says that the Node lists it, so that it is not detached.
	InUse bool `json:"inUse,omitempty"`
	// Staging is where it may be staged, and StagedIn the boot in which it surely is.
	Staging  string `json:"staging,omitempty"`
	StagedIn string `json:"stagedIn,omitempty"`
	// StagingMounted says that the driver has staged it by a mount.
	StagingMounted bool `json:"stagingMounted,omitempty"`
	// Size is the capacity in bytes for which this node has nothing left to do.
	Size    int64    `json:"size,omitempty"`
	Targets []target `json:"targets"`
}

// target is one pod's part of a record.
type target struct {
	request
	// Called says that it may be published, and PublishedIn in which boot it surely is.
	Called       bool   `json:"called,omitempty"`
	PublishedIn  string `json:"publishedIn,omitempty"`
	ApplyFSGroup bool   `json:"applyFSGroup,omitempty"`
	// Mounted says that the driver has published it by a mount.
	Mounted bool `json:"mounted,omitempty"`
}

func (r record) isEmpty() bool {
	return !r.InUse && r.Staging == "" && !slices.ContainsFunc(r.Targets, func(t target) bool { return t.Called })
}

func (v *Volumes) recordPath(id volumeID) string {
	return filepath.Join(v.cfg.Dir, digest(string(id.uniqueName()))+".json")
}

func (v *Volumes) load() error {
	paths, err := state.ReadDir(v.cfg.Dir)
	if err != nil {
		v.cfg.Logger.Warn("cannot list the records of CSI volumes", "reason", err)
	}
	for _, path := range paths {
		if filepath.Ext(path) != ".json" {
			continue
		}
		r, err := state.ReadJSON[record](path)
		if err == nil && (path != v.recordPath(r.volumeID) || slices.ContainsFunc(r.Targets, func(t target) bool { return len(t.Names) == 0 || t.Path == "" })) {
			err = state.Corrupt(errors.New("it is incomplete"))
		}
		switch {
		case errors.Is(err, state.ErrNewer):
			return err
		case errors.Is(err, state.ErrCorrupt):
			state.Quarantine(v.cfg.Logger, path, path+".damaged", err)
			if r = v.rebuild(path); r.isEmpty() {
				continue
			} else if err := state.WriteJSON(state.Write, path, r); err != nil {
				v.cfg.Logger.Warn("cannot save the rebuilt record of a CSI volume", "file", path, "reason", err)
			}
		case err != nil:
			v.cfg.Logger.Warn("cannot read the record of a CSI volume", "file", path, "reason", err)
			if r = v.rebuild(path); r.isEmpty() {
				continue
			}
		}
		w := v.add(r)
		w.loaded, w.refreshDue = time.Now(), true
	}
	return nil
}

// save writes the record, or removes one that has nothing to undo.
func (w *volume) save() (err error) {
	r, removal := w.record, false
	r.Format, r.Targets = state.Format, nil
	w.all.mu.Lock()
	for _, u := range w.sortedUses() {
		r.Targets, removal = append(r.Targets, u.target), removal || u.ended
	}
	if w.all.mu.Unlock(); r.isEmpty() {
		err = state.Remove(w.all.recordPath(r.volumeID))
	} else {
		w.cfg.MakeRoom(removal)
		err = state.WriteJSON(state.Write, w.all.recordPath(r.volumeID), r)
	}
	if err != nil {
		return fmt.Errorf("save the volume's record: %w", err)
	}
	w.all.change(func() { w.listed = r.InUse })
	return nil
}
