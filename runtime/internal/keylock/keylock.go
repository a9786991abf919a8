// Package keylock lets one call at a time run for a key, such as an image or a
// pod. Calls with different keys never wait for each other.
package keylock

import (
	"context"
	"sync"
)

// Locks is safe for concurrent use. Its zero value is ready.
type Locks struct {
	held sync.Map // by key, a channel that is closed on unlock
}

// Do calls do once no other call has the key. It stops waiting if ctx ends.
func (l *Locks) Do(ctx context.Context, key string, do func() error) error {
	mine := make(chan struct{})
	for {
		other, taken := l.held.LoadOrStore(key, mine)
		if !taken {
			break
		}
		unlocked, _ := other.(chan struct{})
		select {
		case <-unlocked:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	defer close(mine)
	defer l.held.Delete(key)
	return do()
}
