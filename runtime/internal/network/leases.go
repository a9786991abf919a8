package network

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
)

// leases hands out the addresses of a subnet. Each is a file that is named
// after the address and begins with its pod's UID, as CNI's host-local keeps them.
type leases struct {
	dir    string
	subnet netip.Prefix

	loaded atomic.Bool
	mu     sync.Mutex
	owner  map[netip.Addr]string // the UID of the pod
	last   netip.Addr
}

func gateway(subnet netip.Prefix) netip.Addr { return subnet.Addr().Next() }

// load reads the folder the first time. Of calls that do so together, the first to finish counts.
func (l *leases) load() error {
	if l.loaded.Load() {
		return nil
	}
	entries, err := os.ReadDir(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	owner := map[netip.Addr]string{}
	for _, entry := range entries {
		address, notLease := netip.ParseAddr(entry.Name())
		if notLease != nil {
			continue
		}
		text, err := os.ReadFile(l.path(address))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if words := strings.Fields(string(text)); len(words) > 0 { // else the agent died while writing it, before any use
			owner[address] = words[0]
		}
	}
	last, _ := os.ReadFile(l.lastPath()) // without it, allocation starts from the first address
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.loaded.Swap(true) {
		l.owner = owner
		l.last, _ = netip.ParseAddr(string(last))
	}
	return nil
}

func (l *leases) path(address netip.Addr) string { return filepath.Join(l.dir, address.String()) }

func (l *leases) lastPath() string { return filepath.Join(l.dir, "last_reserved_ip.0") }

// allocate gives a pod an address. After a failure, release cleans up.
func (l *leases) allocate(uid string) (netip.Addr, error) {
	if err := errors.Join(l.load(), os.MkdirAll(l.dir, 0o700)); err != nil {
		return netip.Addr{}, err
	}
	address, err := l.reserve(uid)
	if err != nil {
		return address, err
	}
	return address, errors.Join(
		os.WriteFile(l.path(address), []byte(uid+"\r\n"+podInterface), 0o600),
		os.WriteFile(l.lastPath(), []byte(address.String()), 0o600),
	)
}

// reserve is round-robin, so that an address is reused as late as possible.
func (l *leases) reserve(uid string) (netip.Addr, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := gateway(l.subnet).Next()
	for range 1 << (32 - l.subnet.Bits()) {
		if l.last = l.last.Next(); l.last.Less(first) || !l.subnet.Contains(l.last.Next()) { // the last one is for broadcasts
			l.last = first
		}
		if _, taken := l.owner[l.last]; !taken {
			l.owner[l.last] = uid
			return l.last, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("no IP addresses available in the pod subnet %s", l.subnet)
}

func (l *leases) release(uid string) error {
	if err := l.load(); err != nil {
		return err
	}
	l.mu.Lock()
	owners := maps.Clone(l.owner)
	l.mu.Unlock()
	for address, owner := range owners {
		if owner != uid {
			continue
		}
		if err := os.Remove(l.path(address)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		l.mu.Lock()
		delete(l.owner, address)
		l.mu.Unlock()
	}
	return nil
}
