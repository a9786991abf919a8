package agent

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestCollectorInABurstOfStarts(t *testing.T) {
	for usual, inBurst := range map[int64]int64{15: burstGCPercent, 400: 400, -1: -1} {
		synctest.Test(t, func(t *testing.T) {
			var percent, freed atomic.Int64
			percent.Store(usual)
			c := &collector{setGCPercent: func(p int) int { return int(percent.Swap(int64(p))) }, freeMemory: func() { freed.Add(1) }}
			want := func(when string, after time.Duration, wantPercent, wantFreed int64) {
				t.Helper()
				if time.Sleep(after); percent.Load() != wantPercent || freed.Load() != wantFreed {
					t.Errorf("GOGC=%d, %s: at %d%%, freed %d times; want %d and %d", usual, when, percent.Load(), freed.Load(), wantPercent, wantFreed)
				}
			}
			want("idle", time.Minute, usual, 0)
			for range 3 {
				c.extendBurst()
				want("one start after another", 900*time.Millisecond, inBurst, 0)
			}
			want("after the last", time.Second, usual, 1)
			want("idle again", time.Minute, usual, 1)
			c.extendBurst()
			want("another start", 900*time.Millisecond, inBurst, 1)
			want("after that", time.Second, usual, 2)
		})
	}
}
