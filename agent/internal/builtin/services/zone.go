package services

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	miekg "github.com/miekg/dns"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/builtin/services/dns"
)

// The name server's Service on Kubernetes. Configurations name it, as nginx's resolver.
const nameServerName, nameServerNamespace = "kube-dns", "kube-system"

// records gathers the names of Kubernetes' DNS specification.
type records map[string]dns.Records

func addOnce[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func (r records) address(name string, ip netip.Addr) {
	own := r[name]
	own.A = addOnce(own.A, ip)
	r[name] = own
}

// host adds the A record and its PTR record.
func (r records) host(name string, ip netip.Addr) {
	r.address(name, ip)
	reverse, _ := miekg.ReverseAddr(ip.String())
	r[reverse] = dns.Records{PTR: addOnce(r[reverse].PTR, name)}
}

func (r records) port(service string, port v1.ServicePort, target string, number int32) {
	owners := []string{service}
	if port.Name != "" {
		owners = append(owners, "_"+port.Name+"._"+strings.ToLower(string(port.Protocol))+"."+service)
	}
	for _, name := range owners {
		own := r[name]
		own.SRV = addOnce(own.SRV, dns.Target{Name: target, Port: uint16(number)})
		r[name] = own
	}
}

// hostname is empty unless the pod names this Service as its subdomain.
func (s *service) hostname(pod *v1.Pod) string {
	if pod.Spec.Subdomain == s.Name {
		return pod.Spec.Hostname
	}
	return ""
}

func (r records) add(s *service, endpoints []endpoint) {
	name := s.Name + "." + s.Namespace + ".svc." + cmp.Or(s.domain, dns.Domain)
	if s.Spec.Type == v1.ServiceTypeExternalName {
		r[name] = dns.Records{CNAME: miekg.Fqdn(s.Spec.ExternalName)}
	} else if s.allocation.ClusterIP.IsValid() {
		r.host(name, s.allocation.ClusterIP)
		for _, port := range s.Spec.Ports {
			r.port(name, port, name, port.Port)
		}
	}
	for _, e := range endpoints {
		if !e.ready || !s.headless() && s.hostname(e.pod) == "" {
			continue
		}
		own := cmp.Or(s.hostname(e.pod), strings.ReplaceAll(e.ip.String(), ".", "-")) + "." + name
		if r.host(own, e.ip); !s.headless() {
			continue
		}
		r.address(name, e.ip)
		for i, port := range s.Spec.Ports {
			if e.ports[i] != 0 {
				r.port(name, port, own, e.ports[i])
			}
		}
	}
}

// addNameServer gives the name server its usual names, unless a Service has them.
func (r records) addNameServer(all []*service, address netip.Addr) {
	r.address(dns.ServerName, address)
	if slices.ContainsFunc(all, func(s *service) bool { return s.Name == nameServerName && s.Namespace == nameServerNamespace }) {
		return
	}
	own := &service{Service: &v1.Service{}, allocation: allocation{ClusterIP: address}}
	own.Name, own.Namespace = nameServerName, nameServerNamespace
	own.Spec.Ports = []v1.ServicePort{{Name: "dns", Protocol: v1.ProtocolUDP, Port: dnsPort}, {Name: "dns-tcp", Protocol: v1.ProtocolTCP, Port: dnsPort}}
	r.add(own, nil)
}

// clients returns the pods that the name server must know: for their short names or, without a subnet to trust, at all.
func clients(all []*service, pods []podState, every bool) map[netip.Addr]string {
	namespaces, found := map[string]bool{nameServerNamespace: true}, map[netip.Addr]string{}
	for _, s := range all {
		namespaces[s.Namespace] = true
	}
	for _, ps := range pods {
		if ip := ps.readiness().ip; ip.IsValid() && !ps.pod.Spec.HostNetwork && (every || namespaces[ps.pod.Namespace]) {
			found[ip] = ps.pod.Namespace
		}
	}
	return found
}
