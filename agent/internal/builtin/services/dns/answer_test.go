package dns

import (
	"net/netip"
	"testing"

	"github.com/miekg/dns"
)

func TestAnswers(t *testing.T) {
	process, pod, outsider := &Process{Dir: t.TempDir()}, netip.MustParseAddr("10.86.0.2"), netip.MustParseAddr("10.86.0.3")
	h := newHandler(process.Dir, netip.MustParseAddr("10.96.0.10"))
	publish := func(zone Zone) {
		t.Helper()
		if err := process.Publish(zone); err != nil {
			t.Fatal(err)
		}
	}
	want := func(client netip.Addr, name, forwardName string, code, answers int) {
		t.Helper()
		zone, reply := h.zone.current(), new(dns.Msg)
		if got := zone.answer(reply, dns.Question{Name: name, Qtype: dns.TypeA}, client); got != forwardName || reply.Rcode != code || len(reply.Answer) != answers {
			t.Errorf("%s: passed on as %q, with\n%v", name, got, reply)
		}
	}
	const svc = ".shop.svc." + Domain
	publish(Zone{})
	want(pod, "web"+svc, "", dns.RcodeServerFailure, 0) // not known yet, which no cache may take for missing
	want(pod, "far.example.", "far.example.", dns.RcodeSuccess, 0)

	publish(Zone{Loaded: true, Pods: map[netip.Addr]string{pod: "shop"}, Names: map[string]Records{
		"web" + svc: {A: []netip.Addr{netip.MustParseAddr("10.96.1.1")}}, "alias" + svc: {CNAME: "web" + svc}, "loop" + svc: {CNAME: "loop" + svc},
	}})
	want(pod, "web.", "", dns.RcodeSuccess, 1)
	want(outsider, "web.", "web.", dns.RcodeSuccess, 0)
	want(pod, "shop.", "shop.", dns.RcodeSuccess, 0)
	want(pod, svc[1:], "", dns.RcodeSuccess, 0)
	want(pod, "alias"+svc, "", dns.RcodeSuccess, 2)
	want(pod, "loop"+svc, "", dns.RcodeServerFailure, 0)
	want(pod, "10-86-0-9.shop.pod."+Domain, "", dns.RcodeSuccess, 1)
	if zone := h.zone.current(); !zone.allowsClient(pod, h.address) || zone.allowsClient(outsider, h.address) {
		t.Error("without a subnet, exactly the listed pods should get answers")
	}
}
