package dns

import (
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
)

func TestLocalNamesAreNotForwarded(t *testing.T) {
	zone := Zone{Subnet: netip.MustParsePrefix("10.86.0.0/16"), Names: map[string]Records{"web.shop.svc." + Domain: {}}}
	for name, want := range map[string]bool{
		"Web.shop.svc.cluster.local.lan.": true, "web.shop.svc.cluster.local.own.example.": true, "missing.shop.svc.cluster.local.lan.": true,
		"9.0.86.10.in-addr.arpa.": true, "9.0.87.10.in-addr.arpa.": false, "web.lan.": false, "far.cluster.local.example.": false,
	} {
		if got := zone.isLocal(name, []string{"LAN"}); got != want {
			t.Errorf("%s: local is %v", name, got)
		}
	}
}

func exchange(t *testing.T, name string, code int, answer, authority string) (cacheKey, *dns.Msg) {
	query := new(dns.Msg).SetQuestion(name, dns.TypeA)
	records := func(text string) []dns.RR {
		record, err := dns.NewRR(text)
		if err != nil {
			t.Fatal(err)
		} else if record == nil {
			return nil
		}
		return []dns.RR{record}
	}
	reply := new(dns.Msg).SetRcode(query, code)
	reply.Answer, reply.Ns = records(answer), records(authority)
	key, _ := keyOf(query, nil)
	return key, reply
}

func TestRepliesAreKeptForTheirTTL(t *testing.T) {
	const soa = "example. 900 SOA ns. mail. 1 1 1 1 "
	for name, c := range map[string]struct {
		code              int
		answer, authority string
		want              int
	}{
		"address":      {dns.RcodeSuccess, "a.example. 30 A 192.0.2.1", "", 30},
		"no TTL":       {dns.RcodeSuccess, "a.example. 0 A 192.0.2.1", "", 0},
		"long TTL":     {dns.RcodeSuccess, "a.example. 99999 A 192.0.2.1", "", maxCacheTTL},
		"no such name": {dns.RcodeNameError, "", soa + "20", 20},
		"no such type": {dns.RcodeSuccess, "", soa + "900", maxNegativeCacheTTL},
		"no SOA":       {dns.RcodeNameError, "", "", 0},
		"failure":      {dns.RcodeServerFailure, "", soa + "20", 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			var replies cache
			key, reply := exchange(t, "A.example.", c.code, c.answer, c.authority)
			replies.put(key, reply)
			if changed := (cacheKey{upstreams: &resolvConf{}, name: key.name, kind: key.kind, recursive: true}); replies.get(changed) != nil {
				t.Errorf("%s: it outlasts a change of resolv.conf", name)
			}
			for left := c.want; left > 0; left-- {
				if got := replies.get(key); got == nil || got.Rcode != c.code || append(got.Answer, got.Ns...)[0].Header().Ttl != uint32(left) {
					t.Fatalf("%s: with %d s left, got %v", name, left, got)
				}
				time.Sleep(time.Second)
			}
			if replies.get(key) != nil {
				t.Errorf("%s: it is kept for more than %d s", name, c.want)
			}
		})
	}
}

func TestCacheIsBounded(t *testing.T) {
	var replies cache
	for i := range 2 * maxCacheBytes / entryOverhead {
		name := fmt.Sprintf("n%d.example.", i)
		key, reply := exchange(t, name, dns.RcodeSuccess, name+" 300 A 192.0.2.1", "")
		if replies.put(key, reply); replies.get(key) == nil || len(replies.entries) > maxCacheBytes/entryOverhead {
			t.Fatalf("after %d replies: %d entries, %d bytes", i, len(replies.entries), replies.bytes)
		}
	}
}
