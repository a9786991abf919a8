package network

import (
	"errors"
	"fmt"
	"net"

	"github.com/coreos/go-iptables/iptables"
	"github.com/vishvananda/netlink"
)

type rule struct {
	table, chain string
	words        []string
}

// rules serve the whole subnet, which keeps iptables off a pod's start path.
// The accepts sit in FORWARD itself: where Docker or a firewall sets that
// chain's policy to DROP, an accept in another table would not help.
func (n *Network) rules() []rule {
	with := func(words ...string) []string { return append(words, "-m", "comment", "--comment", "podherd") }
	return []rule{
		{"nat", "POSTROUTING", with("-s", n.Subnet.String(), "!", "-d", n.Subnet.String(), "-m", "addrtype", "!", "--dst-type", "MULTICAST", "-j", "MASQUERADE")},
		// Host ports on localhost need route_localnet, which would also let pods reach the node's loopback.
		{"filter", "INPUT", with("-i", n.Bridge, "-d", "127.0.0.0/8", "-m", "conntrack", "!", "--ctstate", "RELATED,ESTABLISHED,DNAT", "-j", "DROP")},
		{"filter", "FORWARD", with("-i", n.Bridge, "-j", "ACCEPT")},
		{"filter", "FORWARD", with("-o", n.Bridge, "-m", "conntrack", "--ctstate", "RELATED,ESTABLISHED,DNAT", "-j", "ACCEPT")},
	}
}

func (n *Network) eachRule(do func(*iptables.IPTables, rule) error) error {
	const lockPatience = 10 // seconds
	tables, err := iptables.New(iptables.Timeout(lockPatience))
	if err != nil {
		return err
	}
	var errs []error
	for _, r := range n.rules() {
		errs = append(errs, do(tables, r))
	}
	return errors.Join(errs...)
}

func (n *Network) installRules() error {
	return n.eachRule(func(t *iptables.IPTables, r rule) error { return t.InsertUnique(r.table, r.chain, 1, r.words...) })
}

// Remove deletes the built-in bridge and its rules. No pod may be attached.
func (n *Network) Remove() error {
	<-n.firewall
	if n.ConfDir != "" {
		return nil
	}
	err := n.eachRule(func(t *iptables.IPTables, r rule) error { return t.DeleteIfExists(r.table, r.chain, r.words...) })
	if bridge, missing := net.InterfaceByName(n.Bridge); missing == nil {
		err = errors.Join(err, netlink.LinkDel(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Index: bridge.Index}}))
	}
	if err != nil {
		return fmt.Errorf("remove bridge %s: %w", n.Bridge, err)
	}
	return nil
}
