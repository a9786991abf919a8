// Package deadline bounds the wait for a call that cannot be cancelled, such as
// a system call on a dead mount, and keeps what hangs from taking a thread for each try.
// [Call] limits the whole wait. [Work] on a filesystem may take any time while it makes progress.
package deadline

import (
	"context"
	"errors"
	"time"

	"github.com/moby/sys/mountinfo"
)

// ErrExceeded says that a call has not returned. It may yet have its effect.
var ErrExceeded = errors.New("it does not answer")

// firstRetry is how long a call must hang before another with its key is tried beside it: a
// new mount may have taken the dead one's place. It doubles with each that hangs too.
const firstRetry = time.Minute

// byKey has no mounts, since a key need not be a path.
var byKey = calls{mountTable: func() ([]*mountinfo.Info, error) { return nil, nil }}

// Call waits for do, but for no longer than timeout. Calls with one key take turns.
func Call[T any](key string, timeout time.Duration, do func() (T, error)) (none T, err error) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), timeout, ErrExceeded)
	defer cancel()
	var value T
	var failure error
	if err := byKey.run(ctx, &Work{Path: key, retryAfter: firstRetry}, func(Step) error {
		value, failure = do()
		return nil
	}); err != nil {
		return none, err
	}
	return value, failure
}
