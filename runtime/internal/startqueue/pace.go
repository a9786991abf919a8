package startqueue

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// slowerThanRecent is how many times longer than any recent one a call may take on a busy machine.
const slowerThanRecent = 3

// pace tells a call that hangs from one that is slow because the machine is. Only the first may lose
// its slot: more calls at once make a slow machine slower, until they have taken all its memory.
type pace struct {
	readCPU func() cpuTime
	// longest is when any call counts as hung.
	longest time.Duration

	mu     sync.Mutex
	recent [8]time.Duration // what the last calls took, newest first
}

// watch calls release if a call that begins now seems to hang, but not before least. The call ends with stop.
func (p *pace) watch(least time.Duration, release func()) (stop func()) {
	if p == nil {
		timer := time.AfterFunc(least, release)
		return func() { timer.Stop() }
	}
	began, interval := time.Now(), least/2
	ctx, cancel := context.WithCancel(context.Background())
	var waited atomic.Bool                     // for something other than this machine
	timer := time.AfterFunc(interval, func() { // a quick call costs no more than this timer
		for before := p.readCPU(); ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(interval):
			}
			now := p.readCPU()
			if waited.Store(!now.busySince(before)); waited.Load() || time.Since(began) >= p.limit() {
				release()
				return
			}
			before = now
		}
	})
	return func() {
		timer.Stop()
		cancel()
		if took := time.Since(began); !waited.Load() && took < p.longest {
			p.record(took)
		}
	}
}

func (p *pace) record(took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	copy(p.recent[1:], p.recent[:])
	p.recent[0] = took
}

// limit is how long a call keeps its slot while the machine is busy.
func (p *pace) limit() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return min(slowerThanRecent*slices.Max(p.recent[:]), p.longest)
}
