// Package files turns a folder of manifests into the objects that should be
// in force. It owns the last good version of each file and which file owns
// each object, and saves both before it publishes them, so that a broken
// edit, a half-written file or a missing folder stops nothing, even across a
// restart.
//
// [Watch] blocks until its context ends; [Check] gives the same verdicts once
// and saves nothing. Read [Snapshot] first, then ledger.go, which decides.
package files

import (
	"log/slog"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
)

// Snapshot is everything in force at one moment. Snapshots share their
// contents, so a reader must not change them.
type Snapshot struct {
	Objects catalog.Catalog // as written, but with the namespace filled in
	Files   []File          // by path
}

// File is the verdict on one file.
type File struct {
	Path     string             `json:"path"` // relative to the folder; "." is the folder itself
	State    State              `json:"state"`
	Objects  []string           `json:"objects,omitempty"` // in force, as "pod/namespace/name"
	Refused  []string           `json:"refused,omitempty"` // in the file, and not in force from it
	Errors   []manifest.Problem `json:"errors,omitempty"`
	Warnings []manifest.Problem `json:"warnings,omitempty"` // what will not happen
	Notes    []manifest.Problem `json:"notes,omitempty"`
}

// State says whether a file is in force.
type State string

// The states of a file.
const (
	Accepted State = "Accepted" // in force as it is on disk
	Stale    State = "Stale"    // broken, and its last good version is in force
	Refused  State = "Refused"  // broken, and nothing of it is in force
	Ignored  State = "Ignored"  // not a manifest, by its name or type
)

// Config says what to watch.
type Config struct {
	Dir      string // the manifests
	StateDir string // for the last good versions; created if missing
	Logger   *slog.Logger
}
