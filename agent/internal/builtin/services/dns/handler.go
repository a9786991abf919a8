package dns

import (
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

const (
	// upstreamTimeout leaves time to ask a second server before a pod's resolver gives up, after 5 s.
	upstreamTimeout = 2 * time.Second
	maxForwards     = 512
	// largestDatagram avoids fragments on any usual link.
	largestDatagram = 1232
)

// handler answers from the zone, and passes other queries to the node's resolvers.
type handler struct {
	address   netip.Addr
	zone      cachedFile[Zone]
	upstreams cachedFile[*resolvConf]
	cache     cache
	forwards  atomic.Int32
	preferred atomic.Int32 // the upstream that answered last
}

// resolvConf is what the node's resolv.conf says.
type resolvConf struct {
	servers  []netip.AddrPort
	searches []string
}

func newHandler(dir string, address netip.Addr) *handler {
	h := &handler{address: address}
	h.zone.path, h.zone.parse = zonePath(dir), parseZone
	h.upstreams.path, h.upstreams.parse = "/etc/resolv.conf", h.parseUpstreams
	h.upstreams.value = &resolvConf{servers: []netip.AddrPort{localResolver}}
	return h
}

// localResolver is what the C library asks when resolv.conf names no server.
var localResolver = netip.MustParseAddrPort("127.0.0.1:53")

func (h *handler) parseUpstreams(file *os.File) (_ *resolvConf, good bool) {
	config, err := dns.ClientConfigFromReader(file)
	if err != nil {
		return nil, false
	}
	var servers []netip.AddrPort
	for _, server := range config.Servers {
		// The node may use this server too.
		if ip, err := netip.ParseAddr(server); err == nil && ip != h.address {
			servers = append(servers, netip.AddrPortFrom(ip, 53))
		}
	}
	if len(servers) == 0 {
		servers = append(servers, localResolver)
	}
	return &resolvConf{servers, config.Search}, true
}

func (h *handler) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	zone, network := h.zone.current(), w.RemoteAddr().Network()
	from, _ := netip.ParseAddrPort(w.RemoteAddr().String())
	if !zone.allowsClient(from.Addr(), h.address) || len(query.Question) != 1 {
		return // not even a refusal, which could be aimed at a third party
	}
	question, reply := query.Question[0], new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	if query.Opcode != dns.OpcodeQuery || question.Qclass != dns.ClassINET || question.Qtype == dns.TypeAXFR || question.Qtype == dns.TypeIXFR {
		reply.Rcode = dns.RcodeRefused
	} else if forwardName := zone.answer(reply, question, from.Addr()); forwardName != "" {
		forwarded, upstreams := query.Copy(), h.upstreams.current()
		forwarded.Id, forwarded.Question[0].Name = dns.Id(), forwardName
		if zone.isLocal(forwardName, upstreams.searches) {
			reply.Rcode = dns.RcodeNameError
		} else if upstream := h.resolve(forwarded, network, upstreams); upstream == nil {
			reply.Rcode = dns.RcodeServerFailure
		} else if len(reply.Answer) == 0 {
			reply, upstream.Id = upstream, query.Id
		} else {
			reply.Answer, reply.Ns, reply.Rcode, reply.Truncated = append(reply.Answer, upstream.Answer...), upstream.Ns, upstream.Rcode, upstream.Truncated
		}
	}
	maxSize := dns.MinMsgSize
	if options := query.IsEdns0(); options != nil {
		if maxSize = min(int(options.UDPSize()), largestDatagram); reply.IsEdns0() == nil {
			reply.SetEdns0(largestDatagram, false)
		}
	}
	if network == "tcp" {
		maxSize = dns.MaxMsgSize
	}
	reply.Truncate(maxSize)
	_ = w.WriteMsg(reply) // the client will ask again
}

// resolve answers from the cache, or else forwards.
func (h *handler) resolve(query *dns.Msg, network string, upstreams *resolvConf) *dns.Msg {
	key, shared := keyOf(query, upstreams)
	if reply := h.cache.get(key); reply != nil && shared {
		if reply.Question = query.Question; key.dnssec {
			reply.SetEdns0(largestDatagram, true)
		}
		return reply
	}
	reply := h.forward(query, network, upstreams.servers)
	if reply != nil && shared {
		h.cache.put(key, reply)
	}
	return reply
}

// forward returns the first useful reply, or else the last, or nil.
func (h *handler) forward(query *dns.Msg, network string, servers []netip.AddrPort) (last *dns.Msg) {
	defer h.forwards.Add(-1)
	if h.forwards.Add(1) > maxForwards {
		return nil
	}
	first := int(h.preferred.Load())
	client := dns.Client{Net: network, Timeout: upstreamTimeout, UDPSize: dns.DefaultMsgSize}
	for i := range servers {
		turn := (first + i) % len(servers)
		reply, _, err := client.Exchange(query, servers[turn].String())
		if err != nil {
			continue
		}
		if last = reply; reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			h.preferred.Store(int32(turn))
			break
		}
	}
	return last
}
