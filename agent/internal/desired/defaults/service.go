package defaults

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The range of node ports.
const (
	FirstNodePort = 30000
	LastNodePort  = 32767
)

// Service returns a copy with Kubernetes' defaults, and without what a server once added.
func Service(written *v1.Service) *v1.Service {
	meta, spec := written.ObjectMeta.DeepCopy(), written.Spec.DeepCopy()
	Fill(&spec.Type, v1.ServiceTypeClusterIP)
	Fill(&spec.SessionAffinity, v1.ServiceAffinityNone)
	if spec.SessionAffinity == v1.ServiceAffinityClientIP {
		Fill(&spec.SessionAffinityConfig, &v1.SessionAffinityConfig{})
		Fill(&spec.SessionAffinityConfig.ClientIP, &v1.ClientIPConfig{})
		Fill(&spec.SessionAffinityConfig.ClientIP.TimeoutSeconds, new(v1.DefaultClientIPServiceAffinitySeconds))
	} else {
		spec.SessionAffinityConfig = nil
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		Fill(&port.Protocol, v1.ProtocolTCP)
		if port.TargetPort == intstr.FromInt32(0) || port.TargetPort == intstr.FromString("") {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
	if len(spec.ClusterIPs) > 0 {
		Fill(&spec.ClusterIP, spec.ClusterIPs[0])
	} else if spec.ClusterIP != "" {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	if spec.Type != v1.ServiceTypeExternalName {
		spec.IPFamilies = []v1.IPFamily{v1.IPv4Protocol}
		Fill(&spec.IPFamilyPolicy, new(v1.IPFamilyPolicySingleStack))
		Fill(&spec.InternalTrafficPolicy, new(v1.ServiceInternalTrafficPolicyCluster))
	}
	if spec.Type == v1.ServiceTypeNodePort || spec.Type == v1.ServiceTypeLoadBalancer || len(spec.ExternalIPs) > 0 {
		Fill(&spec.ExternalTrafficPolicy, v1.ServiceExternalTrafficPolicyCluster)
	}
	if spec.Type == v1.ServiceTypeLoadBalancer {
		Fill(&spec.AllocateLoadBalancerNodePorts, new(true))
		if older := strings.TrimSpace(meta.Annotations[v1.AnnotationLoadBalancerSourceRangesKey]); older != "" && len(spec.LoadBalancerSourceRanges) == 0 {
			spec.LoadBalancerSourceRanges = strings.Split(older, ",")
		}
	}
	for i, source := range spec.LoadBalancerSourceRanges {
		spec.LoadBalancerSourceRanges[i] = strings.TrimSpace(source)
	}
	return &v1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, Labels: meta.Labels, Annotations: meta.Annotations},
		Spec:       *spec,
	}
}
