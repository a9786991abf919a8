package store

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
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

// Workloads hands each saved record to take. One that is damaged, or that take refuses, is set aside.
func (s *Store) Workloads(take func(record []byte) error) error {
	entries, err := os.ReadDir(s.workloadDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), state.Draft) {
			if err := s.takeWorkload(filepath.Join(s.workloadDir(), entry.Name()), take); errors.Is(err, errNewer) {
				return err
			} else if err != nil {
				s.cfg.Logger.Warn("cannot read a workload's record; its pods stay as they are", "reason", err)
			}
		}
	}
	return nil
}

// Workload is Workloads for the one record of that name, if there is one.
func (s *Store) Workload(name string, take func(record []byte) error) error {
	return s.takeWorkload(s.workloadPath(name), take)
}

func (s *Store) takeWorkload(path string, take func([]byte) error) error {
	var file workloadFile
	err := read(path, &file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if _, unreadable := errors.AsType[*fs.PathError](err); unreadable || errors.Is(err, errNewer) {
		return err
	} else if err == nil {
		err = take(file.Record)
	}
	if err != nil {
		s.setAside(path, err)
	}
	return nil
}

// SaveWorkload stores a record so that it survives a power cut.
func (s *Store) SaveWorkload(name string, record []byte) error {
	return write(state.Write, s.workloadPath(name), workloadFile{Format: format, Record: record})
}

// DeleteWorkload forgets a record.
func (s *Store) DeleteWorkload(name string) error { return state.Remove(s.workloadPath(name)) }

type stoppedFile struct {
	Format  int      `json:"format"`
	Stopped []string `json:"stopped"`
}

func (s *Store) stoppedPath() string { return filepath.Join(s.cfg.StateDir, "stopped.json") }

// Stopped lists what the user holds down.
func (s *Store) Stopped() ([]string, error) {
	var file stoppedFile
	switch err := read(s.stoppedPath(), &file); {
	case err == nil || errors.Is(err, fs.ErrNotExist):
		return file.Stopped, nil
	case errors.Is(err, errNewer):
		return nil, err
	default:
		s.setAside(s.stoppedPath(), fmt.Errorf("whatever was stopped by hand will start: %w", err))
		return nil, nil
	}
}

// SaveStopped replaces that list, so that it survives a power cut.
func (s *Store) SaveStopped(names []string) error {
	return write(state.Write, s.stoppedPath(), stoppedFile{Format: format, Stopped: names})
}
