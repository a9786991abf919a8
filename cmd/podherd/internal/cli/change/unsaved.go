package change

import (
	"errors"
	"slices"
	"time"

	"podherd/agent"
)

// unsavedPeriod outlasts the agent's pause between tries, so a disk that has room again fails nothing.
const unsavedPeriod = 3 * time.Second

// unsavedFiles follows whether the agent is unable to save what some files ask for.
// Until it can, the status of their objects is that of an earlier version.
type unsavedFiles struct{ since time.Time }

// check returns the cause if one of the files that match is unsaved, and whether that has lasted long enough to give up.
func (u *unsavedFiles) check(files []agent.ManifestFile, match func(agent.ManifestFile) bool) (lasting bool, err error) {
	i := slices.IndexFunc(files, func(f agent.ManifestFile) bool { return f.Unsaved != "" && match(f) })
	if i < 0 {
		u.since = time.Time{}
		return false, nil
	}
	if u.since.IsZero() {
		u.since = time.Now()
	}
	return time.Since(u.since) >= unsavedPeriod, errors.New(agent.ManifestProblem{File: files[i].Path, Message: files[i].Unsaved}.String())
}
