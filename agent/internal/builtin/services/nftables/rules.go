// Package nftables has the kernel forward Services' traffic, through one nftables
// table. No packet passes through the agent. [Table.Apply] blocks while nft
// runs, and [Watcher.Run] until its context ends.
//
// The table holds only chains of plain rules, and no maps: the kernel takes a
// packet through one generation of rules, but may look it up in the next
// generation of a map, and so miss in both. Read [Port] first, then table.go.
package nftables

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
)

// Port is one port of one Service.
type Port struct {
	// Name is unique, and made of DNS labels and slashes.
	Name     string
	Protocol v1.Protocol
	Cluster  netip.AddrPort
	// External are open to other machines. The unspecified address stands for all of the node's.
	External []netip.AddrPort
	// Sources, if there are any, limit who may use the external ports on all of the node's addresses.
	Sources   []netip.Prefix
	Affinity  time.Duration
	Endpoints []netip.AddrPort
}

// Kept is a port at one address that stays with a program of the node, though a pod or a Service has it on all addresses.
// The unspecified address stands for those of [IsSpareLoopback].
type Kept struct {
	Protocol v1.Protocol
	At       netip.AddrPort
}

// The loopback addresses that name the node itself. Debian gives its host name the second.
const localhost, ownName = "127.0.0.1", "127.0.1.1"

// IsSpareLoopback reports whether a loopback address is one that a program picks for itself, as systemd-resolved does.
func IsSpareLoopback(address netip.Addr) bool {
	return address.IsLoopback() && address.String() != localhost && address.String() != ownName
}

// masqueradeMark is the bit that kube-proxy uses for the same purpose, so other software avoids it.
const masqueradeMark = "0x4000"

// ruleset is the content of the table.
type ruleset struct {
	chains map[string][]string
	sets   map[string]bool // of the clients that stick to one endpoint
}

func (r ruleset) add(chain, format string, args ...any) {
	r.chains[chain] = append(r.chains[chain], fmt.Sprintf(format, args...))
}

func (cfg Config) render(ports []Port, kept []Kept) ruleset {
	r := ruleset{chains: map[string][]string{"cluster-ips": nil, "external-ips": nil, "kept": nil, "node-ports": nil}, sets: map[string]bool{}}
	fromPods := ""
	if cfg.Bridge != "" {
		fromPods = fmt.Sprintf("iifname %q ", cfg.Bridge)
	}
	r.add("prerouting", "%sjump cluster-ips", fromPods)
	r.add("output", "jump cluster-ips")
	for _, hook := range []string{"prerouting", "output"} {
		r.add(hook, "jump external-ips")
		r.add(hook, "jump kept")
		r.add(hook, "ip daddr != 127.0.0.0/8 fib daddr type local jump node-ports")
	}
	r.addCommon()
	if cfg.Bridge != "" {
		r.add("output", "ip daddr 127.0.0.1 jump node-ports")
		r.add("postrouting", "ct status dnat ip saddr 127.0.0.0/8 oifname %q masquerade fully-random", cfg.Bridge)
		// Without br_netfilter a reply from pod to pod would cross the bridge untranslated.
		// With it the packet is bridged, has no input interface here, and keeps its source.
		r.add("postrouting", "ct status dnat iifname %[1]q oifname %[1]q masquerade fully-random", cfg.Bridge)
		r.add("input", `ip daddr %s iifname != "lo" iifname != %q drop`, cfg.DNS.Addr(), cfg.Bridge)
	}
	for _, protocol := range []string{"udp", "tcp"} {
		r.add("cluster-ips", "ip daddr %s %s dport 53 dnat to %s", cfg.DNS.Addr(), protocol, cfg.DNS)
	}
	for _, port := range ports {
		r.addPort(port)
	}
	for _, k := range kept {
		addresses := k.At.Addr().String()
		if k.At.Addr().IsUnspecified() {
			addresses = "127.0.0.0/8 ip daddr != " + localhost + " ip daddr != " + ownName
		}
		// A flow is translated only once, so this keeps it from the rules of host ports too, whichever plugin wrote them.
		r.add("kept", "ip daddr %s %s dport %d dnat to ip daddr", addresses, strings.ToLower(string(k.Protocol)), k.At.Port())
	}
	closed := map[netip.Addr]bool{}
	for _, port := range ports {
		if ip := port.Cluster.Addr(); ip.IsValid() && !closed[ip] {
			closed[ip] = true
			r.add("cluster-ips", "ip daddr %s goto refuse", ip)
		}
	}
	return r
}

// addCommon adds what the rules of ports rely on.
func (r ruleset) addCommon() {
	r.add("postrouting", "meta mark & %[1]s != 0 meta mark set meta mark ^ %[1]s masquerade fully-random", masqueradeMark)
	r.add("refuse", "meta l4proto tcp reject with tcp reset")
	r.add("refuse", "reject")
}

func (r ruleset) addPort(port Port) {
	protocol, chain := strings.ToLower(string(port.Protocol)), "service/"+port.Name
	if port.Cluster.IsValid() {
		r.add("cluster-ips", "ip daddr %s %s dport %d goto %s", port.Cluster.Addr(), protocol, port.Cluster.Port(), chain)
	}
	guarded := chain
	if len(port.Sources) > 0 {
		guarded = "sources/" + port.Name
		for _, source := range port.Sources {
			if source.Addr().Is4() {
				r.add(guarded, "ip saddr %s goto %s", source.Masked(), chain)
			}
		}
		r.add(guarded, "fib saddr type local goto %s", chain)
		r.add(guarded, "drop")
	}
	for _, at := range port.External {
		if at.Addr().IsUnspecified() {
			r.add("node-ports", "%s dport %d goto %s", protocol, at.Port(), guarded)
		} else {
			r.add("external-ips", "ip daddr %s %s dport %d goto %s", at.Addr(), protocol, at.Port(), chain)
		}
	}

	targets := make([]string, len(port.Endpoints))
	for i, to := range port.Endpoints {
		targets[i] = fmt.Sprintf("endpoint/%s/%s/%d", port.Name, to.Addr(), to.Port())
		// A pod would not take its own address for the Service's.
		r.add(targets[i], "ip saddr %s meta mark set meta mark | %s", to.Addr(), masqueradeMark)
		if port.Affinity > 0 {
			clients := "clients" + strings.TrimPrefix(targets[i], "endpoint")
			r.sets[clients] = true
			r.add(chain, "ip saddr @%s goto %s", clients, targets[i])
			r.add(targets[i], "update @%s { ip saddr timeout %ds }", clients, port.Affinity/time.Second)
		}
		r.add(targets[i], "meta l4proto %s dnat to %s", protocol, to)
	}
	for i, target := range targets {
		if left := len(targets) - i; left > 1 {
			r.add(chain, "numgen random mod %d 0 goto %s", left, target)
		} else {
			r.add(chain, "goto %s", target)
		}
	}
	if len(targets) == 0 {
		r.add(chain, "goto refuse")
	}
}
