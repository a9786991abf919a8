package dns

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

const (
	ttl = 5
	// negativeTTL is short, because a Service that is missing is often about to be added.
	negativeTTL = 1
	maxAliases  = 8
)

func (z *Zone) allowsClient(client, server netip.Addr) bool {
	_, pod := z.Pods[client]
	return pod || client == server || client.IsLoopback() || z.Subnet.Contains(client)
}

// find looks a name up as it is, and as a pod's search list would: nginx and others have none.
func (z *Zone) find(name string, client netip.Addr) (Records, bool) {
	name = strings.ToLower(name)
	if records, found := z.Names[name]; found {
		return records, true
	}
	for _, full := range []string{name + z.Pods[client] + ".svc." + z.root(), name + "svc." + z.root(), name + z.root()} {
		if records := z.Names[full]; len(records.A)+len(records.SRV)+len(records.CNAME) > 0 {
			return records, true
		}
	}
	if labels := dns.SplitDomainName(strings.TrimSuffix(name, ".pod."+z.root())); len(labels) == 2 && strings.HasSuffix(name, ".pod."+z.root()) {
		if ip, err := netip.ParseAddr(strings.ReplaceAll(labels[0], "-", ".")); err == nil && ip.Is4() {
			return Records{A: []netip.Addr{ip}}, true
		}
	}
	return Records{}, false
}

// isLocal reports whether no other server can know a name that the zone lacks. One
// such is a full name with a search domain appended, which resolvers try before the
// name itself if it has fewer than five dots. Another is the reverse of a pod's address.
func (z *Zone) isLocal(name string, searches []string) bool {
	name = strings.ToLower(name)
	if host, suffix, found := strings.Cut(name, "."+z.root()); found {
		_, known := z.Names[host+"."+z.root()]
		return known || slices.ContainsFunc(searches, func(search string) bool { return dns.CanonicalName(search) == suffix })
	}
	digits, isReverse := strings.CutSuffix(name, ".in-addr.arpa.")
	octets := strings.Split(digits, ".")
	slices.Reverse(octets)
	ip, err := netip.ParseAddr(strings.Join(octets, "."))
	return isReverse && err == nil && z.Subnet.Contains(ip)
}

// answer fills in what the zone knows. It returns the name that other servers must be asked for, if any.
func (z *Zone) answer(reply *dns.Msg, question dns.Question, client netip.Addr) (forwardName string) {
	name := question.Name
	for aliases := range maxAliases {
		if aliases > 0 && !dns.IsSubDomain(z.root(), name) {
			return name
		}
		records, found := z.find(name, client)
		switch {
		case !found && !dns.IsSubDomain(z.root(), name):
			return name
		case !z.Loaded:
			reply.Rcode = dns.RcodeServerFailure
			return ""
		case !found:
			reply.Rcode = dns.RcodeNameError
		}
		reply.Authoritative = true
		if records.CNAME == "" {
			own := z.records(reply, name, question.Qtype, records)
			if reply.Answer = append(reply.Answer, own...); len(own) == 0 {
				reply.Ns = []dns.RR{z.authority()}
			}
			return ""
		}
		reply.Answer = append(reply.Answer, &dns.CNAME{Hdr: header(name, dns.TypeCNAME), Target: records.CNAME})
		if name = records.CNAME; question.Qtype == dns.TypeCNAME {
			return ""
		}
	}
	reply.Rcode, reply.Answer = dns.RcodeServerFailure, nil
	return ""
}

func (z *Zone) records(reply *dns.Msg, name string, kind uint16, records Records) (all []dns.RR) {
	switch kind {
	case dns.TypeA, dns.TypeANY:
		all = addresses(name, records.A)
	case dns.TypeSRV:
		for _, target := range records.SRV {
			all = append(all, &dns.SRV{Hdr: header(name, kind), Weight: uint16(max(1, 100/len(records.SRV))), Port: target.Port, Target: target.Name})
			reply.Extra = append(reply.Extra, addresses(target.Name, z.Names[target.Name].A)...)
		}
		reply.Extra = dns.Dedup(reply.Extra, nil)
	case dns.TypePTR:
		for _, target := range records.PTR {
			all = append(all, &dns.PTR{Hdr: header(name, kind), Ptr: target})
		}
	case dns.TypeSOA:
		if strings.EqualFold(name, z.root()) {
			all = append(all, z.authority())
		}
	}
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] }) // most clients take the first
	return all
}

func addresses(name string, ips []netip.Addr) (all []dns.RR) {
	for _, ip := range ips {
		all = append(all, &dns.A{Hdr: header(name, dns.TypeA), A: net.IP(ip.AsSlice())})
	}
	return all
}

func header(name string, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: ttl}
}

func (z *Zone) authority() dns.RR {
	soa := &dns.SOA{Hdr: header(z.root(), dns.TypeSOA), Ns: serverLabels + z.root(), Mbox: "hostmaster." + z.root(), Serial: 1, Refresh: 7200, Retry: 1800, Expire: 86400, Minttl: negativeTTL}
	soa.Hdr.Ttl = negativeTTL
	return soa
}
