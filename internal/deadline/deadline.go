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

// firstRetry is how long a call must hang before another with its key is tried beside it: a
// new mount may have taken the dead one's place. It doubles with each that hangs too.
const firstRetry = time.Minute

// call is one that has not returned.
type call struct {
	done       chan struct{}
	began      time.Time
	retryAfter time.Duration
}

var (
	mu      sync.Mutex
	running = map[string]*call{} // the latest, by key
)

// begin returns the call to wait for, and whether it is the caller's own.
func begin(key string) (c *call, own bool) {
	mu.Lock()
	defer mu.Unlock()
	retryAfter := firstRetry
	if other := running[key]; other != nil && time.Since(other.began) < other.retryAfter {
		return other, false
	} else if other != nil {
		retryAfter = 2 * other.retryAfter
	}
	running[key] = &call{make(chan struct{}), time.Now(), retryAfter}
	return running[key], true
}

func (c *call) end(key string) {
	mu.Lock()
	defer mu.Unlock()
	if close(c.done); running[key] == c {
		delete(running, key)
	}
}

// Call waits for do, but for no longer than timeout. Calls with one key take
// turns, so what hangs does not take a thread for each try.
func Call[T any](key string, timeout time.Duration, do func() (T, error)) (none T, err error) {
	var value T
	var failure error
	for expired := time.After(timeout); ; {
		c, own := begin(key)
		if own {
			go func() {
				defer c.end(key)
				value, failure = do()
			}()
		}
		select {
		case <-expired:
			return none, ErrExceeded
		case <-c.done:
			if own {
				return value, failure
			}
		}
	}
}
