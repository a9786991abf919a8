package task

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"time"
)

// Since 1.7 a starting containerd deletes stopped tasks, and their shims then forget the exit
// codes. If no agent is there to ask the shim first, a process that outlives both must do it.

const savedExitFile = "exit"

// savedExit is kept in the container's folder.
type savedExit struct {
	Code      int32     `json:"code"`
	At        time.Time `json:"at"`
	OOMKilled bool      `json:"oomKilled,omitempty"`
}

// SaveExit waits at a container's shim for its exit, and leaves that for the next agent's [Tasks.Wait].
// dir is [Config.Dir], and runcState the namespace's folder in [Config.RuncRoot].
func SaveExit(ctx context.Context, dir, runcState, id string) error {
	if _, saved := readSavedExit(filepath.Join(dir, id)); saved {
		return nil
	}
	exit, err := waitAtShim(ctx, runcState, id)
	if err != nil {
		return err
	}
	text, err := json.Marshal(savedExit{exit.Code, exit.At, exit.OOMKilled})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, id, savedExitFile), text, 0o600)
}

// readSavedExit takes a half-written file for none.
func readSavedExit(containerDir string) (Exit, bool) {
	var saved savedExit
	err := readJSON(filepath.Join(containerDir, savedExitFile), &saved)
	return Exit{Code: saved.Code, At: saved.At, OOMKilled: saved.OOMKilled}, err == nil
}
