package change

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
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

// readOnlyDisk ends a wait that only a repair of the disk could end: on a read-only
// one no pod is made or deleted, even of a file that needs no saving. A full one has a reserve.
type readOnlyDisk struct{ checked time.Time }

// check asks once in each unsavedPeriod, and first when one has passed.
func (r *readOnlyDisk) check(ctx context.Context, c *client.Client) error {
	if r.checked.IsZero() {
		r.checked = time.Now()
	}
	if time.Since(r.checked) < unsavedPeriod {
		return nil
	}
	r.checked = time.Now()
	nodes, _ := client.List[v1.Node](ctx, c, client.Query{Kind: kind.Node}) // the wait's own requests report a lost agent
	for _, node := range nodes {
		for _, condition := range node.Status.Conditions {
			if condition.Type == "StateUnwritable" && condition.Reason == "DiskReadOnly" {
				return errors.New(condition.Message)
			}
		}
	}
	return nil
}
