package doctor

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/agent"
)

// checkNftables never fails: pods run without Services.
func checkNftables(cfg agent.Config, m machine) Finding {
	if !m.has("nft") {
		return warn("nft is not on PATH, so Services and their names do not work").fix("apt-get install nftables")
	} else if m.root && m.nftErr != nil {
		return warn("cannot list the tables, so Services and their names do not work: %v", m.nftErr).fix("reboot if the kernel was upgraded")
	}
	for _, r := range m.routes {
		if clashes(r, cfg.Bridge, cfg.ServiceSubnet) {
			return warn("the Service subnet %s overlaps the route to %s on %s", cfg.ServiceSubnet, r.to, r.device).
				fix("choose a free range with --service-subnet in /etc/default/podherd")
		}
	}
	return ok("found nft, and the Service subnet %s overlaps no route", cfg.ServiceSubnet)
}

func checkServices(services []v1.Service) (findings []Finding) {
	for _, service := range services {
		name := "Service " + service.Namespace + "/" + service.Name
		if ports := externalPorts(&service.Spec); len(ports) > 0 {
			finding := ok("%s is open to other machines, past the INPUT chain, on %s", name, list(ports))
			if ranges := service.Spec.LoadBalancerSourceRanges; len(ranges) > 0 {
				finding.Detail += "; 0.0.0.0 only to " + list(ranges)
			}
			findings = append(findings, finding)
		}
		for _, condition := range service.Status.Conditions {
			for problem := range strings.SplitSeq(condition.Message, "\n") {
				findings = append(findings, warn("%s: %s", name, problem).fix("podherd describe service -n %s %s", service.Namespace, service.Name))
			}
		}
	}
	return findings
}

func externalPorts(spec *v1.ServiceSpec) (all []string) {
	if spec.Type == v1.ServiceTypeExternalName || spec.ClusterIP == v1.ClusterIPNone {
		return nil
	}
	for _, port := range spec.Ports {
		add := func(address string, number int32) {
			all = append(all, fmt.Sprintf("%s:%d/%s", address, number, port.Protocol))
		}
		if spec.Type == v1.ServiceTypeLoadBalancer {
			add("0.0.0.0", port.Port)
		}
		if port.NodePort != 0 {
			add("0.0.0.0", port.NodePort)
		}
		for _, address := range spec.ExternalIPs {
			add(address, port.Port)
		}
	}
	return all
}
