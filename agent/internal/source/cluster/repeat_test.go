package cluster

import (
	"context"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestRepeatHoldsNoGoroutineAndEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		var calls atomic.Int64
		repeat(ctx, func() time.Duration { return time.Duration(calls.Add(1)) * time.Hour })
		time.Sleep(4 * time.Hour)
		stacks := make([]byte, 1<<20)
		if all := string(stacks[:runtime.Stack(stacks, true)]); strings.Contains(all, "cluster.repeat") {
			t.Errorf("a goroutine waits for the next call:\n%s", all)
		}
		cancel()
		time.Sleep(24 * time.Hour)
		if calls.Load() != 3 {
			t.Errorf("%d calls, want those at 0, 1 and 3 hours", calls.Load())
		}
	})
}
