package state

import (
	"os"
	"path/filepath"
)

// MakeDir makes a folder that only the owner can enter, and that survives a power cut.
func MakeDir(path string) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}
