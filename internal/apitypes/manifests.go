package apitypes

import (
	"strconv"
	"strings"

	"podherd/internal/escape"
)

// ManifestFile is the verdict on one file.
type ManifestFile struct {
	Path     string            `json:"path"` // relative to the folder; "." is the folder itself
	State    State             `json:"state"`
	Objects  []string          `json:"objects,omitempty"` // those that count, as "pod/namespace/name"
	Refused  []string          `json:"refused,omitempty"` // in the file, but not taken from it
	Unused   []string          `json:"unused,omitempty"`  // in the file, but another file's definition counts
	Errors   []ManifestProblem `json:"errors,omitempty"`
	Warnings []ManifestProblem `json:"warnings,omitempty"` // what will not happen
	Notes    []ManifestProblem `json:"notes,omitempty"`
	// Unsaved is the error that says why the file has no effect until state can be saved, if that is so.
	Unsaved string `json:"unsaved,omitempty"`
}

// NoRoom ends the error of a file that would take the folder over a limit.
const NoRoom = "; the file is read again once others are removed or made smaller"

// State says which version of a file counts.
type State string

// The states of a file.
const (
	Accepted State = "Accepted" // it counts as it is on disk
	Stale    State = "Stale"    // broken or not saved, and its last good version counts
	Refused  State = "Refused"  // broken, and nothing of it counts
	Ignored  State = "Ignored"  // not a manifest, by its name or type
)

// ManifestProblem is an error, a warning or a note about one place in a manifest.
type ManifestProblem struct {
	File    string `json:"file"`
	Line    int    `json:"line,omitempty"`  // from 1; 0 when it concerns the whole file
	Field   string `json:"field,omitempty"` // as in spec.containers[0].image
	Message string `json:"message"`
}

// String returns "file:line: field: message" on one line that is safe to
// print on a terminal.
func (p ManifestProblem) String() string {
	place := p.File
	if p.Line > 0 {
		place += ":" + strconv.Itoa(p.Line)
	}
	var parts []string
	for _, part := range []string{place, p.Field, p.Message} {
		if part != "" {
			parts = append(parts, escape.Line(part))
		}
	}
	return strings.Join(parts, ": ")
}
