package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"podherd/agent/internal/state"
)

type stoppedFile struct {
	Format  int      `json:"format"`
	Stopped []string `json:"stopped"`
	BootID  string   `json:"bootID,omitempty"` // only in the live file
}

// stoppedPaths are the list's two files. The live one exists only while the durable one is behind.
func (s *Store) stoppedPaths() (live, durable string) {
	return filepath.Join(s.cfg.RunDir, "stopped.json"), filepath.Join(s.cfg.StateDir, "stopped.json")
}

// Stopped lists the pods and workloads that the user has stopped, and says whether that list would survive a reboot.
func (s *Store) Stopped() (names []string, isDurable bool, err error) {
	live, durable := s.stoppedPaths()
	if file, err := state.ReadJSON[stoppedFile](live); err == nil && file.BootID == s.bootID {
		return file.Stopped, false, nil
	} else if err = s.dropCorrupt(live, err); state.Unreadable(err) {
		s.cfg.Logger.Warn("cannot read what was stopped while the disk was full; it will start", "reason", err)
	} else if err != nil {
		return nil, false, err
	}
	file, fromCopy, err := state.ReadJSONOrCopy[stoppedFile](s.cfg.Logger, durable, filepath.Join(s.cfg.StateDir, "damaged", "stopped.json"))
	if errors.Is(err, state.ErrCorrupt) {
		file.Stopped, err = nil, fmt.Errorf("whatever was stopped by hand will start: %w", err)
	} else if state.Unreadable(err) {
		s.cfg.Logger.Warn("cannot read what was stopped by hand, nor its copy; it will start", "reason", err)
		return nil, true, nil
	}
	return file.Stopped, !fromCopy, s.dropCorrupt(durable, err)
}

// SaveStopped replaces that list, so that it survives a power cut.
func (s *Store) SaveStopped(names []string) error {
	live, durable := s.stoppedPaths()
	if err := state.WriteJSON(state.Write, durable, stoppedFile{Format: state.Format, Stopped: names}); err != nil {
		return err
	}
	state.KeepCopy(durable)
	if err := os.Remove(live); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// SaveStoppedUntilReboot replaces the list without the state folder's disk.
func (s *Store) SaveStoppedUntilReboot(names []string) error {
	live, _ := s.stoppedPaths()
	return state.WriteJSON(state.Replace, live, stoppedFile{Format: state.Format, Stopped: names, BootID: s.bootID})
}
