package agent

import (
	"runtime/debug"
	"sync"
	"time"
)

const (
	// manyStarts is how many sandboxes and containers must be starting for a burst to begin.
	manyStarts = 4
	// burstGCPercent is above the agent's own, which would mean a collection for every pod. With
	// more, what the pods keep is spread over pages that can then not be given back.
	burstGCPercent = 40
	// burstEnd is how long after it last had that many a burst ends.
	burstEnd = time.Second
)

// freeMemoryAfterStartUp gives back what loading took. An idle agent makes too little garbage for Go to do so soon.
func freeMemoryAfterStartUp() *time.Timer { return time.AfterFunc(3*time.Second, debug.FreeOSMemory) }

// A collector spends less time on garbage while many pods start or are loaded, and gives the memory back afterwards.
type collector struct {
	setGCPercent func(int) (before int)
	freeMemory   func()

	mu       sync.Mutex
	starting int
	usual    int         // the percentage from before the burst
	end      *time.Timer // nil outside a burst
}

func newCollector() *collector {
	return &collector{setGCPercent: debug.SetGCPercent, freeMemory: debug.FreeOSMemory}
}

// start counts one start, until done is called.
func (c *collector) start() (done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.starting++; c.starting >= manyStarts {
		c.beginBurst()
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.starting--; c.end != nil && c.starting >= manyStarts-1 {
			c.end.Reset(burstEnd)
		}
	}
}

// loading counts the saved pods that the agent takes over at its start.
func (c *collector) loading(pods int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if pods >= manyStarts {
		c.beginBurst()
	}
}

func (c *collector) beginBurst() {
	if c.end != nil {
		return
	}
	if c.usual = c.setGCPercent(burstGCPercent); c.usual < 0 || c.usual > burstGCPercent { // GOGC asks for even less
		c.setGCPercent(c.usual)
	}
	c.end = time.AfterFunc(burstEnd, c.endBurst)
}

// endBurst does not wait for starts that hang.
func (c *collector) endBurst() {
	c.mu.Lock()
	ended := c.end != nil
	if ended {
		c.setGCPercent(c.usual)
		c.end.Stop()
		c.end = nil
	}
	c.mu.Unlock()
	if ended {
		c.freeMemory()
	}
}
