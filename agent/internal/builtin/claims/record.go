package claims

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/state"
)

// format is the version of a record. Raise it only for a change that an
// earlier release would misread, and keep reading the earlier ones.
const format = 1

// record says what a claim is bound to. It is a stored format: add fields, and change none.
type record struct {
	Format    int       `json:"format"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	Bound     time.Time `json:"bound"`
	// Volume names a PersistentVolume. Without it the claim has a folder in the data folder.
	Volume string `json:"volume,omitempty"`
	// Used is the volume's hostPath, from its first use on.
	Used string `json:"used,omitempty"`
}

func (r record) key() key { return key{Namespace: r.Namespace, Name: r.Name} }

// recordName is hashed, since a claim's name can be as long as a file's.
func recordName(k key) string { return fmt.Sprintf("%.16x.json", sha256.Sum256([]byte(k.String()))) }

func (b *Book) recordPath(k key) string { return filepath.Join(b.cfg.RecordDir, recordName(k)) }
func (b *Book) folder(k key) string     { return filepath.Join(b.cfg.DataDir, k.Namespace, k.Name) }

func (b *Book) readRecords() error {
	entries, err := os.ReadDir(b.cfg.RecordDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read the records of claims: %w", err)
	}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".json") {
			continue
		}
		var r record
		path := filepath.Join(b.cfg.RecordDir, entry.Name())
		data, err := os.ReadFile(path)
		if err == nil {
			err = json.Unmarshal(data, &r) // fills in the format even if other fields have changed type
		}
		switch {
		case r.Format > format:
			return fmt.Errorf("%s was written by a newer release of podherd (format %d; this one reads up to %d); install that release again", path, r.Format, format)
		case err != nil || r.Format < 1 || recordName(r.key()) != entry.Name():
			b.damaged[entry.Name()] = true
		default:
			b.records[r.key()] = r
		}
	}
	return nil
}

func (b *Book) save(r record) error {
	r.Format = format
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := errors.Join(state.MakeDir(b.cfg.RecordDir), state.Write(b.recordPath(r.key()), data)); err != nil {
		return err
	}
	b.records[r.key()] = r
	return nil
}

// makeFolder adopts a folder that is there: one restored from a backup, or
// made just before a crash. Any user of a pod may write in a new one.
func (b *Book) makeFolder(k key) error {
	dir := b.folder(k)
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	draft := filepath.Join(filepath.Dir(dir), state.Draft)
	for _, level := range []string{b.cfg.DataDir, filepath.Dir(dir), draft} {
		if err := state.MakeDir(level); err != nil {
			return err
		}
	}
	if err := errors.Join(os.Chmod(draft, 0o777), os.Rename(draft, dir)); err != nil {
		return err
	}
	return state.MakeDir(dir) // syncs the new name
}
