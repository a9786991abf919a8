package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// leases hands out the addresses of a subnet. Each is a file that is named
// after the address and begins with its pod's UID, as CNI's host-local keeps them.
type leases struct {
	dir    string
	subnet netip.Prefix

	mu    sync.Mutex
	owner map[netip.Addr]string // nil until the folder has been read
	last  netip.Addr
}

func gateway(subnet netip.Prefix) netip.Addr { return subnet.Addr().Next() }

func (l *leases) load() error {
	if l.owner != nil {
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
		if err != nil {
			return err
		}
		if words := strings.Fields(string(text)); len(words) == 0 { // the agent died while writing it, before any use
			_ = os.Remove(l.path(address))
		} else {
			owner[address] = words[0]
		}
	}
	last, _ := os.ReadFile(l.lastPath()) // without it the round starts afresh
	l.last, _ = netip.ParseAddr(string(last))
	l.owner = owner
	return nil
}

func (l *leases) path(address netip.Addr) string { return filepath.Join(l.dir, address.String()) }

func (l *leases) lastPath() string { return filepath.Join(l.dir, "last_reserved_ip.0") }

// take goes round the subnet, so that an address rests for as long as it can.
func (l *leases) take(uid string) (netip.Addr, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := errors.Join(l.load(), os.MkdirAll(l.dir, 0o700)); err != nil {
		return netip.Addr{}, err
	}
	first := gateway(l.subnet).Next()
	for range 1 << (32 - l.subnet.Bits()) {
		if l.last = l.last.Next(); l.last.Less(first) || !l.subnet.Contains(l.last.Next()) { // the last one is for broadcasts
			l.last = first
		}
		if _, taken := l.owner[l.last]; !taken {
			l.owner[l.last] = uid // also after a failure, which release then clears up
			return l.last, errors.Join(
				os.WriteFile(l.path(l.last), []byte(uid+"\r\n"+podLink), 0o600),
				os.WriteFile(l.lastPath(), []byte(l.last.String()), 0o600),
			)
		}
	}
	return netip.Addr{}, fmt.Errorf("no IP addresses available in the pod subnet %s", l.subnet)
}

func (l *leases) release(uid string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.load(); err != nil {
		return err
	}
	for address, owner := range l.owner {
		if owner != uid {
			continue
		}
		if err := os.Remove(l.path(address)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		delete(l.owner, address)
	}
	return nil
}
