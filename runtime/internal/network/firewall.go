package network

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"podherd/runtime/internal/procs"
)

const iptablesTimeout = 30 * time.Second

type rule struct {
	table, chain string
	args         []string
}

func commented(args ...string) []string { return append(args, "-m", "comment", "--comment", "podherd") }

// rules serve the whole subnet, which keeps iptables off a pod's start path.
// The accepts sit in FORWARD itself: where Docker or a firewall sets that
// chain's policy to DROP, an accept in another table would not help.
func (n *Network) rules() []rule {
	return []rule{
		{"nat", "POSTROUTING", commented("-s", n.Subnet.String(), "!", "-d", n.Subnet.String(), "-m", "addrtype", "!", "--dst-type", "MULTICAST", "-j", "MASQUERADE")},
		// Host ports on localhost need route_localnet, which would also let pods reach the node's loopback.
		{"filter", "INPUT", commented("-i", n.Bridge, "-d", "127.0.0.0/8", "-m", "conntrack", "!", "--ctstate", "RELATED,ESTABLISHED,DNAT", "-j", "DROP")},
		// The name server, and a Service's pods in the node's network, are behind INPUT.
		{"filter", "INPUT", commented("-i", n.Bridge, "-m", "conntrack", "--ctstate", "DNAT", "-j", "ACCEPT")},
		{"filter", "FORWARD", commented("-i", n.Bridge, "-j", "ACCEPT")},
		{"filter", "FORWARD", commented("-o", n.Bridge, "-m", "conntrack", "--ctstate", "RELATED,ESTABLISHED,DNAT", "-j", "ACCEPT")},
	}
}

// iptables waits up to 10 seconds for the lock of legacy iptables.
func iptables(args ...string) ([]byte, error) {
	return procs.Run(iptablesTimeout, "", "iptables", append([]string{"--wait", "10"}, args...)...)
}

// clampRules make TCP's segments fit a link that is narrower than the uplink, such as a VPN to one network.
func (n *Network) clampRules() []rule {
	clamp := []string{"-p", "tcp", "--tcp-flags", "SYN,RST", "SYN", "-j", "TCPMSS", "--clamp-mss-to-pmtu"}
	return []rule{
		{"mangle", "FORWARD", commented(append([]string{"-i", n.Bridge, "!", "-o", n.Bridge}, clamp...)...)},
		{"mangle", "FORWARD", commented(append([]string{"-o", n.Bridge, "!", "-i", n.Bridge}, clamp...)...)},
	}
}

// setRules inserts the rules that are missing, or deletes those that are there.
func setRules(rules []rule, wanted bool) (changed bool, failed error) {
	for _, r := range rules {
		run := func(command string) error {
			_, err := iptables(append([]string{"--table", r.table, command, r.chain}, r.args...)...)
			return err
		}
		err := run("--check")
		exit, exited := errors.AsType[*exec.ExitError](err)
		switch missing := exited && exit.ExitCode() == 1; {
		case err != nil && !exited: // iptables is not installed, or hangs
			return changed, errors.Join(failed, err)
		case missing && wanted:
			changed, err = true, run("--insert")
		case missing:
			err = nil
		case err == nil && !wanted:
			changed, err = true, run("--delete")
		}
		failed = cmp.Or(failed, err)
	}
	return changed, failed
}

// Restore asks for missing firewall rules to be put back. It does not block.
func (n *Network) Restore() { signal(n.restore) }

// maintainRules installs the rules, and restores them when it is asked to. Legacy
// iptables sends no notification of a change, so there it also polls.
func (n *Network) maintainRules(tried func()) {
	const legacyPeriod = 30 * time.Second
	if conflict := n.SubnetConflict(); conflict != nil {
		n.Logger.Warn("the pod subnet clashes with a route of this machine", "reason", conflict)
	}
	leased, _ := n.leases.list() // the check of the links reports a failure
	err := n.restoreRules(len(leased) > 0)
	tried()
	var tick <-chan time.Time
	if version, err := iptables("--version"); err == nil && !bytes.Contains(version, []byte("nf_tables")) {
		tick = time.Tick(legacyPeriod)
	}
	warn := sync.OnceFunc(func() {
		n.Logger.Warn("pods' TCP segments are not clamped to links that are narrower than the uplink: iptables lacks TCPMSS")
	})
	for pause := retryPeriod; ; err = n.restoreRules(err == nil) {
		if _, failed := setRules(n.clampRules(), true); failed != nil && err == nil {
			warn()
		}
		var retry <-chan time.Time
		if err = cmp.Or(err, n.restorePorts()); err == nil {
			pause = retryPeriod
		} else {
			retry, pause = time.After(pause), min(2*pause, legacyPeriod)
		}
		n.Problem("firewall", err)
		select {
		case <-n.closing:
			return
		case <-tick:
		case <-retry:
		case <-n.restore:
			time.Sleep(debounce)
		}
	}
}

// restoreRules reports what it changes as a repair if all was expected to be in place.
func (n *Network) restoreRules(expected bool) error {
	changed, err := setRules(n.rules(), true)
	if err != nil {
		err = fmt.Errorf("pods may not reach other machines, since their firewall rules cannot be installed: %w", err)
	} else if changed && expected {
		n.Repaired("iptables", "The pods' iptables rules were deleted; restored them")
	}
	return cmp.Or(err, n.ensureForwarding(expected))
}

// Remove deletes the built-in bridge and its rules. No pod may be attached.
func (n *Network) Remove() error {
	n.Close()
	if s, err := readSnapshot(); err == nil {
		_ = s.holdOnly(netip.Addr{}) // the next agent, or the next boot, takes it off too
	}
	if err := n.setNodeRules(false); err != nil || n.ConfDir != "" && !n.formerBridge.Load() {
		return err
	}
	_, err := setRules(n.rules(), false)
	_, _ = setRules(n.clampRules(), false) // fails where they could not be installed
	if err = errors.Join(err, n.undoForwarding(), n.deleteBridge()); err != nil {
		return fmt.Errorf("remove bridge %s: %w", n.Bridge, err)
	}
	return nil
}

func (n *Network) deleteBridge() error {
	if bridge, missing := net.InterfaceByName(n.Bridge); missing == nil {
		return netlink.LinkDel(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Index: bridge.Index}})
	}
	return nil
}
