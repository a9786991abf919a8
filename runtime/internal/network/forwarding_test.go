package network

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
)

func TestLimitChanges(t *testing.T) {
	const (
		jump      = "FORWARD -m comment --comment podherd -j PODHERD-a\n"
		declare   = ":PODHERD-a - [0:0]\n"
		install   = "-A PODHERD-a -j DROP\n-A " + jump
		installed = "-N PODHERD-a\n" + install
	)
	drop := []string{"-j DROP"}
	for name, c := range map[string]struct {
		listing string
		rules   []string
		want    string
	}{
		"missing":                    {"-P FORWARD ACCEPT\n", drop, declare + install},
		"in place":                   {installed, drop, ""},
		"emptied":                    {"-N PODHERD-a\n-A " + jump, drop, declare + "-D " + jump + install},
		"before another's rule":      {installed + "-A FORWARD -i wg0 -j ACCEPT\n", drop, declare + "-D " + jump + install},
		"before a second agent's":    {installed + "-A FORWARD -m comment --comment podherd -j PODHERD-b\n", drop, ""},
		"no longer wanted":           {installed, nil, declare + "-D " + jump + "-X PODHERD-a"},
		"neither wanted nor present": {"-P FORWARD ACCEPT\n", nil, ""},
	} {
		if got := strings.Join(limitChanges(c.listing, "PODHERD-a", c.rules), "\n"); got != strings.TrimSpace(c.want) {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got, c.want)
		}
	}
}

func TestTheFirstLookOfABootDecidesOnTheLimit(t *testing.T) {
	for _, offAtFirst := range []bool{true, false} {
		dir := t.TempDir()
		first, restarted := newNetwork(Config{Dir: dir}), newNetwork(Config{Dir: dir})
		look := func(when string, n *Network, off bool) {
			if err := n.recordForwarding(off, false); err != nil || n.limitsForwarding() != offAtFirst {
				t.Errorf("off at first: %v; %s: limited is %v, error %v", offAtFirst, when, n.limitsForwarding(), err)
			}
		}
		look("at first", first, offAtFirst)
		look("after a change", first, !offAtFirst)
		look("after a restart", restarted, !offAtFirst)
	}
}

func TestLimitRulesLetOtherBridgesWork(t *testing.T) {
	s := snapshot{links: map[int]netlink.Link{0: &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "eth0"}}}}
	for i, name := range []string{"pods", "br0", "br-lan", "br-0123456789ab", "docker0"} {
		s.links[i+1] = &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: name}}
	}
	always := snapshot{}.limitRules("pods", false)
	for physdev, want := range map[bool][]string{
		true:  {"-m physdev --physdev-is-bridged -j RETURN", "-i br-0123456789ab -j RETURN"},
		false: {"-i br-0123456789ab -j RETURN", "-i br-lan -o br-lan -j RETURN", "-i br0 -o br0 -j RETURN"},
	} {
		got := slices.DeleteFunc(s.limitRules("pods", physdev), func(rule string) bool { return slices.Contains(always, rule) })
		if !slices.Equal(got, want) {
			t.Errorf("with physdev %v: got %q, want %q", physdev, got, want)
		}
	}
}

func TestForwardingUser(t *testing.T) {
	const limit = "-P FORWARD ACCEPT\n-A FORWARD -m comment --comment podherd -j PODHERD-pods\n"
	plain := []testLink{{"lo", "127.0.0.1", working | net.FlagLoopback, 65536}, {"eth0", "192.0.2.10", working, 1500}, {"pods", "10.86.0.1", working, 1500}}
	with := func(name string, flags net.Flags) []testLink {
		return append(slices.Clone(plain), testLink{name, "198.51.100.1", working | flags, 1500})
	}
	for name, c := range map[string]struct {
		links         []testLink
		listing, want string
	}{
		"nobody":                       {plain, limit + "-A CNI-HOSTPORT-MASQ -j MASQUERADE\n", ""},
		"nobody, without a limit":      {plain, "", ""},
		"Wi-Fi beside a cable":         {with("wlan0", 0), limit, ""},
		"two networks without a limit": {with("eth1", 0), "", "the node is on several networks"},
		"a VPN":                        {with("wg0", net.FlagPointToPoint), limit, "the link wg0"},
		"Compose":                      {with("br-0123456789ab", 0), limit, "the link br-0123456789ab"},
		"a router's rule":              {plain, limit + "-A FORWARD -i eth1 -j ACCEPT\n", "the rule -A FORWARD -i eth1 -j ACCEPT"},
		"a forwarded port":             {plain, limit + "-A PREROUTING -j DNAT\n", "the rule -A PREROUTING -j DNAT"},
	} {
		if got := snapshotOf(c.links).forwardingUser("pods", c.listing); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
