package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// checkPorts lists what other machines can reach, a line for each pod and Service. That is not a problem,
// but a host port bypasses the node's firewall, which few people expect.
func checkPorts(pods []v1.Pod, services ...v1.Service) []Finding {
	findings := checkServices(services)
	for _, pod := range pods {
		if pod.Status.PodIP == "" || pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
			continue
		}
		name := pod.Namespace + "/" + pod.Name
		if pod.Spec.HostNetwork {
			findings = append(findings, ok("%s has the node's network: only the firewall limits who reaches it", name))
		} else if ports := hostPorts(&pod.Spec); len(ports) > 0 {
			findings = append(findings, ok("%s is open to other machines, past the INPUT chain, on %s", name, list(ports)))
		}
	}
	if len(findings) == 0 {
		return []Finding{ok("no pod is open to other machines")}
	}
	return findings
}

func hostPorts(spec *v1.PodSpec) []string {
	var ports []string
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, p := range c.Ports {
			if address, _ := netip.ParseAddr(p.HostIP); p.HostPort != 0 && !address.IsLoopback() {
				ports = append(ports, fmt.Sprintf("%s:%d/%s", cmp.Or(p.HostIP, "0.0.0.0"), p.HostPort, p.Protocol))
			}
		}
	}
	return ports
}
