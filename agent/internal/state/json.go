package state

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
)

// Format is the version of every stored file. Raise it only for a change that
// an earlier release would misread, and
// keep reading the earlier versions.
const Format = 1

// The errors that are about a file's content. Any other says only that the file could not be read.
var (
	ErrCorrupt = errors.New("it is damaged")
	ErrNewer   = errors.New("written by a newer release of podherd")
)

// Unreadable reports whether err says nothing about a file that is there, as
// EIO and EMFILE do. Such a file may be whole, so it must be left as it is.
func Unreadable(err error) bool {
	return err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrNewer)
}

// Corrupt marks what is wrong with a file's content as [ErrCorrupt]. It returns nil for nil.
func Corrupt(why error) error {
	if why == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrCorrupt, why)
}

// CheckFormat checks the JSON object that a file begins with.
func CheckFormat(path string, header []byte) error {
	var head struct {
		Format  int `json:"format"`
		Version int `json:"version"` // its name in the file of Services' addresses
	}
	err := json.Unmarshal(header, &head)
	switch format := cmp.Or(head.Format, head.Version); {
	case format > Format:
		return fmt.Errorf("%s was %w (format %d; this one reads up to %d); install that release again", path, ErrNewer, format, Format)
	case err == nil && format < 1:
		return Corrupt(errors.New("it has no format number"))
	}
	return Corrupt(err)
}

// ReadJSON checks the format first, since a newer file need not fit T.
func ReadJSON[T any](path string) (content T, err error) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = CheckFormat(path, data)
	}
	if err == nil {
		err = Corrupt(json.Unmarshal(data, &content))
	}
	return content, err
}

// WriteJSON stores content with write, which is [Write] or [Replace].
func WriteJSON[T any](write func(string, []byte) error, path string, content T) error {
	data, err := json.Marshal(content)
	if err != nil {
		return err
	}
	return write(path, data)
}

// ReadDir returns the paths in a folder, which need not exist.
func ReadDir(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		paths = append(paths, filepath.Join(dir, entry.Name()))
	}
	return paths, err
}

// Quarantine moves a corrupt file out of the way, and logs why. A missing file is passed over.
func Quarantine(log *slog.Logger, path, to string, why error) {
	err := errors.Join(os.MkdirAll(filepath.Dir(to), 0o700), os.Rename(path, to))
	if !errors.Is(err, fs.ErrNotExist) {
		log.Warn("setting a damaged state file aside", "file", path, "to", to, "reason", errors.Join(why, err))
	}
}
