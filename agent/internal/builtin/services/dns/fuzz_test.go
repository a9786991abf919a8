package dns

import (
	"encoding/json"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
)

const sampleZone = `{"version": 1, "loaded": true, "subnet": "10.86.0.0/16", "pods": {"10.86.0.2": "shop"}, "names": {
	"web.shop.svc.cluster.local.": {"a": ["10.96.1.1"], "srv": [{"name": "web.shop.svc.cluster.local.", "port": 80}]},
	"far.shop.svc.cluster.local.": {"cname": "far.example."}, "loop.shop.svc.cluster.local.": {"cname": "loop.shop.svc.cluster.local."},
	"1.1.96.10.in-addr.arpa.": {"ptr": ["web.shop.svc.cluster.local."]}}}`

func sampleQueries() (all []*dns.Msg) {
	for _, name := range []string{"web.", "WEB.shop.svc." + Domain, "far.shop.", "loop.", "1.1.96.10.in-addr.arpa.", "10-86-0-9.shop.pod." + Domain, Domain, `a\.b.`, "."} {
		for _, kind := range []uint16{dns.TypeA, dns.TypeSRV, dns.TypePTR, dns.TypeSOA} {
			all = append(all, new(dns.Msg).SetQuestion(name, kind))
		}
	}
	return append(all, new(dns.Msg).SetQuestion("web.", dns.TypeANY).SetEdns0(4096, true))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func packed(t testing.TB, message *dns.Msg) []byte {
	t.Helper()
	wire, err := message.Pack()
	must(t, err)
	return wire
}

// podClient takes the reply to a pod's UDP query.
type podClient struct {
	dns.ResponseWriter
	reply *dns.Msg
}

func (*podClient) RemoteAddr() net.Addr            { return &net.UDPAddr{IP: net.IP{10, 86, 0, 2}, Port: 4000} }
func (c *podClient) WriteMsg(reply *dns.Msg) error { c.reply = reply; return nil }

// offlineHandler has no upstream server, so it sends nothing.
func offlineHandler(t testing.TB, zone string) *handler {
	dir := t.TempDir()
	must(t, os.WriteFile(zonePath(dir), []byte(zone), 0o600))
	h := newHandler(dir, netip.MustParseAddr("10.96.0.10"))
	h.upstreams.path, h.upstreams.value = filepath.Join(dir, "missing"), &resolvConf{searches: []string{"lan"}}
	t.Cleanup(func() { _ = h.zone.file.Close() })
	return h
}

func FuzzQuery(f *testing.F) {
	for _, query := range sampleQueries() {
		f.Add(packed(f, query))
	}
	h := offlineHandler(f, sampleZone)
	f.Fuzz(func(t *testing.T, wire []byte) {
		var query dns.Msg
		var client podClient
		if query.Unpack(wire) != nil {
			return
		}
		if h.ServeDNS(&client, &query); len(query.Question) != 1 {
			return
		}
		var reply dns.Msg
		sent := packed(t, client.reply)
		must(t, reply.Unpack(sent))
		if !reply.Response || reply.Id != query.Id || reply.Question[0] != query.Question[0] || len(sent) > largestDatagram {
			t.Errorf("%v\nis answered by\n%v", &query, &reply)
		}
	})
}

// No reply of an upstream server is kept for another question, or for longer than it says.
func FuzzUpstreamReply(f *testing.F) {
	query := new(dns.Msg).SetQuestion("far.example.", dns.TypeA)
	for _, text := range []string{"far.example. 30 A 192.0.2.1", "far.example. 4000000000 A 192.0.2.1", "example. 900 SOA ns. mail. 1 1 1 1 20"} {
		record, err := dns.NewRR(text)
		must(f, err)
		reply := new(dns.Msg).SetReply(query).SetEdns0(4096, false)
		reply.Answer, reply.Ns = []dns.RR{record}, []dns.RR{record}
		f.Add(packed(f, reply))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var reply dns.Msg
		var replies cache
		if reply.Unpack(wire) != nil {
			return
		}
		key, _ := keyOf(query, nil)
		replies.put(key, &reply)
		kept := replies.get(key)
		if kept == nil {
			return
		}
		if !strings.EqualFold(kept.Question[0].Name, "far.example.") || len(kept.Answer) != len(reply.Answer) {
			t.Fatalf("%v\nis kept as\n%v", &reply, kept)
		}
		for i, record := range kept.Answer {
			if ttl := record.Header().Ttl; ttl > min(reply.Answer[i].Header().Ttl, maxCacheTTL) {
				t.Errorf("%v is kept for %d s", reply.Answer[i], ttl)
			}
		}
	})
}

// No zone file ends the server, or makes it drop the queries of a client that it serves.
func FuzzZoneFile(f *testing.F) {
	for _, seed := range []string{sampleZone, sampleZone[:100], strings.ReplaceAll(sampleZone, `"10.96.1.1"`, `"", "::1"`), `{"version": 1, "names": {"": {}, "cluster.local.": null}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		h := offlineHandler(t, text)
		zone := h.zone.current()
		served := zone.allowsClient(netip.MustParseAddr("10.86.0.2"), h.address)
		for _, query := range sampleQueries() {
			var client podClient
			if h.ServeDNS(&client, query); (client.reply != nil) != served {
				t.Fatalf("%v: got %v", query.Question, client.reply)
			}
		}
	})
}

func FuzzResolvConf(f *testing.F) {
	f.Add("nameserver 192.0.2.1\nnameserver 10.96.0.10\nnameserver fe80::1%eth0\nsearch lan .\noptions ndots:-1\n")
	f.Add("nameserver\ndomain\nnameserver 10.96.0.10")
	f.Fuzz(func(t *testing.T, text string) {
		h := offlineHandler(t, sampleZone)
		must(t, os.WriteFile(h.upstreams.path, []byte(text), 0o600))
		conf := h.upstreams.current()
		must(t, h.upstreams.file.Close())
		for _, server := range conf.servers {
			if !server.IsValid() || server.Addr().Unmap() == h.address {
				t.Errorf("it would forward to %v", server)
			}
		}
	})
}

// A greeting that cannot be read is an error.
func FuzzGreeting(f *testing.F) {
	for _, seed := range []string{`{"build": "1 2 3 4", "address": "10.96.0.10"}`, `{"address": "x"}`, `{"bui`, "null", ""} {
		f.Add([]byte(seed))
	}
	folder, err := os.Open(f.TempDir())
	must(f, err)
	control, err := takeControl(folder)
	must(f, err)
	f.Cleanup(func() { _, _ = control.Close(), folder.Close() })
	f.Fuzz(func(t *testing.T, text []byte) {
		text = text[:min(len(text), 4096)] // which the socket takes without a reader
		var server sync.WaitGroup
		defer server.Wait()
		server.Go(func() {
			if conn, err := control.AcceptUnix(); err == nil {
				_, _ = conn.Write(text)
				_ = conn.Close()
			}
		})
		conn, err := dial(folder)
		if err != nil {
			return
		}
		must(t, conn.Close())
		if !json.Valid(text[:min(len(text), 1024)]) || len(conn.sockets) > 0 {
			t.Errorf("got %+v", conn)
		}
	})
}
