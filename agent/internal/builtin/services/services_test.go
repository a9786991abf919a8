package services

import (
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

var subnet = netip.MustParsePrefix("10.96.0.0/16")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T any](t *testing.T, what string, got T, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("%s: got %s, want %s", what, text, want)
	}
}

func written(t *testing.T, name, spec string) *v1.Service {
	s := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
	must(t, yaml.UnmarshalStrict([]byte("{"+spec+"}"), &s.Spec))
	return s
}

func reasons(s *service) (all []string) {
	for _, p := range s.problems {
		all = append(all, p.reason)
	}
	return all
}

func TestSavedAllocationsWinOverLaterServices(t *testing.T) {
	const sample = "testdata/grants-v1.json"
	allocations, err := (&savedAllocations{path: sample}).load(nil)
	must(t, err)
	copied := savedAllocations{path: filepath.Join(t.TempDir(), "grants.json")}
	must(t, copied.save(allocations))
	text, err := os.ReadFile(sample)
	must(t, err)
	rewritten, err := os.ReadFile(copied.path)
	must(t, err)
	want(t, "the format", string(rewritten), string(text))

	all := allocate(netip.AddrPort{}, []*v1.Service{
		written(t, "a", "type: NodePort, clusterIP: 10.96.7.7, ports: [{port: 1, nodePort: 31000}]"),
		written(t, "b", "type: LoadBalancer, clusterIP: 172.20.0.1, allocateLoadBalancerNodePorts: false, ports: [{port: 22}, {port: 53, protocol: UDP}]"),
		written(t, "web", "type: LoadBalancer, ports: [{name: renamed, port: 80}]"),
	}, allocations, subnet, portUsers(nil, []v1.ContainerPort{
		{HostIP: "::", HostPort: 22, Protocol: "TCP"}, {HostIP: "127.0.0.53", HostPort: 53, Protocol: "UDP"}, {HostPort: 80, Protocol: "TCP"},
	}, "192.0.2.10"), time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC))
	web, a, b := all[0], all[1], all[2]
	want(t, "web", fmt.Sprint(web.allocation.ClusterIP, web.allocation.External, reasons(web)), "10.96.7.7 [port 80/TCP port 31000/TCP] [PortShadowed]")
	want(t, "a", fmt.Sprint(a.allocation.External, reasons(a)), "[] [ClusterIPAlreadyAllocated PortAlreadyAllocated]")
	want(t, "b", fmt.Sprint(subnet.Contains(b.allocation.ClusterIP), b.allocation.External, reasons(b)), "true [port 53/UDP] [ClusterIPOutOfRange PortAlreadyAllocated]")
}

func TestDamagedOrNewerAllocations(t *testing.T) {
	file := savedAllocations{path: filepath.Join(t.TempDir(), "grants.json")}
	must(t, os.WriteFile(file.path, []byte(`{"version": 2}`), 0o600))
	if _, err := file.load(nil); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("a later format: got %v", err)
	}
	must(t, os.WriteFile(file.path, []byte(`{"vers`), 0o600))
	_, err := file.load(slog.New(slog.DiscardHandler))
	must(t, err)
	_, err = os.Stat(file.path + ".damaged")
	must(t, err)
}

func TestFullSubnet(t *testing.T) {
	var many []*v1.Service
	for i := range 21 {
		many = append(many, written(t, fmt.Sprint("s", i), "ports: [{port: 80}]"))
	}
	all, given := allocate(netip.AddrPort{}, many, nil, netip.MustParsePrefix("10.96.0.0/27"), nil, time.Now()), map[netip.Addr]bool{}
	for _, s := range all[:20] {
		given[s.allocation.ClusterIP] = s.allocation.ClusterIP.IsValid()
	}
	want(t, "addresses", fmt.Sprint(len(given), reasons(all[19]), reasons(all[20])), "20 [] [ClusterIPNotAllocated]")
}

func TestBackends(t *testing.T) {
	// Each word of a case is a pod, at the next address.
	for _, c := range []struct{ spec, pods, want string }{
		{"", "ready unready ready+deleted ready+drained ready+done ready+other", "[10.86.0.1:8080]"},
		{"", "unready ready+deleted unready+deleted ready+drained", "[10.86.0.2:8080]"},
		{"", "unready ready+drained", "[]"},
		{"", "unready ready+stopping", "[10.86.0.2:8080]"},
		{"publishNotReadyAddresses: true,", "unready ready+stopping", "[10.86.0.1:8080]"},
		{"", "ready+portless ready+sidecar", "[10.86.0.2:9090]"},
		{"publishNotReadyAddresses: true,", "unready ready+drained", "[10.86.0.1:8080]"},
	} {
		var pods []podState
		for i, word := range strings.Fields(c.pods) {
			pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Labels: map[string]string{"app": "web"}}}
			pod.Status.PodIP = fmt.Sprint("10.86.0.", i+1)
			pod.Spec.Containers = []v1.Container{{Ports: []v1.ContainerPort{{Name: "http", ContainerPort: 8080, Protocol: "TCP"}}}}
			state, variant, _ := strings.Cut(word, "+")
			if state == "ready" {
				pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
			}
			switch variant {
			case "deleted", "stopping":
				pod.DeletionTimestamp = new(metav1.Now())
			case "done":
				pod.Status.Phase = v1.PodSucceeded
			case "other":
				pod.Namespace = "other"
			case "portless":
				pod.Spec.Containers[0].Ports[0].Protocol = "UDP"
			case "sidecar":
				pod.Spec.Containers, pod.Spec.InitContainers = nil, []v1.Container{{
					RestartPolicy: new(v1.ContainerRestartPolicyAlways), Ports: []v1.ContainerPort{{Name: "http", ContainerPort: 9090, Protocol: "TCP"}},
				}}
			}
			pods = append(pods, podState{pod, variant == "drained" || variant == "stopping"})
		}
		s := allocate(netip.AddrPort{}, []*v1.Service{written(t, "web", c.spec+"selector: {app: web}, ports: [{port: 80, targetPort: http}]")}, nil, subnet, nil, time.Now())[0]
		want(t, c.spec+c.pods, s.routes(s.endpoints(pods))[0].Endpoints, c.want)
	}
}
