package state

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
)

const copySuffix = ".copy"

// KeepCopy gives a small file a second copy, for [ReadJSONOrCopy]. Call it after each write.
// The copy is a best effort: where it cannot be brought up to date, there is none.
func KeepCopy(path string) {
	data, err := os.ReadFile(path)
	if old, _ := os.ReadFile(path + copySuffix); err != nil || !bytes.Equal(data, old) && Replace(path+copySuffix, data) != nil {
		_ = os.Remove(path + copySuffix)
	}
}

// ReadJSONOrCopy is [ReadJSON], but takes the copy in place of a file that is damaged or
// unreadable. That file is then moved aside, and the caller must write it anew, synced.
func ReadJSONOrCopy[T any](log *slog.Logger, path, aside string) (content T, fromCopy bool, err error) {
	if content, err = ReadJSON[T](path); err == nil {
		KeepCopy(path) // an earlier release kept none
	} else if errors.Is(err, ErrCorrupt) || Unreadable(err) {
		if copied, copyErr := ReadJSON[T](path + copySuffix); copyErr == nil {
			Quarantine(log, path, aside, fmt.Errorf("its copy is used: %w", err))
			_ = os.Link(path+copySuffix, path) // for an agent that ends before that write
			return copied, true, nil
		}
	}
	return content, false, err
}

// RestoreDeleted puts the copy in the place of a file that has gone. It is for a file that the agent never removes.
func RestoreDeleted(log *slog.Logger, path string) {
	if os.Link(path+copySuffix, path) == nil { // which replaces nothing
		log.Warn("a state file has gone, so its copy is used", "file", path)
	}
}
