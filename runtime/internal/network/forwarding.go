package network

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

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

// One of these files says how ip_forward was first found. Like that setting, it lasts until a reboot.
const turnedOnRecord, foundOnRecord = "turned-on-ip-forward", "found-ip-forward-on"

// recordForwarding decides, at the first look of a boot, whether it is podherd that turns ip_forward on.
// A later 0 says nothing: a router's firewall script may write it while it reloads.
// Pods without a record are those of a release that kept none, and may have turned it on.
func (n *Network) recordForwarding(off, hasPods bool) error {
	if n.forwardingRecord == "" {
		if n.forwardingRecord = foundOnRecord; n.recorded(turnedOnRecord) || off && !n.recorded(foundOnRecord) {
			n.forwardingRecord = turnedOnRecord
		} else if hasPods && !n.recorded(foundOnRecord) && n.Forwarding != ForwardPublished && n.Forwarding != ForwardAll {
			n.Logger.Warn("forwarding is not limited until the next boot, since the last release did not record who turned ip_forward on; " +
				"unless this machine is a router, set --forwarding=published")
		}
	}
	if n.recorded(n.forwardingRecord) {
		return nil
	} else if err := cmp.Or(os.MkdirAll(n.Dir, 0o700), os.WriteFile(filepath.Join(n.Dir, n.forwardingRecord), nil, 0o600)); err != nil {
		return fmt.Errorf("the next agent will not know who turned ip_forward on: %w", err)
	}
	return nil
}

func (n *Network) limitsForwarding() bool {
	return n.Forwarding == ForwardPublished || n.Forwarding != ForwardAll && n.forwardingRecord == turnedOnRecord
}

func (n *Network) limitChain() string { return limitPrefix + n.Bridge }

// bridgesAreFiltered reports whether br_netfilter is loaded, which takes packets that only cross a bridge through FORWARD.
func bridgesAreFiltered() bool { return sysctl("net/bridge/bridge-nf-call-iptables") != "" }

// forwardingDamaged reports whether ensureForwarding has something to do.
func (n *Network) forwardingDamaged(s snapshot) bool {
	wanted := n.wantedLimit.Load()
	return sysctl(ipForward) != "1" || sysctl(n.bridgeSysctl("forwarding")) == "0" ||
		wanted != nil && !slices.Equal(*wanted, s.limitRules(n.Bridge, bridgesAreFiltered()))
}

func (n *Network) bridgeSysctl(name string) string { return "net/ipv4/conf/" + n.Bridge + "/" + name }

// ensureForwarding turns ip_forward on. Where it was off, the node was no router, and must not become one.
func (n *Network) ensureForwarding(expected bool) error {
	off := sysctl(ipForward) != "1"
	problem := n.recordForwarding(off, expected)
	if n.limitsForwarding() {
		if err := n.limitForwarding(); err != nil { // the pods need forwarding all the same
			problem = fmt.Errorf("forwarding cannot be limited, so neighbours may reach every port of every pod (--forwarding=all accepts that): %w", err)
		}
	} else if err := n.setLimit(nil); err != nil {
		problem = fmt.Errorf("remove the limit on forwarding: %w", err)
	}
	bridgeOff := sysctl(n.bridgeSysctl("forwarding")) == "0"
	if !off && !bridgeOff {
		return problem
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
	return problem
}

// limitRules is the content of the chain. The pods' own traffic has been accepted before it.
// What only crosses another bridge must pass, since br_netfilter may be loaded at any time and without notice.
// The match physdev finds exactly that, but would itself load br_netfilter, and some kernels lack it.
func (s snapshot) limitRules(bridge string, physdev bool) []string {
	rules := []string{"-m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j RETURN", "-i " + bridge + " -j RETURN", "-o " + bridge + " -j DROP"}
	if physdev {
		rules = append(rules, "-m physdev --physdev-is-bridged -j RETURN")
	}
	// These may start later and find ip_forward on. Some keep their rules in tables of their own.
	for _, prefix := range guestBridges {
		rules = append(rules, "-i "+prefix+"+ -j RETURN")
	}
	links := s.linksByName()
	for _, name := range slices.Sorted(maps.Keys(links)) {
		if isDockerNetwork(name) {
			rules = append(rules, "-i "+name+" -j RETURN")
		} else if !physdev && links[name].Type() == "bridge" && name != bridge && !isGuestBridge(name) {
			rules = append(rules, "-i "+name+" -o "+name+" -j RETURN")
		}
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

// limitForwarding installs the chain, without physdev if that fails.
func (n *Network) limitForwarding() error {
	s, err := readSnapshot()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) { // after which the next check compares the rules again
		return err
	}
	physdev := bridgesAreFiltered()
	rules := s.limitRules(n.Bridge, physdev)
	n.wantedLimit.Store(&rules)
	if err = n.setLimit(rules); err != nil && physdev {
		n.Logger.Debug("limiting forwarding without the match physdev", "reason", err)
		return n.setLimit(s.limitRules(n.Bridge, false))
	}
	return err
}

// setLimit gives the chain these rules, or removes it if there are none, in one step.
func (n *Network) setLimit(rules []string) error {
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
// The pods' other rules have been deleted.
func (n *Network) undoForwarding() (err error) {
	if n.forwardingRecord == turnedOnRecord {
		if user := n.forwardingUser(); user != "" {
			n.Logger.Info("leaving ip_forward on, since another program may need it", "reason", user)
			return n.setLimit(nil) // the record stays, so that the next agent limits forwarding again
		}
		err = ensureSysctl(ipForward, "0")
	}
	if err == nil && n.forwardingRecord != "" {
		err = os.RemoveAll(filepath.Join(n.Dir, n.forwardingRecord))
	}
	return errors.Join(err, n.setLimit(nil))
}

// forwardingUser also returns what keeps it from finding out.
func (n *Network) forwardingUser() string {
	s, err := readSnapshot()
	filter, filterErr := iptables("--list-rules", "FORWARD")
	nat, natErr := iptables("--table", "nat", "--list-rules")
	if err = cmp.Or(err, filterErr, natErr); err != nil {
		return err.Error()
	}
	return s.forwardingUser(n.Bridge, string(filter)+string(nat))
}

// forwardingUser returns a link, or a rule of the listing, that shows that another program may need forwarding, or "".
func (s snapshot) forwardingUser(bridge, listing string) string {
	limited := false
	for line := range strings.SplitSeq(listing, "\n") {
		translates := strings.Contains(line, "-j MASQUERADE") || strings.Contains(line, "-j SNAT") || strings.Contains(line, "-j DNAT")
		if line == "-A "+jumpTo(limitPrefix+bridge) {
			limited = true
		} else if strings.HasPrefix(line, "-A FORWARD ") || translates && !strings.HasPrefix(line, "-A CNI-HOSTPORT-") { // which portmap never deletes
			return "the rule " + line
		}
	}
	networks := 0
	for index, link := range s.links {
		attrs := link.Attrs()
		if attrs.Name == bridge || attrs.Flags&net.FlagLoopback != 0 {
			continue
		} else if isGuestBridge(attrs.Name) || attrs.Flags&net.FlagPointToPoint != 0 || link.Type() == "tuntap" {
			return "the link " + attrs.Name
		} else if slices.ContainsFunc(s.addresses, func(a netlink.Addr) bool { return a.LinkIndex == index }) {
			networks++
		}
	}
	if networks > 1 && !limited { // under the limit, nothing can have passed between them without a rule
		return "the node is on several networks"
	}
	return ""
}
