// Package offlinetest has a stand-in for an offline.Store, for tests in virtual time. Nothing in it blocks.
package offlinetest

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"podherd/agent/internal/state/offline"
)

// Disk is as slow as a store may be: a change survives a power cut only once it has been flushed. Its zero value is empty.
type Disk struct {
	mu            sync.Mutex
	items, synced map[offline.Item][]byte
	writes        int
	loaded        map[offline.Item]bool
}

// Load is [offline.Store.Load].
func (d *Disk) Load(item offline.Item, decode func([]byte) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.items[item] == nil {
		return errors.New("no copy of it was saved")
	}
	if d.loaded != nil {
		d.loaded[item] = true
	}
	return decode(d.items[item])
}

// SweepAfter erases what restore does not load, as an agent does at its start.
func (d *Disk) SweepAfter(restore func()) {
	d.mu.Lock()
	d.loaded = map[offline.Item]bool{}
	d.mu.Unlock()
	restore()
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.items, func(item offline.Item, _ []byte) bool { return !d.loaded[item] })
}

// Put is [offline.Store.Put].
func (d *Disk) Put(item offline.Item, data []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.items == nil {
		d.items = map[offline.Item][]byte{}
	}
	if !bytes.Equal(d.items[item], data) {
		d.items[item] = data
		d.writes++
	}
}

// Remove is [offline.Store.Remove].
func (d *Disk) Remove(item offline.Item) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.items, item)
}

// Flush is [offline.Store.Flush].
func (d *Disk) Flush(context.Context) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.synced = maps.Clone(d.items)
}

// AfterPowerCut returns another disk, with what has been flushed.
func (d *Disk) AfterPowerCut() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &Disk{items: maps.Clone(d.synced), synced: maps.Clone(d.synced)}
}

// Names lists the items in order.
func (d *Disk) Names() (names []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for item := range d.items {
		names = append(names, item.Name)
	}
	slices.Sort(names)
	return names
}

// Writes counts the puts that changed something.
func (d *Disk) Writes() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.writes
}
