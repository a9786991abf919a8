// Package files turns a folder of manifests into the current
// objects. It owns the last good version of each file and which file owns
// each object, and saves both before it publishes them, so that a broken
// edit, a half-written file or a missing folder stops nothing, even across a
// restart.
//
// [Watch] blocks until its context ends; [Check] checks files in the same way, once,
// and saves nothing. Read [Snapshot] first, then folder_state.go, which decides.
package files

import (
	"log/slog"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/internal/apitypes"
)

// Snapshot is all that is current at one moment. Snapshots share their
// contents, so a reader must not change them.
type Snapshot struct {
	Objects catalog.Catalog         // as written, but with the namespace filled in
	Files   []apitypes.ManifestFile // by path
	// Namespaces are those that the files declare, in the order of the files.
	Namespaces []*v1.Namespace
}

// Config says what to watch.
type Config struct {
	Dir      string // the manifests
	StateDir string // for the last good versions; created if missing
	Logger   *slog.Logger

	// The rest is optional.

	// CheckRoom fails while an edit cannot be saved, or a pod could not start from it. Edits then wait.
	CheckRoom func() error
	// EditWaits is told of each edit that begins to wait.
	EditWaits  func(apitypes.ManifestProblem)
	SaveFailed func(error)
	// BeforeSave is told of the objects that are saved, and of those that are about to replace them, which may be the same.
	BeforeSave func(before, after catalog.Catalog)
	// AfterScan is told what each scan has found, and of the objects before it. At the start, those are the saved ones.
	AfterScan func(before catalog.Catalog, found Snapshot)
}
