// Package mounttable shares one reading of a long mount table among calls that come close together. The table
// grows with the pods, so each start would otherwise cost more than the one before. [Recent] blocks while it is read.
package mounttable

import (
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
)

const (
	// longTable is the length from which a reading is used again.
	longTable = 100
	// agePerMount is about 400 times what it takes to read one.
	agePerMount = 4 * time.Millisecond
	maxAge      = time.Second
)

var node = cache{read: func() ([]*mountinfo.Info, error) { return mountinfo.GetMounts(nil) }}

// Recent returns the table as it is or, if it is long, as it was up to a second ago. It is for guesses,
// such as whether a path may hang, and not for what is then unmounted or deleted. The caller must not change it.
func Recent() ([]*mountinfo.Info, error) { return node.recent() }

type cache struct {
	read func() ([]*mountinfo.Info, error)

	mu    sync.Mutex
	table []*mountinfo.Info // nil once it is too old
}

func (c *cache) recent() ([]*mountinfo.Info, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.table != nil {
		return c.table, nil
	}
	table, err := c.read()
	if err == nil && len(table) >= longTable {
		c.table = table
		time.AfterFunc(min(time.Duration(len(table))*agePerMount, maxAge), c.forget)
	}
	return table, err
}

func (c *cache) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.table = nil
}
