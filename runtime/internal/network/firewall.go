package network

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"time"

	"github.com/vishvananda/netlink"

	"podherd/runtime/internal/procs"
)

type rule struct {
	table, chain string
	args         []string
}

// rules serve the whole subnet, which keeps iptables off a pod's start path.
// The accepts sit in FORWARD itself: where Docker or a firewall sets that
// chain's policy to DROP, an accept in another table would not help.
func (n *Network) rules() []rule {
	with := func(args ...string) []string { return append(args, "-m", "comment", "--comment", "podherd") }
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

// iptables waits up to 10 seconds for the lock of legacy iptables.
func iptables(args ...string) ([]byte, error) {
	return procs.Run(30*time.Second, "", "iptables", append([]string{"--wait", "10"}, args...)...)
}

// setRules inserts the rules that are missing, or deletes those that are there.
func (n *Network) setRules(wanted bool) (failed error) {
	for _, r := range n.rules() {
		run := func(command string) error {
			_, err := iptables(append([]string{"--table", r.table, command, r.chain}, r.args...)...)
			return err
		}
		err := run("--check")
		exit, exited := errors.AsType[*exec.ExitError](err)
		switch missing := exited && exit.ExitCode() == 1; {
		case err != nil && !exited: // iptables is not installed, or hangs
			return errors.Join(failed, err)
		case missing && wanted:
			err = run("--insert")
		case missing:
			err = nil
		case err == nil && !wanted:
			err = run("--delete")
		}
		failed = errors.Join(failed, err)
	}
	return failed
}

// Restore asks for missing firewall rules to be put back. It does not block.
func (n *Network) Restore() {
	select {
	case n.restore <- struct{}{}:
	default:
	}
}

// maintainRules restores the rules when it is asked to. Legacy iptables
// sends no notification of a change, so there it also polls.
func (n *Network) maintainRules() {
	const legacyPeriod, debounce = 30 * time.Second, 200 * time.Millisecond
	var tick <-chan time.Time
	if version, err := iptables("--version"); err == nil && !bytes.Contains(version, []byte("nf_tables")) {
		tick = time.Tick(legacyPeriod)
	}
	for err := n.restorePorts(); ; err = errors.Join(n.setRules(true), n.restorePorts()) {
		if err != nil {
			n.Logger.Warn("the pods' firewall rules could not be restored", "reason", err)
		}
		select {
		case <-n.closing:
			return
		case <-tick:
		case <-n.restore:
			time.Sleep(debounce) // a firewall reloads in many steps
		}
	}
}

// Remove deletes the built-in bridge and its rules. No pod may be attached.
func (n *Network) Remove() error {
	n.Close()
	if n.ConfDir != "" {
		return nil
	}
	err := n.setRules(false)
	if bridge, missing := net.InterfaceByName(n.Bridge); missing == nil {
		err = errors.Join(err, netlink.LinkDel(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Index: bridge.Index}}))
	}
	if err != nil {
		return fmt.Errorf("remove bridge %s: %w", n.Bridge, err)
	}
	return nil
}
