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
			first, second, hanging := c.start(), c.start(), c.start()
			want("a few starts", time.Minute, usual, 0)
			fourth := c.start()
			for range 3 {
				want("many starts", 900*time.Millisecond, inBurst, 0)
				fourth()
				fourth = c.start()
			}
			for _, done := range []func(){first, second, fourth} {
				done()
				time.Sleep(400 * time.Millisecond)
			}
			want("fewer starts, one of which hangs", 0, usual, 1)
			hanging()
			want("none is left", time.Minute, usual, 1)
			c.loading(manyStarts - 1)
			want("loading a few", 0, usual, 1)
			c.loading(manyStarts)
			want("loading", 900*time.Millisecond, inBurst, 1)
			want("loaded", time.Second, usual, 2)
		})
	}
}
