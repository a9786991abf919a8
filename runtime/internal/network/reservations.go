package network

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// reservationsOf returns the folder in which the plugin host-local keeps a network's addresses, or "" if the network may not use it.
func reservationsOf(list *libcni.NetworkConfigList) string {
	dir := filepath.Join("/var/lib/cni/networks", list.Name)
	for _, plugin := range list.Plugins {
		var conf struct {
			IPAM struct{ Type, DataDir string }
		}
		if json.Unmarshal(plugin.Bytes, &conf) == nil && (conf.IPAM.Type == "host-local" || plugin.Network.Type == "flannel" && conf.IPAM.Type == "") {
			return filepath.Join(cmp.Or(conf.IPAM.DataDir, filepath.Dir(dir)), list.Name)
		}
	}
	if _, err := os.Stat(dir); err != nil { // else some plugin calls host-local by itself
		return ""
	}
	return dir
}

// isStale reports whether no pod has or awaits an address that host-local has reserved. host-local does
// not sync, so a power cut leaves files that name no owner, and that no DEL would ever release.
func isStale(reserved lease, hasSandbox func() bool, claim func() kept) bool {
	ours := len(reserved.uid) == len(uuid.Nil.String()) && uuid.Validate(reserved.uid) == nil // other runtimes have IDs of 64 digits
	return reserved.uid == "" || ours && !hasSandbox() && !slices.Contains(claim().IPs, reserved.ip)
}

// tendReservations makes host-local's files agree with the pods: it removes those that are stale or
// belong to the pod with the UID released, and adds one for each other pod that podherd has routed.
func (n *Network) tendReservations(list *libcni.NetworkConfigList, released string) {
	if store := (&leases{dir: reservationsOf(list)}); store.dir != "" {
		if err := n.tend(store, released); err != nil {
			n.Logger.Warn("cannot check the addresses that host-local has reserved", "reason", err)
		} else {
			n.tendedAt.Store(new(time.Now()))
		}
	}
}

// tendedLately lets new pods that start together share one check, which reads a file for every pod.
func (n *Network) tendedLately() bool {
	at := n.tendedAt.Load()
	return at != nil && time.Since(*at) < time.Second
}

func (n *Network) tend(store *leases, released string) error {
	if err := os.MkdirAll(store.dir, 0o755); err != nil {
		return err
	}
	lock, err := os.OpenFile(filepath.Join(store.dir, "lock"), os.O_RDONLY|os.O_CREATE, 0o640) // host-local's own
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	reserved, err := store.list()
	routed, routedErr := n.routed.list()
	for _, r := range reserved {
		if r.uid == released || isStale(r, func() bool { return n.Netns(r.uid) != "" }, func() kept { return n.keptBy(r.uid) }) {
			err = errors.Join(err, os.Remove(filepath.Join(store.dir, r.ip.String())))
		}
	}
	for _, r := range routed {
		if r.uid == released {
			continue
		} else if failed := store.take(r.ip, r.uid); !errors.Is(failed, fs.ErrExist) {
			err = errors.Join(err, failed)
		}
	}
	return errors.Join(err, routedErr)
}

// freeAddress returns an address of subnet that no pod has or awaits. It begins at the top, since plugins begin at the bottom.
func freeAddress(subnet netip.Prefix, claims map[string]kept) (netip.Addr, error) {
	taken := map[netip.Addr]bool{}
	for _, claim := range claims {
		ip := claim.ipv4()
		if taken[ip] = true; ip.IsValid() && !subnet.Contains(ip) {
			return netip.Addr{}, errors.New("the add-on does not take its addresses from the Node's podCIDR")
		}
	}
	if !subnet.Addr().Is4() {
		return netip.Addr{}, errors.New("the Node has no IPv4 podCIDR")
	}
	broadcast := subnet.Masked().Addr().As4()
	for bit := subnet.Bits(); bit < 32; bit++ {
		broadcast[bit/8] |= 0x80 >> (bit % 8)
	}
	for ip := netip.AddrFrom4(broadcast).Prev(); gateway(subnet).Less(ip); ip = ip.Prev() {
		if !taken[ip] {
			return ip, nil
		}
	}
	return netip.Addr{}, errors.New("no address of the Node's podCIDR is free")
}
