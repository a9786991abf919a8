package store

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"podherd/agent/internal/state"
)

type workloadFile struct {
	Format int             `json:"format"`
	Record json.RawMessage `json:"record"`
}

func (s *Store) workloadDir() string { return filepath.Join(s.cfg.StateDir, "workloads") }

// workloadPath begins with the name for people, and ends with a hash since that may have been cut.
func (s *Store) workloadPath(name string) string {
	readable := strings.ReplaceAll(name[:min(len(name), 200)], "/", "_")
	return filepath.Join(s.workloadDir(), fmt.Sprintf("%s.%.6x.json", readable, sha256.Sum256([]byte(name))))
}

// BootID changes at each boot.
func (s *Store) BootID() string { return s.bootID }

// Workloads hands each saved record to load. One that is damaged, or that load refuses, is set aside.
func (s *Store) Workloads(load func(record []byte) error) error {
	paths, err := state.ReadDir(s.workloadDir())
	for _, path := range paths {
		if strings.HasSuffix(path, state.Draft) {
			continue
		}
		if err := s.loadWorkload(path, load); errors.Is(err, state.ErrNewer) {
			return err
		} else if errors.Is(err, state.ErrCorrupt) {
			s.cfg.Logger.Warn(`a Job's record is damaged; unless the Job is running, only "podherd run" or an edit runs it again`, "reason", err)
		} else if err != nil {
			s.cfg.Logger.Warn("cannot read a workload's record; its pods stay as they are", "reason", err)
		}
	}
	return err
}

// Workload is Workloads for the one record of that name, if there is one. It returns [state.ErrCorrupt] for a Job's that is damaged.
func (s *Store) Workload(name string, load func(record []byte) error) error {
	return s.loadWorkload(s.workloadPath(name), load)
}

func (s *Store) loadWorkload(path string, load func([]byte) error) error {
	file, err := state.ReadJSON[workloadFile](path)
	if err == nil {
		err = state.Corrupt(load(file.Record))
	}
	if errors.Is(err, state.ErrCorrupt) && isJobRecord(path) {
		s.keepDamagedJob(path)
		return fmt.Errorf("%s: %w", path, err)
	}
	return s.dropCorrupt(path, err)
}

// dropCorrupt takes the error of a read, and returns nil if the file was missing or has now been set aside.
func (s *Store) dropCorrupt(path string, err error) error {
	if errors.Is(err, state.ErrCorrupt) {
		s.quarantine(path, err)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// SaveWorkload stores a record so that it survives a power cut.
func (s *Store) SaveWorkload(name string, record []byte) error {
	return state.WriteJSON(state.Write, s.workloadPath(name), workloadFile{Format: state.Format, Record: record})
}

// DeleteWorkload forgets a record.
func (s *Store) DeleteWorkload(name string) error { return state.Remove(s.workloadPath(name)) }
