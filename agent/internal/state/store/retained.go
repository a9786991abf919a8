package store

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"podherd/agent/internal/state"
)

// Retained is an object that has left the manifests while pods needed it. It is a stored format: add fields, and change none.
type Retained struct {
	// Key is as in "secret/default/web".
	Key     string          `json:"key"`
	Object  json.RawMessage `json:"object"`
	Created time.Time       `json:"created"`
	// Revisions are those that used it then.
	Revisions []string `json:"revisions"`
}

type retainedFile struct {
	Format int `json:"format"`
	Retained
}

func (s *Store) retainedDir() string { return filepath.Join(s.cfg.StateDir, "retained") }

func (s *Store) retainedPath(key string) string {
	return filepath.Join(s.retainedDir(), fmt.Sprintf("%.16x.json", sha256.Sum256([]byte(key))))
}

// RetainedObjects hands each to load. One that is damaged is deleted and not set aside, since it may be a Secret.
func (s *Store) RetainedObjects(load func(Retained) error) error {
	paths, err := state.ReadDir(s.retainedDir())
	for _, path := range paths {
		if strings.HasSuffix(path, state.Draft) {
			_ = os.Remove(path)
			continue
		}
		file, err := state.ReadJSON[retainedFile](path)
		if err == nil && s.retainedPath(file.Key) != path {
			err = state.Corrupt(errors.New("it does not hold the object that it is named after"))
		} else if err == nil {
			err = state.Corrupt(load(file.Retained))
		}
		if errors.Is(err, state.ErrNewer) {
			return err
		} else if errors.Is(err, state.ErrCorrupt) {
			err = errors.Join(err, state.Remove(path))
		}
		if err != nil {
			s.cfg.Logger.Warn("cannot read a retained object; pods that need it will wait", "file", path, "reason", err)
		}
	}
	return err
}

// SaveRetained stores an object so that it survives a power cut.
func (s *Store) SaveRetained(object Retained) error {
	return state.WriteJSON(state.Write, s.retainedPath(object.Key), retainedFile{state.Format, object})
}

// DeleteRetained erases an object.
func (s *Store) DeleteRetained(key string) error { return state.Remove(s.retainedPath(key)) }
