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
	"sync/atomic"
)

// leases hands out the addresses of a subnet. Each is a file that is named
// after the address and begins with its pod's UID, as CNI's host-local keeps
// them. Creating the file takes the address, so pods need no lock.
type leases struct {
	dir    string
	subnet netip.Prefix

	first sync.Once
	last  atomic.Pointer[netip.Addr]
}

func gateway(subnet netip.Prefix) netip.Addr { return subnet.Addr().Next() }

// allocate is round-robin, so that an address is reused as late as possible.
func (l *leases) allocate(uid string) (netip.Addr, error) {
	lastPath := filepath.Join(l.dir, "last_reserved_ip.0")
	l.first.Do(func() {
		_ = l.release("")                // an agent that died while writing a lease left it empty
		text, _ := os.ReadFile(lastPath) // without it, allocation starts from the first address
		last, _ := netip.ParseAddr(string(text))
		l.last.Store(&last)
	})
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return netip.Addr{}, err
	}
	address, lowest := *l.last.Load(), gateway(l.subnet).Next()
	for range 1 << (32 - l.subnet.Bits()) {
		if address = address.Next(); address.Less(lowest) || !l.subnet.Contains(address.Next()) { // the highest is for broadcasts
			address = lowest
		}
		err := l.take(address, uid)
		if errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return address, err
		}
		l.last.Store(&address)
		if err = os.WriteFile(lastPath, []byte(address.String()), 0o600); err != nil {
			err = errors.Join(err, l.release(uid))
		}
		return address, err
	}
	return netip.Addr{}, fmt.Errorf("no IP addresses available in the pod subnet %s", l.subnet)
}

// take fails with [fs.ErrExist] if the address is taken.
func (l *leases) take(ip netip.Addr, uid string) error {
	file, err := os.OpenFile(filepath.Join(l.dir, ip.String()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(uid + "\r\n" + podInterface)
	if err = errors.Join(err, file.Close()); err != nil {
		err = errors.Join(err, os.Remove(file.Name()))
	}
	return err
}

// lease is an address, and the UID of the pod that has it.
type lease struct {
	ip  netip.Addr
	uid string
}

func (l *leases) owner(ip netip.Addr) (uid string, err error) {
	text, err := os.ReadFile(filepath.Join(l.dir, ip.String()))
	uid, _, _ = strings.Cut(string(text), "\n")
	return strings.TrimSpace(strings.Trim(uid, "\x00")), err // a power cut can leave zeros
}

// list returns those that can be read, even beside an error.
func (l *leases) list() (all []lease, err error) {
	entries, err := os.ReadDir(l.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		ip, notLease := netip.ParseAddr(entry.Name())
		if notLease != nil {
			continue
		}
		if uid, failed := l.owner(ip); failed == nil {
			all = append(all, lease{ip, uid})
		} else if !errors.Is(failed, fs.ErrNotExist) { // else its pod has just released it
			err = errors.Join(err, failed)
		}
	}
	return all, err
}

func (l *leases) release(uid string) error {
	all, err := l.list()
	for _, held := range all {
		if held.uid != uid {
			continue
		}
		if failed := os.Remove(filepath.Join(l.dir, held.ip.String())); !errors.Is(failed, fs.ErrNotExist) {
			err = errors.Join(err, failed)
		}
	}
	return err
}
