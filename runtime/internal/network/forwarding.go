package network

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"podherd/runtime/internal/procs"
)

// The values of [Config.Forwarding] that leave podherd no choice.
const (
	ForwardPublished = "published"
	ForwardAll       = "all"
)

const (
	ipForward = "net/ipv4/ip_forward"
	// limitPrefix begins the name of the chain that drops what the node is not to forward. Each agent has its own.
	limitPrefix = "PODHERD-"
)

// forwardingRecord exists if podherd turned ip_forward on. Like that setting, it lasts until a reboot.
func (n *Network) forwardingRecord() string { return filepath.Join(n.Dir, "turned-on-ip-forward") }

func (n *Network) limitChain() string { return limitPrefix + n.Bridge }

// bridgesAreFiltered reports whether br_netfilter is loaded, which takes packets that only cross a bridge through FORWARD.
func bridgesAreFiltered() bool { return sysctl("net/bridge/bridge-nf-call-iptables") != "" }

// forwardingDamaged reports whether ensureForwarding has something to do.
func (n *Network) forwardingDamaged() bool {
	return sysctl(ipForward) != "1" || sysctl(n.bridgeSysctl("forwarding")) == "0" || bridgesAreFiltered() != n.bridgeFiltered.Load()
}

func (n *Network) bridgeSysctl(name string) string { return "net/ipv4/conf/" + n.Bridge + "/" + name }

// ensureForwarding turns ip_forward on. Where it was off, the node was no router, and must not become one.
func (n *Network) ensureForwarding(expected bool) error {
	var recordErr error
	off := sysctl(ipForward) != "1"
	_, unrecorded := os.Stat(n.forwardingRecord())
	if n.forwardingIsOurs = n.forwardingIsOurs || off || unrecorded == nil; n.forwardingIsOurs && unrecorded != nil {
		if err := cmp.Or(os.MkdirAll(n.Dir, 0o700), os.WriteFile(n.forwardingRecord(), nil, 0o600)); err != nil {
			recordErr = fmt.Errorf("the next agent will not know that podherd turned ip_forward on: %w", err)
		}
	}
	limited := n.Forwarding == ForwardPublished || n.Forwarding != ForwardAll && n.forwardingIsOurs
	if err := n.limitForwarding(limited); err != nil {
		return fmt.Errorf("forwarding cannot be limited to the pods' traffic (--forwarding=all does without): %w", err)
	}
	bridgeOff := sysctl(n.bridgeSysctl("forwarding")) == "0"
	if !off && !bridgeOff {
		return recordErr
	}
	err := ensureSysctl(ipForward, "1")
	if bridgeOff {
		err = cmp.Or(err, ensureSysctl(n.bridgeSysctl("forwarding"), "1"))
	}
	if err != nil {
		return fmt.Errorf("pods cannot reach other machines, since ip_forward cannot be turned on: %w", err)
	} else if expected {
		n.Repaired("forwarding", "IP forwarding was turned off; turned it on again")
	}
	return recordErr
}

// limitRules is the content of the chain. The pods' own traffic has been accepted before it.
func limitRules(bridge string, bridgesFiltered bool) []string {
	rules := []string{"-m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j RETURN", "-i " + bridge + " -j RETURN", "-o " + bridge + " -j DROP"}
	if bridgesFiltered { // only then, since this match would load br_netfilter
		rules = append(rules, "-m physdev --physdev-is-bridged -j RETURN")
	}
	// These may start later and find ip_forward on. Some keep their rules in tables of their own.
	for _, prefix := range guestBridges {
		rules = append(rules, "-i "+prefix+"+ -j RETURN")
	}
	return append(rules, "-j DROP")
}

func jumpTo(chain string) string { return "FORWARD -m comment --comment podherd -j " + chain }

// limitChanges returns the input for iptables-restore that leads from a listing of the filter table to a chain
// with these rules, or to no chain if there are none. The chain comes last in FORWARD, so that what another program accepts there passes.
func limitChanges(listing, chain string, rules []string) (changes []string) {
	jump := jumpTo(chain)
	var exists, last bool
	var present, removals []string
	for line := range strings.SplitSeq(listing, "\n") {
		if rule, ours := strings.CutPrefix(line, "-A "+chain+" "); ours {
			present = append(present, strings.Join(strings.Fields(rule), " "))
		} else if line == "-N "+chain {
			exists = true
		} else if line == "-A "+jump {
			last, removals = true, append(removals, "-D "+jump)
		} else if strings.HasPrefix(line, "-A FORWARD ") && !strings.Contains(line, "-j "+limitPrefix) {
			last = false
		}
	}
	declare := ":" + chain + " - [0:0]" // which also empties it
	switch {
	case len(rules) == 0 && exists:
		return slices.Concat([]string{declare}, removals, []string{"-X " + chain})
	case len(rules) == 0, last && slices.Equal(present, rules):
		return nil
	}
	changes = append([]string{declare}, removals...)
	for _, rule := range rules {
		changes = append(changes, "-A "+chain+" "+rule)
	}
	return append(changes, "-A "+jump)
}

// limitForwarding installs or removes the chain, in one step.
func (n *Network) limitForwarding(limited bool) error {
	var rules []string
	if n.bridgeFiltered.Store(bridgesAreFiltered()); limited {
		rules = limitRules(n.Bridge, n.bridgeFiltered.Load())
	}
	listing, err := iptables("--list-rules")
	if err != nil { // iptables cannot list FORWARD if nft wrote rules there, but can still add to it
		if listing, err = iptables("--list-rules", n.limitChain()); err == nil {
			listing = append(listing, "-A "+jumpTo(n.limitChain())...)
		}
	}
	changes := limitChanges(string(listing), n.limitChain(), rules)
	if len(changes) == 0 {
		return nil
	}
	_, err = procs.Run(iptablesTimeout, "*filter\n"+strings.Join(changes, "\n")+"\nCOMMIT\n", "iptables-restore", "--wait", "10", "--noflush")
	return err
}

// undoForwarding turns ip_forward off again if podherd turned it on, unless another program may have come to rely on it.
func (n *Network) undoForwarding() error {
	links, err := net.Interfaces()
	if err == nil && n.forwardingIsOurs && !slices.ContainsFunc(links, func(link net.Interface) bool { return isGuestBridge(link.Name) }) {
		err = cmp.Or(ensureSysctl(ipForward, "0"), os.RemoveAll(n.forwardingRecord()))
	}
	return errors.Join(err, n.limitForwarding(false))
}
