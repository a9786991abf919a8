package agent

import (
	"runtime/debug"
	"sync"
	"time"
)

const (
	// burstGCPercent is above the agent's own, which would mean a collection for every container. With
	// more, what the pods keep is spread over pages that can then not be given back.
	burstGCPercent = 40
	// burstEnd is how long after the last start began or ended a burst ends.
	burstEnd = time.Second
)

// freeMemoryAfterStartUp gives back what loading took. An idle agent makes too little garbage for Go to do so soon.
func freeMemoryAfterStartUp() *time.Timer { return time.AfterFunc(3*time.Second, debug.FreeOSMemory) }

// A collector spends less time on garbage while pods start or are loaded, and gives the memory back afterwards.
type collector struct {
	setGCPercent func(int) (before int)
	freeMemory   func()

	mu    sync.Mutex
	usual int         // the percentage from before the burst
	end   *time.Timer // nil outside a burst
}

func newCollector() *collector {
	return &collector{setGCPercent: debug.SetGCPercent, freeMemory: debug.FreeOSMemory}
}

// extendBurst begins a burst, or puts off the end of the one that is under way.
func (c *collector) extendBurst() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.end != nil {
		c.end.Reset(burstEnd)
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
