package manifest

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/agent/internal/desired/defaults"
)

const (
	maxServicePorts = 1000
	maxAddresses    = 256
	ipv4Only        = "not supported: pods have IPv4 only"
)

func checkService(r *report, written *v1.Service) {
	validateMetadata(r, &written.ObjectMeta)
	if len(dnsSubdomain.validate(written.Name)) == 0 {
		r.name("metadata.name", written.Name, dnsLabel)
	}
	spec := &defaults.Service(written).Spec
	oneOf(r, "spec.type", &spec.Type, "ClusterIP", "NodePort", "LoadBalancer", "ExternalName")
	validateLabels(r, "spec.selector", spec.Selector)
	validateServicePorts(r, spec)
	validateClusterIP(r, spec, written.Spec.IPFamilies)
	validateExternalTraffic(r, spec)
	oneOf(r, "spec.sessionAffinity", &spec.SessionAffinity, "None", "ClientIP")
	if config := spec.SessionAffinityConfig; config != nil {
		between(r, "spec.sessionAffinityConfig.clientIP.timeoutSeconds", *config.ClientIP.TimeoutSeconds, 1, 24*60*60)
	} else if written.Spec.SessionAffinityConfig != nil {
		r.note("spec.sessionAffinityConfig", "has no effect without sessionAffinity: ClientIP")
	}
	switch {
	case spec.Type == v1.ServiceTypeExternalName:
		r.name("spec.externalName", strings.TrimSuffix(spec.ExternalName, "."), dnsSubdomain)
		if slices.ContainsFunc(strings.Split(spec.ExternalName, "."), func(label string) bool { return len(label) > 63 }) {
			r.fail("spec.externalName", "has more than 63 characters between two dots")
		} else if _, err := netip.ParseAddr(spec.ExternalName); err == nil {
			r.warn("spec.externalName", "is looked up as a name, so an address will not work")
		}
		if len(spec.Selector) > 0 {
			r.note("spec.selector", "has no effect: an ExternalName Service is only a name")
		}
	case spec.ExternalName != "":
		r.note("spec.externalName", "has no effect without type: ExternalName")
	}
	if len(spec.Selector) == 0 && spec.Type != v1.ServiceTypeExternalName {
		r.warn("spec.selector", "is missing, so the Service has no endpoints and refuses every connection")
	}
	asked := written.Spec.DeepCopy()
	dropNoOps(reflect.ValueOf(asked))
	checkFields(r, "spec", reflect.ValueOf(asked))
}

func validateServicePorts(r *report, spec *v1.ServiceSpec) {
	if len(spec.Ports) == 0 && spec.Type != v1.ServiceTypeExternalName && spec.ClusterIP != v1.ClusterIPNone {
		r.fail("spec.ports", "is required, as in [{port: 80}]")
	} else if len(spec.Ports) > maxServicePorts {
		r.fail("spec.ports", "has more than %d ports", maxServicePorts)
		return
	}
	named, numbers, onNode := map[string]string{}, map[string]string{}, map[string]string{}
	for i, port := range spec.Ports {
		at := item("spec.ports", i)
		if port.Name == "" && len(spec.Ports) > 1 {
			r.fail(at+".name", "is required when there is more than one port")
		}
		r.optionalName(at+".name", port.Name, dnsLabel)
		r.unique(named, at+".name", r.portNameKey(at+".name", spec.Ports, i))
		between(r, at+".port", port.Port, 1, 65535)
		r.unique(numbers, at+".port", fmt.Sprintf("%d/%s", port.Port, port.Protocol))
		if port.Protocol == v1.ProtocolSCTP {
			r.fail(at+".protocol", "not supported: Services forward TCP and UDP")
		} else {
			oneOf(r, at+".protocol", &port.Protocol, "TCP", "UDP")
		}
		if port.TargetPort.Type == intstr.String {
			r.name(at+".targetPort", port.TargetPort.StrVal, portName)
		} else if port.TargetPort.IntVal != port.Port {
			between(r, at+".targetPort", port.TargetPort.IntVal, 1, 65535)
		}
		if port.AppProtocol != nil {
			r.name(at+".appProtocol", *port.AppProtocol, labelKey)
		}
		if spec.Type == v1.ServiceTypeLoadBalancer && port.Port != port.NodePort && numbers[fmt.Sprintf("%d/%s", port.Port, port.Protocol)] == at+".port" {
			r.unique(onNode, at+".port", fmt.Sprintf("%d/%s", port.Port, port.Protocol))
		}
		switch {
		case port.NodePort == 0:
		case spec.Type != v1.ServiceTypeNodePort && spec.Type != v1.ServiceTypeLoadBalancer:
			r.fail(at+".nodePort", "needs type: NodePort or LoadBalancer")
		case port.NodePort < defaults.FirstNodePort || port.NodePort > defaults.LastNodePort:
			r.fail(at+".nodePort", "must be from %d to %d, not %d; type: LoadBalancer opens any port on the node", defaults.FirstNodePort, defaults.LastNodePort, port.NodePort)
		default:
			r.unique(onNode, at+".nodePort", fmt.Sprintf("%d/%s", port.NodePort, port.Protocol))
		}
	}
}

func validateClusterIP(r *report, spec *v1.ServiceSpec, families []v1.IPFamily) {
	switch address, err := netip.ParseAddr(spec.ClusterIP); {
	case spec.ClusterIP == "":
	case spec.Type == v1.ServiceTypeExternalName:
		r.fail("spec.clusterIP", "cannot be set with type: ExternalName")
	case spec.ClusterIP != spec.ClusterIPs[0]:
		r.fail("spec.clusterIPs[0]", "must be the same as clusterIP")
	case spec.ClusterIP == v1.ClusterIPNone:
		if spec.Type == v1.ServiceTypeNodePort || spec.Type == v1.ServiceTypeLoadBalancer {
			r.fail("spec.clusterIP", "cannot be None with type: %s", spec.Type)
		}
	case err != nil:
		r.fail("spec.clusterIP", "must be an IP address or None, not %q", spec.ClusterIP)
	case !address.Is4():
		r.warn("spec.clusterIP", "has no effect: the Service gets an IPv4 address")
	}
	if len(spec.ClusterIPs) > 1 {
		r.note("spec.clusterIPs[1]", "has no effect: the Service has one address, of IPv4")
	}
	for i := range families {
		oneOf(r, item("spec.ipFamilies", i), &families[i], "IPv4", "IPv6")
	}
	if len(families) > 0 && !slices.Contains(families, v1.IPv4Protocol) {
		r.fail("spec.ipFamilies", ipv4Only)
	} else if i := slices.Index(families, v1.IPv6Protocol); i >= 0 {
		r.warn(item("spec.ipFamilies", i), "has no effect: pods have IPv4 only")
	}
	oneOf(r, "spec.ipFamilyPolicy", spec.IPFamilyPolicy, "SingleStack", "PreferDualStack", "RequireDualStack")
	if policy := spec.IPFamilyPolicy; policy != nil && *policy == v1.IPFamilyPolicyRequireDualStack {
		r.fail("spec.ipFamilyPolicy", ipv4Only+"; use PreferDualStack")
	}
}

func validateExternalTraffic(r *report, spec *v1.ServiceSpec) {
	oneOf(r, "spec.internalTrafficPolicy", spec.InternalTrafficPolicy, "Cluster", "Local")
	oneOf(r, "spec.externalTrafficPolicy", new(cmp.Or(spec.ExternalTrafficPolicy, "Cluster")), "Cluster", "Local")
	if len(spec.ExternalIPs) > maxAddresses || len(spec.ExternalIPs)*len(spec.Ports) > maxServicePorts {
		r.fail("spec.externalIPs", "is too long: at most %d addresses, and %d pairs of address and port", maxAddresses, maxServicePorts)
	} else if len(spec.ExternalIPs) > 0 && (spec.ClusterIP == v1.ClusterIPNone || spec.Type == v1.ServiceTypeExternalName) {
		r.warn("spec.externalIPs", "has no effect: a Service without a cluster IP forwards nothing")
	}
	for i, text := range spec.ExternalIPs {
		if address, err := netip.ParseAddr(text); err != nil || !address.IsGlobalUnicast() {
			r.fail(item("spec.externalIPs", i), "must be an IP address that other machines can reach, not %q", text)
		} else if !address.Is4() {
			r.warn(item("spec.externalIPs", i), "has no effect: pods have IPv4 only")
		}
	}
	const ranges = "spec.loadBalancerSourceRanges"
	if len(spec.LoadBalancerSourceRanges) > maxAddresses {
		r.fail(ranges, "has more than %d ranges", maxAddresses)
	}
	for i, text := range spec.LoadBalancerSourceRanges {
		if _, err := netip.ParsePrefix(text); err != nil {
			r.fail(item(ranges, i), "must be a range such as 192.0.2.0/24, not %q", text)
		}
	}
	if spec.Type != v1.ServiceTypeLoadBalancer {
		if len(spec.LoadBalancerSourceRanges) > 0 {
			r.fail(ranges, "needs type: LoadBalancer")
		}
		if spec.AllocateLoadBalancerNodePorts != nil {
			r.fail("spec.allocateLoadBalancerNodePorts", "needs type: LoadBalancer")
		}
	}
}
