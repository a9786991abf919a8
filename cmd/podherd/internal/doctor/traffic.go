package doctor

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"podherd/agent"
	"podherd/cmd/podherd/internal/doctor/packets"
)

// traffic is what became of the test packets, and what could explain a loss.
type traffic struct {
	results       []packets.Result
	err           error
	forwardingOff bool
	chains        []chain
}

func inspectTraffic(ctx context.Context, cfg agent.Config) (t traffic) {
	const nameServerOffset = 10
	nameServer := cfg.ServiceSubnet.Addr()
	for range nameServerOffset {
		nameServer = nameServer.Next()
	}
	t.results, t.err = packets.Send(ctx, packets.Config{Bridge: cfg.Bridge, NameServer: nameServer, Leased: func(ip netip.Addr) bool {
		_, err := os.Stat(filepath.Join(cfg.RunDir, "network", "leases", "podherd", ip.String()))
		return err == nil
	}})
	t.forwardingOff = readNumber("/proc/sys/net/ipv4/ip_forward") == 0 || read("/proc/sys/net/ipv4/conf/"+cfg.Bridge+"/forwarding") == "0\n"
	// Other checks report a program that does not work.
	ruleset, _ := run(ctx, "nft", "list", "ruleset")
	listing, _ := run(ctx, "iptables", "--wait", "--list-rules")
	t.chains = append(parseNftables(ruleset), parseIptables(listing, cfg.Bridge)...)
	return t
}

const startAgent = "start the agent, which sets that up; if it runs, podherd why says what stops it"

func checkTraffic(cfg agent.Config, m machine) (findings []Finding) {
	switch err := m.traffic.err; {
	case !m.root:
		return []Finding{warn("not checked: only root may make a sandbox").fix(asRoot)}
	case errors.Is(err, packets.ErrNoBridge) && m.agentErr != nil:
		return []Finding{warn("not checked: %v", err).fix("start the agent, and run doctor again")}
	case errors.Is(err, packets.ErrNoBridge), errors.Is(err, packets.ErrBridgeBroken):
		return []Finding{fail("%v", err).fix(startAgent)}
	case err != nil:
		return []Finding{warn("not checked: %v", err).fix("see whether a new pod starts; podherd why gives the reason if not")}
	}
	var arrived []string
	for _, result := range m.traffic.results {
		if result.Err == nil {
			arrived = append(arrived, string(result.Path))
		} else {
			findings = append(findings, explainLoss(cfg, m, result))
		}
	}
	if len(arrived) > 0 {
		findings = append(findings, ok("packets arrive: %s", list(arrived)))
	}
	return findings
}

// hooks lists where a firewall sees a path's packets, the likeliest place first.
var hooks = map[packets.Path][]string{
	packets.PodToNode:  {"input", "prerouting", "output"},
	packets.NameServer: {"input", "prerouting", "output"},
	packets.NodeToPod:  {"output", "input", "postrouting", "prerouting"},
	packets.PodToPod:   {"forward", "prerouting", "postrouting"},
	packets.Forwarded:  {"forward", "prerouting", "postrouting"},
}

func explainLoss(cfg agent.Config, m machine, lost packets.Result) Finding {
	report := fail
	// Pods run without these. Many firewalls close the node's own ports on purpose.
	if lost.Path == packets.PodToNode || lost.Path == packets.NameServer && !m.has("nft") {
		report = warn
	}
	switch notSent := errors.Is(lost.Err, packets.ErrNotSent); {
	case lost.Path == packets.Forwarded && m.traffic.forwardingOff:
		return fail("%s: IP forwarding is off (net.ipv4.ip_forward)", lost.Path).fix(startAgent)
	case notSent && lost.Path == packets.NameServer:
		return report("%s: %v", lost.Path, lost.Err).fix(startAgent)
	case notSent && lost.Path == packets.Forwarded:
		return warn("%s: %v", lost.Path, lost.Err).fix("test it from a pod; ip rule shows what overrides the main routing table")
	case notSent:
		return fail("%s: %v", lost.Path, lost.Err).fix("exempt the pod subnet from that route; ip rule and ip route show it")
	}
	for _, hook := range hooks[lost.Path] {
		suspects := strings.Join(droppers(m.traffic.chains, hook), " or ")
		if suspects == "" {
			continue
		}
		f := report("%s: %v; on that path is %s", lost.Path, lost.Err, suspects)
		if strings.Contains(suspects, "firewalld") {
			return f.fix("firewall-cmd --permanent --zone=trusted --add-interface=%s && firewall-cmd --reload", cfg.Bridge)
		}
		return f.fix("have that firewall accept the traffic of the interface %s", cfg.Bridge)
	}
	return report("%s: %v, and no firewall rule explains it", lost.Path, lost.Err).fix("restart the agent, which sets the network up again, and read its log")
}
