package agent

import (
	"io"

	"podherd/agent/internal/source/files"
	"podherd/internal/apitypes"
)

// ManifestFile is the verdict on one file: its Path, its State, the Objects
// that it puts in force, and its Errors, Warnings and Notes.
type ManifestFile = apitypes.ManifestFile

// ManifestProblem is one error, warning or note. Its String is ready to print.
type ManifestProblem = apitypes.ManifestProblem

// Validate gives the verdicts that an agent would give on files, folders and
// "-" for stdin, taken together as one folder. It needs no agent and no root.
// A file named in paths is checked whatever its name. The error is about a
// path that does not exist; a bad manifest is a file with Errors.
func Validate(paths []string, stdin io.Reader) ([]ManifestFile, error) {
	return files.Check(paths, stdin)
}
