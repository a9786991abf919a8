package services

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired/defaults"
	"podherd/internal/sorting"
)

// dnsOffset is the name server's place in the subnet, as is usual on Kubernetes.
const dnsOffset = 10

// service is a Service with its defaults, and with all that it was given.
type service struct {
	*v1.Service
	allocation allocation
	domain     string // if it is not the usual one
	problems   []problem
	hostIP     string         // for a LoadBalancer
	api        netip.AddrPort // where it leads, if it is the API's
}

type problem struct{ reason, message string }

func (s *service) key() string { return s.Namespace + "/" + s.Name }

func (s *service) warn(reason, format string, args ...any) {
	s.problems = append(s.problems, problem{reason, fmt.Sprintf(format, args...)})
}

func (s *service) headless() bool { return s.Spec.ClusterIP == v1.ClusterIPNone }

// allocate gives Services their addresses and ports. Whatever has been allocated stays with its owner.
// It also adds the API's Service, if api is valid.
func allocate(api netip.AddrPort, written []*v1.Service, before []allocation, subnet netip.Prefix, inUse []portUser, now time.Time) []*service {
	var ofAPI *v1.Service
	if api.IsValid() {
		written, ofAPI = withAPI(written)
	}
	old := map[string]allocation{}
	for _, a := range before {
		old[a.Namespace+"/"+a.Name] = a
	}
	var all []*service
	for _, w := range written {
		s := &service{Service: defaults.Service(w)}
		if w == ofAPI {
			s.api = api
		} else if ofAPI != nil && s.Namespace == ofAPI.Namespace && s.Name == APIName {
			s.warn("NameOfAPI", "this Service has the API's name, so pods reach the API only by KUBERNETES_SERVICE_HOST; rename it")
		}
		var known bool
		if s.allocation, known = old[s.key()]; !known {
			s.allocation = allocation{Namespace: s.Namespace, Name: s.Name, UID: types.UID(uuid.NewString()), Created: now.UTC().Truncate(time.Second)}
		}
		all = append(all, s)
	}
	sorting.Sort(all, func(a, b *service) int { return a.allocation.Created.Compare(b.allocation.Created) })
	allocateClusterIPs(all, subnet)
	allocateNodePorts(all, inUse)
	allocateExternalPorts(all, inUse)
	return all
}

func nth(subnet netip.Prefix, n uint32) netip.Addr {
	address := subnet.Addr().As4()
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])+n)
	return netip.AddrFrom4(address)
}

// pick returns a free number below count. It starts from the name, so that a Service that is removed and added again gets the same.
func pick(name string, count uint32, free func(uint32) bool) (uint32, bool) {
	first := crc32.ChecksumIEEE([]byte(name)) % count
	for i := range count {
		if n := (first + i) % count; free(n) {
			return n, true
		}
	}
	return 0, false
}

func allocateClusterIPs(all []*service, subnet netip.Prefix) {
	size := uint32(1) << (32 - subnet.Bits())
	owners := map[netip.Addr]string{nth(subnet, 0): "the subnet itself", nth(subnet, size-1): "the subnet itself", nth(subnet, dnsOffset): "the name server"}
	var withAddress []*service
	for _, s := range all {
		had := s.allocation.ClusterIP
		if s.allocation.ClusterIP = (netip.Addr{}); s.headless() || s.Spec.Type == v1.ServiceTypeExternalName {
			continue
		}
		if withAddress = append(withAddress, s); subnet.Contains(had) && owners[had] == "" {
			s.allocation.ClusterIP, owners[had] = had, "Service "+s.key()
		}
	}
	for _, s := range withAddress {
		switch asked, err := netip.ParseAddr(s.Spec.ClusterIP); {
		case err != nil || asked == s.allocation.ClusterIP:
		case !subnet.Contains(asked):
			s.warn("ClusterIPOutOfRange", "clusterIP %s is outside the Service subnet %s (see --service-subnet), so the Service has another address", asked, subnet)
		case owners[asked] != "":
			s.warn("ClusterIPAlreadyAllocated", "clusterIP %s belongs to %s, so the Service has another address", asked, owners[asked])
		default:
			delete(owners, s.allocation.ClusterIP)
			s.allocation.ClusterIP, owners[asked] = asked, "Service "+s.key()
		}
	}
	for _, s := range withAddress {
		if usual := nth(subnet, apiOffset); !s.allocation.ClusterIP.IsValid() && s.api.IsValid() && owners[usual] == "" {
			s.allocation.ClusterIP = usual
		} else if !s.allocation.ClusterIP.IsValid() {
			// The lowest addresses are left to those who ask for them.
			n, found := pick(s.key(), size, func(n uint32) bool { return n > dnsOffset && owners[nth(subnet, n)] == "" })
			if !found {
				s.warn("ClusterIPNotAllocated", "the Service subnet %s has no free address; choose a larger one with --service-subnet", subnet)
				s.Spec.ClusterIP, s.Spec.ClusterIPs = "", nil
				continue
			}
			s.allocation.ClusterIP, owners[nth(subnet, n)] = nth(subnet, n), "Service "+s.key()
		}
		s.Spec.ClusterIP, s.Spec.ClusterIPs = s.allocation.ClusterIP.String(), []string{s.allocation.ClusterIP.String()}
	}
}

func (s *service) allocatesNodePorts() bool {
	return s.Spec.Type == v1.ServiceTypeNodePort || s.Spec.Type == v1.ServiceTypeLoadBalancer && *s.Spec.AllocateLoadBalancerNodePorts
}

// allocateNodePorts only chooses numbers. Whether one can be opened is for allocateExternalPorts to say.
func allocateNodePorts(all []*service, inUse []portUser) {
	used := map[int32]bool{}
	for _, o := range inUse {
		used[int32(o.At.Port())] = true
	}
	for _, s := range all {
		for i := range s.Spec.Ports {
			port := &s.Spec.Ports[i]
			if port.NodePort == 0 && s.allocatesNodePorts() {
				port.NodePort = s.previousNodePort(port)
			}
			used[port.NodePort], used[port.Port] = true, true
		}
	}
	for _, s := range all {
		s.allocation.NodePorts = nil
		for i := range s.Spec.Ports {
			port := &s.Spec.Ports[i]
			if port.NodePort == 0 && s.allocatesNodePorts() {
				const first, count = defaults.FirstNodePort, defaults.LastNodePort - defaults.FirstNodePort + 1
				if n, found := pick(s.key()+"/"+port.Name, count, func(n uint32) bool { return !used[first+int32(n)] }); found {
					port.NodePort = first + int32(n)
					used[port.NodePort] = true
				} else {
					s.warn("PortNotAllocated", "no node port is free for port %d", port.Port)
				}
			}
			if port.NodePort != 0 {
				s.allocation.NodePorts = append(s.allocation.NodePorts, nodePort{port.Name, port.Protocol, port.Port, port.NodePort})
			}
		}
	}
}

// previousNodePort follows a port through a change of its name or of its number.
func (s *service) previousNodePort(port *v1.ServicePort) int32 {
	for _, same := range []func(nodePort) bool{
		func(old nodePort) bool { return old.Name == port.Name },
		func(old nodePort) bool {
			return old.Port == port.Port && old.Protocol == port.Protocol && !slices.ContainsFunc(s.Spec.Ports, func(p v1.ServicePort) bool { return p.Name == old.Name })
		},
	} {
		for _, old := range s.allocation.NodePorts {
			inRange := old.Number >= defaults.FirstNodePort && old.Number <= defaults.LastNodePort // the file may be damaged
			if inRange && same(old) && !slices.ContainsFunc(s.Spec.Ports, func(p v1.ServicePort) bool { return p.NodePort == old.Number && p.Protocol == port.Protocol }) {
				return old.Number
			}
		}
	}
	return 0
}
