package doctor

import (
	"errors"
	"strings"
	"testing"

	"podherd/cmd/podherd/internal/doctor/packets"
)

func TestALossIsExplained(t *testing.T) {
	const (
		firewalld = `table ip podherd {
			chain input {
				type filter hook input priority filter; policy accept;
				ip daddr 10.96.0.10 iifname != "lo" drop
			}
		}
		table inet firewalld {
			chain filter_FORWARD {
				type filter hook forward priority filter + 10; policy accept;
				iifname vmap { "eth0" : goto public, "eth1" : goto filter_FORWARD }
			}
			chain public {
				reject with icmpx admin-prohibited
			}
		}`
		accept = "-A FORWARD -i podherd0 -m comment --comment podherd -j ACCEPT\n"
		docker = "-P INPUT DROP\n-P FORWARD DROP\n-N DOCKER-USER\n"
	)
	for name, c := range map[string]struct {
		path              packets.Path
		ruleset, iptables string
		forwardingOff     bool
		level             Level
		want              string
	}{
		"firewalld, not Docker's policy": {packets.Forwarded, firewalld, docker + accept, false, Failure, "is nftables table inet firewalld, chain public (reject with icmpx admin-prohibited)|firewall-cmd"},
		"a policy, without our rule":     {packets.PodToPod, "", docker, false, Failure, "iptables, chain FORWARD (policy DROP)|"},
		"a rule before ours":             {packets.Forwarded, "", docker + "-A FORWARD -j DOCKER-USER\n" + accept + "-A DOCKER-USER -j REJECT\n", false, Failure, "chain DOCKER-USER (-A DOCKER-USER -j REJECT)"},
		"closed ports of the node":       {packets.PodToNode, firewalld, docker, false, Warning, "is iptables, chain INPUT (policy DROP)|"},
		"forwarding off":                 {packets.Forwarded, firewalld, "", true, Failure, "ip_forward"},
		"never our own table":            {packets.NameServer, firewalld, "", false, Failure, "no firewall rule explains it"},
	} {
		cfg, m := healthy()
		m.traffic = traffic{
			results: []packets.Result{{Path: c.path, Err: errors.New("no answer")}}, forwardingOff: c.forwardingOff,
			chains: append(parseNftables(c.ruleset), parseIptables(c.iptables, cfg.Bridge)...),
		}
		if got := checkTraffic(cfg, m); len(got) != 1 || got[0].Level != c.level || !strings.Contains(got[0].Detail+"|"+got[0].Fix, c.want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
