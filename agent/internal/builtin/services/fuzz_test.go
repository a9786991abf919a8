package services

import (
	"cmp"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	miekg "github.com/miekg/dns"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/source/manifest"
)

// Whatever the file holds, each Service gets an address and a node port that it may have.
func FuzzSavedAllocations(f *testing.F) {
	sample, err := os.ReadFile("testdata/grants-v1.json")
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{string(sample), strings.Replace(string(sample), "31000", "65558", 1), `{"version": 1, "services": [{}, null]}`, `{"vers`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		file := savedAllocations{path: filepath.Join(t.TempDir(), "grants.json")}
		must(t, os.WriteFile(file.path, text, 0o600))
		before, err := file.load(slog.New(slog.DiscardHandler))
		if err != nil { // a newer release's
			return
		}
		const spec = "type: LoadBalancer, ports: [{name: http, port: 80}]"
		all := allocate(netip.AddrPort{}, []*v1.Service{written(t, "web", spec), written(t, "other", spec)}, before, subnet, nil, time.Now())
		for _, s := range all {
			if number := s.Spec.Ports[0].NodePort; !subnet.Contains(s.allocation.ClusterIP) || number < defaults.FirstNodePort || number > defaults.LastNodePort {
				t.Errorf("%s got %+v", s.Name, s.allocation)
			}
		}
		if all[0].allocation.ClusterIP == all[1].allocation.ClusterIP {
			t.Errorf("both got %s", all[0].allocation.ClusterIP)
		}
	})
}

// A Service that its file may hold gives only plain words to nft, and only valid names to the name server.
func FuzzService(f *testing.F) {
	for _, spec := range []string{
		"type: LoadBalancer, selector: {app: web}, sessionAffinity: ClientIP, loadBalancerSourceRanges: [192.0.2.7/24, '::/0'], ports: [{port: 53, protocol: UDP}]",
		"type: NodePort, clusterIP: 10.96.0.10, externalIPs: [192.0.2.1, '::ffff:192.0.2.1'], ports: [{name: a, port: 80, nodePort: 30080}, {name: b, port: 81}]",
		"clusterIP: None, selector: {app: web}, ports: [{name: sql, port: 5432, targetPort: 1}]",
		"type: ExternalName, externalName: far.example.",
	} {
		text := []byte("{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {" + spec + "}}")
		if result := manifest.Parse("web.yaml", text); len(result.Objects) != 1 {
			f.Fatal(result.Errors)
		}
		f.Add(text)
	}
	word := regexp.MustCompile(`^[a-zA-Z0-9/-]+$`)
	pod := &v1.Pod{Status: v1.PodStatus{PodIP: "10.86.0.2", Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}}}
	pod.Namespace, pod.Labels = "default", map[string]string{"app": "web"}
	f.Fuzz(func(t *testing.T, text []byte) {
		var inFile []*v1.Service
		for _, object := range manifest.Parse("web.yaml", text).Objects {
			if s, is := object.Value.(*v1.Service); is {
				inFile = append(inFile, s)
			}
		}
		names, chains := records{}, map[string]bool{}
		for _, s := range allocate(netip.AddrPort{}, inFile, nil, subnet, nil, time.Now()) {
			endpoints := s.endpoints([]podState{{pod: pod}})
			for _, route := range s.routes(endpoints) {
				notIPv4 := slices.ContainsFunc(append(route.External, route.Cluster), func(at netip.AddrPort) bool { return !at.Addr().Is4() || at.Port() == 0 })
				if notIPv4 || !word.MatchString(route.Name) || chains[route.Name] || route.Cluster.Addr() == nth(subnet, dnsOffset) {
					t.Errorf("got the route %+v", route)
				}
				chains[route.Name] = true
			}
			names.add(s, endpoints)
		}
		for name, own := range names {
			for _, name := range []string{name, cmp.Or(own.CNAME, name)} {
				if _, valid := miekg.IsDomainName(name); !valid {
					t.Errorf("got the name %q", name)
				}
			}
		}
	})
}
