package services

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/builtin/services/nftables"
)

func TestStandingInAndHandingBack(t *testing.T) {
	const s, m = time.Second, time.Minute
	type step struct {
		look
		services, names bool
	}
	serving := func(connected time.Duration) look {
		return look{connectedFor: connected, proxyPresent: true, proxyReadable: true, proxyAgrees: true, namesAnswer: true}
	}
	for name, story := range map[string][]step{
		"a reboot": {
			{look{cutOffFor: 1}, true, true},
			{look{}, true, true}, // the agent has restarted, and has had no answer yet
			{serving(s), true, true},
			{look{connectedFor: 11 * s}, true, true},
			{look{connectedFor: 13 * s, proxyPresent: true, proxyReadable: true}, true, true},
			{look{connectedFor: 15 * s, proxyPresent: true, proxyReadable: true, proxyAgrees: true}, false, true},
			{serving(17 * s), false, false},
			{look{connectedFor: 19 * s}, false, false},
		},
		"only the control plane is away": {
			{look{cutOffFor: 1, proxyPresent: true, namesAnswer: true}, true, false},
			{look{cutOffFor: m, proxyPresent: true}, true, false},
			{look{cutOffFor: time.Hour, proxyPresent: true, namesAnswer: true}, true, false},
			{serving(m), true, false},
			{serving(m + 10*s), false, false},
		},
		"a short partition": {
			{look{cutOffFor: 1, proxyPresent: true}, true, false},
			{look{cutOffFor: 4 * s, proxyPresent: true}, true, true},
			{look{cutOffFor: 6 * s, proxyPresent: true, namesAnswer: true}, true, true},
			{serving(19 * s), true, true},
			{serving(20 * s), false, false},
		},
		"a proxy whose rules cannot be read": {
			{look{cutOffFor: 1}, true, true},
			{look{connectedFor: time.Hour}, true, true},
			{look{connectedFor: time.Hour, namesAnswer: true}, false, false},
		},
		"kube-proxy never agrees": {
			{look{cutOffFor: 1}, true, true},
			{look{connectedFor: 4 * m, proxyPresent: true, proxyReadable: true, namesAnswer: true}, true, false},
			{look{connectedFor: 5 * m, proxyPresent: true, proxyReadable: true}, false, false},
		},
	} {
		var d replaced
		for i, step := range story {
			if d = d.next(step.look); d.Services != step.services || d.Names != step.names {
				t.Errorf("%s, step %d: got %+v", name, i, d)
			}
		}
	}
}

func TestReadingKubeProxysRules(t *testing.T) {
	const iptables = `*nat
-A KUBE-SERVICES -d 10.96.0.5/32 -p tcp -m comment --comment "shop/web cluster IP" -m tcp --dport 80 -j KUBE-SVC-A
-A KUBE-SERVICES -d 10.96.0.6/32 -p tcp -m tcp --dport 80 -j KUBE-SVC-B
-A KUBE-SVC-A -m statistic --mode random --probability 0.5 -j KUBE-SEP-1
-A KUBE-SVC-A -j KUBE-SEP-2
-A KUBE-SVC-B -j KUBE-SEP-1
-A KUBE-SEP-1 -p tcp -m tcp -j DNAT --to-destination 10.88.1.2:8080
-A KUBE-SEP-2 -p tcp -m tcp -j DNAT --to-destination 10.88.0.2:8080
`
	const nft = `table ip kube-proxy {
	map service-ips {
		elements = { 10.96.0.5 . tcp . 80 : goto service-A-shop/web/tcp/,
			     10.96.0.6 . tcp . 80 : goto service-B-shop/db/tcp/ }
	}
	chain service-A-shop/web/tcp/ {
		numgen random mod 2 vmap { 0 : goto endpoint-1-shop/web/tcp/__10.88.1.2/8080, 1 : goto endpoint-2-shop/web/tcp/__10.88.0.2/8080 }
	}
	chain service-B-shop/db/tcp/ {
		numgen random mod 1 vmap { 0 : goto endpoint-1-shop/web/tcp/__10.88.1.2/8080 }
	}
	chain endpoint-1-shop/web/tcp/__10.88.1.2/8080 {
		meta l4proto tcp dnat to 10.88.1.2:8080
	}
	chain endpoint-2-shop/web/tcp/__10.88.0.2/8080 {
		meta l4proto tcp dnat to 10.88.0.2:8080
	}
}`
	for mode, rules := range map[string]proxyRules{"iptables": parseProxyRules(iptables, ""), "nftables": parseProxyRules("", nft)} {
		for address, want := range map[string]bool{"10.96.0.5:80": true, "10.96.0.6:80": false, "10.96.0.5:81": false} {
			port := nftables.Port{Protocol: v1.ProtocolTCP, Cluster: netip.MustParseAddrPort(address), Endpoints: []netip.AddrPort{netip.MustParseAddrPort("10.88.0.2:8080")}}
			if !rules.present || rules.serves(port) != want {
				t.Errorf("%s: %s is served: %v", mode, address, !want)
			}
		}
	}
	if parseProxyRules(":KUBE-SERVICES - [0:0]\n", "").present {
		t.Error("an empty chain counts as rules")
	}
}

func TestWhatIsServedWhileCutOff(t *testing.T) {
	saved := func(name, app string, ips ...string) *v1.Service {
		return &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: v1.ServiceSpec{
			ClusterIP: ips[0], ClusterIPs: ips, Selector: map[string]string{"app": app}, Ports: []v1.ServicePort{{Port: 80}},
		}}
	}
	pod := func(app, ip string, ready v1.ConditionStatus) podState {
		return podState{pod: &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Labels: map[string]string{"app": app}},
			Status:     v1.PodStatus{PodIP: ip, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: ready}}},
		}}
	}
	all := savedServices([]*v1.Service{
		saved("web", "web", "2001:db8::5", "10.96.0.5"), saved("starting", "db", "10.96.0.6"), saved("remote", "other", "10.96.0.7"),
		saved("each", "web", v1.ClusterIPNone), saved("dns", "web", "10.96.0.10"),
	}, "edge.test.")
	pods := []podState{pod("web", "10.88.0.2", v1.ConditionTrue), pod("db", "10.88.0.3", v1.ConditionFalse)}
	for refuse, want := range map[bool]string{false: "10.96.0.5:80[10.88.0.2:80] ", true: "10.96.0.5:80[10.88.0.2:80] 10.96.0.6:80[] "} {
		got := ""
		for _, port := range localPorts(all, pods, netip.MustParseAddr("10.96.0.10"), refuse) {
			got += fmt.Sprintf("%v%v ", port.Cluster, port.Endpoints)
		}
		if got != want {
			t.Errorf("refusing %v: got %q, want %q", refuse, got, want)
		}
	}
	zone := localZone(all, pods, "edge.test.", netip.Prefix{}, netip.MustParseAddr("192.0.2.1"))
	if got := fmt.Sprint(zone.Names["remote.shop.svc.edge.test."].A, zone.Names["each.shop.svc.edge.test."].A); got != "[10.96.0.7] [10.88.0.2]" {
		t.Errorf("got %s", got)
	}
}
