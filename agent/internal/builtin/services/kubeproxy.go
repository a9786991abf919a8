package services

import (
	"context"
	"net"
	"net/netip"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	miekg "github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"podherd/agent/internal/builtin/services/nftables"
)

const listTimeout, probeTimeout = 30 * time.Second, 2 * time.Second

// proxyRules is what kube-proxy has written, in its iptables or its nftables mode.
type proxyRules struct {
	// present is true in the IPVS mode too, whose ports are not read.
	present bool
	// ports gives the chain of each port, by "ADDRESS:PORT/protocol".
	ports map[string]string
	// leads gives the chains and the endpoints that a chain leads to.
	leads map[string][]string
}

// readProxyRules takes a program that is missing, or a table that is, for no rules.
func readProxyRules(ctx context.Context) proxyRules {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	iptables, _ := exec.CommandContext(ctx, "iptables-save", "-t", "nat").Output()
	nft, _ := exec.CommandContext(ctx, "nft", "--numeric-priority", "list", "table", "ip", "kube-proxy").Output()
	return parseProxyRules(string(iptables), string(nft))
}

func parseProxyRules(iptables, nft string) proxyRules {
	r := proxyRules{ports: map[string]string{}, leads: map[string][]string{}}
	for line := range strings.Lines(iptables) {
		words := strings.Fields(line)
		after := func(flag string) string {
			if i := slices.Index(words, flag); i >= 0 && i+1 < len(words) {
				return words[i+1]
			}
			return ""
		}
		if chain := after("-A"); chain == "KUBE-SERVICES" {
			if r.present = true; after("--dport") != "" && after("-j") != "KUBE-MARK-MASQ" {
				r.ports[strings.TrimSuffix(after("-d"), "/32")+":"+after("--dport")+"/"+after("-p")] = after("-j")
			}
		} else if strings.HasPrefix(chain, "KUBE-") {
			r.leads[chain] = append(r.leads[chain], after("-j"), after("--to-destination"))
		}
	}
	for _, port := range regexp.MustCompile(`([\d.]+) \. (\w+) \. (\d+)(?: comment "[^"]*")? : goto ([^\s,]+)`).FindAllStringSubmatch(nft, -1) {
		r.present, r.ports[port[1]+":"+port[3]+"/"+port[2]] = true, port[4]
	}
	target := regexp.MustCompile(`(?:goto|dnat(?: ip)? to) ([^\s,]+)`)
	for _, chain := range strings.Split(nft, "\tchain ")[1:] {
		name, rules, _ := strings.Cut(chain, " ")
		for _, to := range target.FindAllStringSubmatch(rules, -1) {
			r.leads[name] = append(r.leads[name], to[1])
		}
	}
	return r
}

// serves reports whether the rules lead a port to one of its endpoints on this node, if it has any.
func (r proxyRules) serves(port nftables.Port) bool {
	var reaches func(from string, depth int) bool
	reaches = func(from string, depth int) bool {
		at, _ := netip.ParseAddrPort(from)
		return slices.Contains(port.Endpoints, at) || depth > 0 && slices.ContainsFunc(r.leads[from], func(next string) bool { return reaches(next, depth-1) })
	}
	const deepest = 3 // a Service's chain, an endpoint's chain, its address
	return len(port.Endpoints) == 0 || reaches(r.ports[port.Cluster.String()+"/"+strings.ToLower(string(port.Protocol))], deepest)
}

// namesAnswer reports whether the cluster's own name servers know a name that every cluster has. Each query may reach another of them.
func namesAnswer(ctx context.Context, server netip.Addr, domain string) bool {
	client := miekg.Client{Timeout: probeTimeout, Dialer: &net.Dialer{Timeout: probeTimeout, Control: func(_, _ string, conn syscall.RawConn) error {
		return conn.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, nftables.ProbeMark) }) // root may
	}}}
	var answered [8]bool
	var queries sync.WaitGroup
	for i := range answered {
		queries.Go(func() {
			query := new(miekg.Msg).SetQuestion("kubernetes.default.svc."+domain, miekg.TypeA)
			reply, _, err := client.ExchangeContext(ctx, query, netip.AddrPortFrom(server, dnsPort).String())
			answered[i] = err == nil && len(reply.Answer) > 0
		})
	}
	queries.Wait()
	return !slices.Contains(answered[:], false)
}
