package doctor

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestPorts(t *testing.T) {
	pod := func(name string, phase v1.PodPhase, ports ...v1.ContainerPort) v1.Pod {
		p := v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Ports: ports}}}, Status: v1.PodStatus{Phase: phase, PodIP: "10.86.0.2"}}
		p.Namespace, p.Name = "default", name
		return p
	}
	web := v1.ContainerPort{HostPort: 80, Protocol: "TCP"}
	waiting, host := pod("waiting", v1.PodPending, web), pod("host", v1.PodRunning)
	waiting.Status.PodIP, host.Spec.HostNetwork = "", true
	closed := []v1.Pod{
		waiting,
		pod("done", v1.PodSucceeded, web),
		pod("local", v1.PodRunning, v1.ContainerPort{ContainerPort: 1}, v1.ContainerPort{HostPort: 2, HostIP: "127.0.0.1"}),
	}
	if got, want := checkPorts(closed), []Finding{ok("no pod is open to other machines")}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	got := checkPorts(append(closed, host, pod("web", v1.PodRunning, web, v1.ContainerPort{HostPort: 53, HostIP: "192.168.1.5", Protocol: "UDP"})))
	want := []Finding{
		ok("default/host has the node's network: only the firewall limits who reaches it"),
		ok("default/web is open to other machines, past the INPUT chain, on 0.0.0.0:80/TCP, 192.168.1.5:53/UDP"),
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
