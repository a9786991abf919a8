package network

import (
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func claimOf(ips ...string) (k kept) {
	for _, ip := range ips {
		k.IPs = append(k.IPs, netip.MustParseAddr(ip))
	}
	return k
}

func TestReservationsAfterAPowerCut(t *testing.T) {
	uid := func(digit string) string {
		return strings.ReplaceAll("xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx", "x", digit)
	}
	running, waiting, lost, starting, routed, foreign := uid("1"), uid("2"), uid("3"), uid("4"), uid("5"), strings.Repeat("a", 64)
	dir := t.TempDir()
	n := newNetwork(Config{Dir: dir, PodData: filepath.Join(dir, "pods"), Logger: slog.New(slog.DiscardHandler), Netns: func(uid string) string {
		if uid == running || uid == starting || uid == routed {
			return "pinned"
		}
		return ""
	}})
	store := &leases{dir: filepath.Join(dir, "net")}
	for path, text := range map[string]string{
		"net/10.0.0.2": running + "\r\neth0", "net/10.0.0.3": waiting + "\r\neth0", "net/10.0.0.4": lost + "\r\neth0", "net/10.0.0.5": starting + "\r\neth0",
		"net/10.0.0.6": "", "net/10.0.0.7": "\x00\x00\x00", "net/10.0.0.8": foreign + "\r\neth0", "net/10.0.0.9": waiting + "\r\neth0", "routed/10.0.0.6": routed,
	} {
		if path = filepath.Join(dir, path); os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(text), 0o600) != nil {
			t.Fatal("cannot write", path)
		}
	}
	n.keep(Pod{UID: lost}, claimOf("10.0.0.3"))
	n.keep(Pod{UID: waiting}, claimOf("10.0.0.3"))
	if claims := n.allKept(); len(claims) != 1 || claims[waiting].ipv4().String() != "10.0.0.3" {
		t.Errorf("the address is not the last holder's alone: %v", claims)
	}
	list, err := libcni.ConfListFromBytes(fmt.Appendf(nil, `{"name": "net", "plugins": [{"type": "flannel", "ipam": {"dataDir": %q}}]}`, dir))
	if err != nil {
		t.Fatal(err)
	}
	n.tendReservations(list, starting)
	left, err := store.list()
	var got []string
	for _, l := range left {
		got = append(got, l.ip.String()+" "+l.uid[:1])
	}
	if want := "10.0.0.2 1, 10.0.0.3 2, 10.0.0.6 5, 10.0.0.8 a"; strings.Join(got, ", ") != want || err != nil {
		t.Errorf("got %v and %v, want %s", got, err, want)
	}
}

func TestFreeAddress(t *testing.T) {
	for _, c := range []struct {
		subnet string
		claim  kept
		want   string
	}{
		{"10.1.2.0/23", kept{}, "10.1.3.254"},
		{"10.1.2.0/24", claimOf("2001:db8::2", "10.1.2.254"), "10.1.2.253"},
		{"10.1.2.0/30", claimOf("10.1.2.2"), "is free"},
		{"10.1.2.0/24", claimOf("172.16.0.9"), "does not take"},
		{"", kept{}, "no IPv4 podCIDR"},
	} {
		subnet, _ := netip.ParsePrefix(c.subnet)
		if got := fmt.Sprint(freeAddress(subnet, map[string]kept{"other": c.claim})); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.subnet, got, c.want)
		}
	}
}

func TestBothFamiliesAreAskedFor(t *testing.T) {
	list, err := libcni.ConfListFromBytes([]byte(`{"name": "net", "plugins": [{"type": "ptp"}, {"type": "own", "args": {"a": 1}}]}`))
	if err != nil {
		t.Fatal(err)
	}
	pod := Pod{wanted: claimOf("2001:db8::2", "10.0.0.2").IPs}
	asking := askingFor(list, pod.wanted)
	if got := string(asking.Plugins[0].Bytes); !strings.Contains(got, `"args":{"cni":{"ips":["2001:db8::2","10.0.0.2"]}}`) || asking.Plugins[1] != list.Plugins[1] {
		t.Errorf("got %s and %s", got, asking.Plugins[1].Bytes)
	}
	if args := fmt.Sprint(pod.runtimeConf().Args); !strings.Contains(args, "[IP 10.0.0.2]") {
		t.Errorf("got %s", args)
	}
}

func TestNodeKeepsItsAddress(t *testing.T) {
	ip, lost := netip.MustParseAddr("192.0.2.10"), time.Now()
	on := func(label string) []netlink.Addr {
		return []netlink.Addr{{IPNet: netlink.NewIPNet(ip.AsSlice()), Label: label}}
	}
	uplink := []netlink.Route{{Table: unix.RT_TABLE_MAIN, Type: unix.RTN_UNICAST}}
	for name, c := range map[string]struct {
		snapshot
		Cluster
		keep, hold bool
	}{
		"connected":                    {snapshot{addresses: on("eth0")}, Cluster{NodeIP: ip, LastAnswer: lost}, false, false},
		"just booted":                  {snapshot{addresses: on("eth0")}, Cluster{NodeIP: ip}, true, false},
		"booted with no lease":         {snapshot{}, Cluster{NodeIP: ip}, true, true},
		"the lease has just ended":     {snapshot{}, Cluster{NodeIP: ip, LastAnswer: lost.Add(-time.Second)}, true, true},
		"restarted while it holds":     {snapshot{addresses: on(heldLabel)}, Cluster{NodeIP: ip, CutOff: true}, true, true},
		"has another default route":    {snapshot{addresses: on(heldLabel), routes: uplink}, Cluster{NodeIP: ip, CutOff: true}, false, false},
		"is answered without it":       {snapshot{addresses: on(heldLabel)}, Cluster{NodeIP: ip, LastAnswer: lost.Add(time.Second)}, false, false},
		"has left, or never had an IP": {snapshot{addresses: on(heldLabel)}, Cluster{}, false, false},
	} {
		if keep, hold := c.keepsNodeIP(c.Cluster, lost); keep != c.keep || hold != c.hold {
			t.Errorf("%s: got keep %v and hold %v", name, keep, hold)
		}
	}
}
