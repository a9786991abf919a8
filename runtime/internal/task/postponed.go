package task

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"podherd/runtime/internal/daemon"
)

// postponedRetry is the pause between tries to delete the records that a full or read-only disk has kept.
const postponedRetry = 3 * time.Second

// postponedMarker exists while only containerd's records are left of a container.
func (t *Tasks) postponedMarker(id string) string { return filepath.Join(t.dir(id), "postponed") }

func (t *Tasks) postpone(id string) error {
	err := errors.Join(os.MkdirAll(t.dir(id), 0o700), os.WriteFile(t.postponedMarker(id), nil, 0o600))
	select {
	case t.postponed <- struct{}{}:
	default:
	}
	return err
}

// reuseID keeps a retry from deleting the records of a new container that has an old one's id, as a pause container does.
func (t *Tasks) reuseID(ctx context.Context, id string) error {
	return t.retries.Do(ctx, id, func() error { return os.RemoveAll(t.postponedMarker(id)) })
}

// retryPostponed also takes over what an earlier agent postponed. It does not poll while nothing is.
func (t *Tasks) retryPostponed() {
	for t.ctx.Err() == nil {
		if t.deletePostponed() {
			select {
			case <-t.postponed:
			case <-t.ctx.Done():
			}
		}
		_ = daemon.Sleep(t.ctx, postponedRetry)
	}
}

// deletePostponed reports whether nothing is left.
func (t *Tasks) deletePostponed() (done bool) {
	done = true
	containers, _ := os.ReadDir(t.Dir) // missing until the first container
	for _, container := range containers {
		id := container.Name()
		if err := t.retries.Do(t.ctx, id, func() error {
			if !exists(t.postponedMarker(id)) {
				return nil
			} else if err := t.deleteRecords(t.ctx, id); err != nil {
				return err
			}
			return os.RemoveAll(t.dir(id))
		}); err != nil {
			done = false
		}
	}
	return done
}
