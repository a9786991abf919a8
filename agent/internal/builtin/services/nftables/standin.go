package nftables

import (
	"context"
	"fmt"
	"net/netip"
)

// ProbeMark on a socket takes its queries past podherd's name server, to the cluster's.
const ProbeMark = 0x86

// ApplyInFront is Apply for a table in front of kube-proxy's rules, to which it leaves every other port.
// With names, what is sent to [Config.ClusterDNS] goes to podherd's name server.
func (t *Table) ApplyInFront(ctx context.Context, ports []Port, names bool) error {
	return t.apply(ctx, t.cfg.renderInFront(ports, names), udpOnly(ports))
}

// renderInFront rewrites UDP queries and their replies with no connection tracking. kube-proxy deletes the flows that
// do not lead to its own endpoints, which would lose the replies under way; and no flow has to be moved at a hand-back.
func (cfg Config) renderInFront(ports []Port, names bool) ruleset {
	r := ruleset{chains: map[string][]string{"cluster-ips": nil, "external-ips": nil, "node-ports": nil, "queries": nil}, sets: map[string]bool{}}
	for _, hook := range []string{"prerouting", "output"} {
		r.add(hook, "jump cluster-ips")
		r.add(hook, "jump external-ips")
		r.add(hook, "ip daddr != 127.0.0.0/8 fib daddr type local jump node-ports")
		r.add("raw-"+hook, "jump queries")
	}
	r.addCommon()
	if cfg.ClusterDNS != (netip.Addr{}) {
		r.add("raw-output", "ip saddr %s udp sport %d ip saddr set %s udp sport set 53 notrack", cfg.DNS.Addr(), cfg.DNS.Port(), cfg.ClusterDNS)
	}
	if names {
		asked := fmt.Sprintf("ip daddr %s meta mark != %#x", cfg.ClusterDNS, ProbeMark)
		r.add("queries", "%s udp dport 53 ip daddr set %s udp dport set %d notrack", asked, cfg.DNS.Addr(), cfg.DNS.Port())
		r.add("cluster-ips", "%s tcp dport 53 dnat to %s", asked, cfg.DNS)
	}
	for _, port := range ports {
		r.addPort(port)
	}
	return r
}
