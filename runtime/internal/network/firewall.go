package network

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"time"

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
		// The name server, and a Service's pods in the node's network, are behind INPUT.
		{"filter", "INPUT", with("-i", n.Bridge, "-m", "conntrack", "--ctstate", "DNAT", "-j", "ACCEPT")},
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

// Restore has missing rules put back. It does not block.
func (n *Network) Restore() {
	select {
	case n.damaged <- struct{}{}:
	default:
	}
}

// keepRules restores the rules when it is asked to. Legacy iptables tells nobody of a change, so there it also looks by itself.
func (n *Network) keepRules() {
	const legacyPeriod, settling = 30 * time.Second, 200 * time.Millisecond
	var tick <-chan time.Time
	if version, err := exec.Command("iptables", "--version").Output(); err == nil && !bytes.Contains(version, []byte("nf_tables")) {
		tick = time.Tick(legacyPeriod)
	}
	for err := n.restorePorts(); ; err = errors.Join(n.installRules(), n.restorePorts()) {
		if err != nil {
			n.Logger.Warn("the pods' firewall rules could not be restored", "reason", err)
		}
		select {
		case <-n.closing:
			return
		case <-tick:
		case <-n.damaged:
			time.Sleep(settling) // a firewall reloads in many steps
		}
	}
}

// Remove deletes the built-in bridge and its rules. No pod may be attached.
func (n *Network) Remove() error {
	n.Close()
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
