package network

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const working = net.FlagUp | net.FlagRunning

type testLink struct {
	name, address string
	flags         net.Flags
	mtu           int
}

// snapshotOf numbers the links from 1.
func snapshotOf(links []testLink, routes ...netlink.Route) snapshot {
	s := snapshot{links: map[int]netlink.Link{}, routes: routes}
	for i, l := range links {
		s.links[i+1] = &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: i + 1, Name: l.name, Flags: l.flags, MTU: l.mtu}}
		s.addresses = append(s.addresses, netlink.Addr{LinkIndex: i + 1, IPNet: netlink.NewIPNet(net.ParseIP(l.address))})
	}
	return s
}

func routeTo(subnet string, link, table int) netlink.Route {
	_, dst, _ := net.ParseCIDR(subnet)
	return netlink.Route{Dst: dst, LinkIndex: link, Table: table, Type: unix.RTN_UNICAST}
}

func TestHostIP(t *testing.T) {
	lan, wifi := testLink{"eth0", "192.0.2.10", working, 1500}, testLink{"wlan0", "198.51.100.7", working, 1500}
	for name, c := range map[string]struct {
		s             snapshot
		current, want string
	}{
		"the default route's":            {snapshotOf([]testLink{lan, wifi}, routeTo("0.0.0.0/0", 2, unix.RT_TABLE_MAIN)), lan.address, wifi.address},
		"not that of a VPN's table":      {snapshotOf([]testLink{lan, wifi}, routeTo("0.0.0.0/0", 2, 51820)), "", lan.address},
		"the current one stays":          {snapshotOf([]testLink{lan, wifi}), wifi.address, wifi.address},
		"a link with a cable":            {snapshotOf([]testLink{{"eth0", lan.address, net.FlagUp, 1500}, wifi}), "", wifi.address},
		"a lease replaces a link-local":  {snapshotOf([]testLink{{"eth1", "169.254.3.4", working, 1500}, lan}), "169.254.3.4", lan.address},
		"no bridge of pods or of guests": {snapshotOf([]testLink{{"pods", "10.86.0.1", working, 1500}, {"docker0", "172.17.0.1", working, 1500}}), "", ""},
		"no bridge of Compose":           {snapshotOf([]testLink{{"br-0123456789ab", "172.18.0.1", working, 1500}, {"br-lan", lan.address, working, 1500}}), "172.18.0.1", lan.address},
		"no loopback, no link set down":  {snapshotOf([]testLink{{"lo", "127.0.0.1", working, 65536}, {"eth0", lan.address, 0, 1500}}), lan.address, ""},
	} {
		current, _ := netip.ParseAddr(c.current)
		want, _ := netip.ParseAddr(c.want)
		if got := c.s.hostIP("pods", current); got != want {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func TestOwnAddresses(t *testing.T) {
	s := snapshotOf([]testLink{
		{"lo", "127.0.0.1", working, 65536}, {"eth0", "192.0.2.10", net.FlagUp, 1500}, {"eth1", "169.254.3.4", working, 1500},
		{"wlan0", "198.51.100.7", working, 1500}, {"pods", "10.86.0.1", working, 1500},
	})
	if got, want := s.ownAddresses("pods"), []string{"192.0.2.10", "198.51.100.7"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestUplinkMTU(t *testing.T) {
	links := []testLink{{"eth0", "192.0.2.10", working, 9000}, {"wg0", "198.51.100.7", working, 1420}}
	direct := routeTo("0.0.0.0/0", 1, unix.RT_TABLE_MAIN)
	narrow := direct
	narrow.MTU = 1460
	for name, c := range map[string]struct {
		s    snapshot
		want int
	}{
		"never above Ethernet's":    {snapshotOf(links, direct), 1500},
		"the route's own":           {snapshotOf(links, narrow), 1460},
		"a VPN's table":             {snapshotOf(links, direct, routeTo("0.0.0.0/0", 2, 51820)), 1420},
		"a VPN's two halves":        {snapshotOf(links, direct, routeTo("128.0.0.0/1", 2, unix.RT_TABLE_MAIN)), 1420},
		"not a VPN to one network":  {snapshotOf(links, direct, routeTo("10.0.0.0/8", 2, unix.RT_TABLE_MAIN)), 1500},
		"without any default route": {snapshotOf([]testLink{{"eth0", "192.0.2.10", working, 1400}}), 1400},
	} {
		if got := c.s.uplinkMTU(netip.MustParseAddr("192.0.2.10")); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
