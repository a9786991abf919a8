package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// storeStallLimit is long because containerd shows no progress while it unpacks one layer.
const storeStallLimit = time.Hour

var errStalled = fmt.Errorf("stalled: no progress for %v", storeStallLimit)

// withStallLimit calls do, and cancels it if progress stays the same from one check to the next.
func withStallLimit(ctx context.Context, progress func() int64, do func(context.Context) error) error {
	var watchdog sync.WaitGroup
	defer watchdog.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog.Go(func() {
		for last := int64(-1); last != progress() && ctx.Err() == nil; {
			last = progress()
			select {
			case <-ctx.Done():
			case <-time.After(storeStallLimit):
			}
		}
		cancel(errStalled)
	})
	err := do(ctx)
	if err != nil && errors.Is(context.Cause(ctx), errStalled) {
		return errStalled
	}
	return err
}

type countingReader struct {
	io.Reader
	bytes atomic.Int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.bytes.Add(int64(n))
	return n, err
}
