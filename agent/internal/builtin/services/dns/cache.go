package dns

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	maxCacheBytes = 2 << 20
	// entryOverhead is about what the map takes for an entry, beside its name and its reply.
	entryOverhead = 192
	// The caps on TTLs, in seconds, bound the harm of an answer from a network that the node has left.
	maxCacheTTL         = 300
	maxNegativeCacheTTL = 60
)

// cache holds the replies of upstream servers for their TTL. The zero value is empty.
type cache struct {
	mu      sync.Mutex
	entries map[cacheKey]cacheEntry
	bytes   int
}

// cacheKey is all that a reply depends on.
type cacheKey struct {
	upstreams                               *resolvConf // a new one for each change of the file
	name                                    string
	kind                                    uint16
	dnssec, unchecked, authentic, recursive bool
}

type cacheEntry struct {
	packed []byte
	stored time.Time
	ttl    time.Duration
}

// keyOf reports false for a query whose reply is meant for one subnet alone.
func keyOf(query *dns.Msg, upstreams *resolvConf) (key cacheKey, shared bool) {
	key = cacheKey{
		upstreams: upstreams, name: strings.ToLower(query.Question[0].Name), kind: query.Question[0].Qtype,
		unchecked: query.CheckingDisabled, authentic: query.AuthenticatedData, recursive: query.RecursionDesired,
	}
	options := query.IsEdns0()
	if options == nil {
		return key, true
	}
	key.dnssec = options.Do()
	return key, !slices.ContainsFunc(options.Option, func(o dns.EDNS0) bool { return o.Option() == dns.EDNS0SUBNET })
}

func (k cacheKey) cost(e cacheEntry) int { return entryOverhead + len(k.name) + len(e.packed) }

// get returns a reply with the TTLs that are left, or nil.
func (c *cache) get(key cacheKey) *dns.Msg {
	c.mu.Lock()
	entry := c.entries[key]
	c.mu.Unlock()
	age, reply := time.Since(entry.stored), new(dns.Msg)
	if age >= entry.ttl || reply.Unpack(entry.packed) != nil {
		return nil
	}
	for _, record := range slices.Concat(reply.Answer, reply.Ns, reply.Extra) {
		record.Header().Ttl = uint32(entry.ttl/time.Second - age/time.Second)
	}
	return reply
}

// put keeps a reply if it may be kept. A full cache drops entries at random.
func (c *cache) put(key cacheKey, reply *dns.Msg) {
	reply = reply.Copy()
	// EDNS options, such as cookies, belong to one client.
	reply.Extra = slices.DeleteFunc(reply.Extra, func(record dns.RR) bool { return record.Header().Rrtype == dns.TypeOPT })
	reply.Authoritative, reply.Compress = false, true
	packed, err := reply.Pack()
	entry := cacheEntry{slices.Clone(packed), time.Now(), time.Duration(cacheTTL(key, reply)) * time.Second}
	if err != nil || entry.ttl == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[cacheKey]cacheEntry{}
	}
	c.remove(key)
	for other := range c.entries {
		if c.bytes+key.cost(entry) <= maxCacheBytes {
			break
		}
		c.remove(other)
	}
	c.entries[key] = entry
	c.bytes += key.cost(entry)
}

func (c *cache) remove(key cacheKey) {
	if entry, found := c.entries[key]; found {
		c.bytes -= key.cost(entry)
		delete(c.entries, key)
	}
}

// cacheTTL returns for how many seconds a reply may be kept. That a name or a
// record is missing may be kept only as long as an SOA record says (RFC 2308).
func cacheTTL(key cacheKey, reply *dns.Msg) uint32 {
	if reply.Truncated || reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError ||
		len(reply.Question) != 1 || !strings.EqualFold(reply.Question[0].Name, key.name) || reply.Question[0].Qtype != key.kind {
		return 0
	}
	seconds := uint32(maxCacheTTL)
	for _, record := range slices.Concat(reply.Answer, reply.Ns, reply.Extra) {
		seconds = min(seconds, record.Header().Ttl)
	}
	if reply.Rcode == dns.RcodeSuccess && slices.ContainsFunc(reply.Answer, func(record dns.RR) bool { return record.Header().Rrtype == key.kind }) {
		return seconds
	}
	for _, record := range reply.Ns {
		if soa, ok := record.(*dns.SOA); ok {
			return min(seconds, soa.Minttl, maxNegativeCacheTTL)
		}
	}
	return 0
}
