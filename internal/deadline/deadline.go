// Package deadline bounds the wait for a call that cannot be cancelled, such as
// a system call on a dead mount.
package deadline

import (
	"errors"
	"sync"
	"time"
)

// ErrExceeded says that a call has not returned. It may yet have its effect.
var ErrExceeded = errors.New("it does not answer")

// running has a channel for each key that is in use, which is closed when its call returns.
var running sync.Map

// Call waits for do, but for no longer than timeout. Calls with one key take
// turns, so what hangs holds on to one thread, however often it is tried.
func Call[T any](key string, timeout time.Duration, do func() (T, error)) (none T, err error) {
	expired, done := time.After(timeout), make(chan struct{})
	for {
		other, taken := running.LoadOrStore(key, done)
		if !taken {
			break
		}
		select {
		case <-other.(chan struct{}):
		case <-expired:
			return none, ErrExceeded
		}
	}
	var value T
	var failure error
	go func() {
		defer close(done)
		defer running.Delete(key)
		value, failure = do()
	}()
	select {
	case <-done:
		return value, failure
	case <-expired:
		return none, ErrExceeded
	}
}
