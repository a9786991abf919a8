package services

import (
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/lifecycle/podspec"
)

const (
	reasonPortTaken = "PortAlreadyAllocated"
	reasonShadowed  = "PortShadowed"
)

// portUser is an external port and who has it.
type portUser struct {
	externalPort
	who string
	// keeps says that it works beside that port on all addresses.
	keeps bool
}

func (u portUser) blocks(ext externalPort) bool {
	return u.overlaps(ext) && (!u.keeps || !ext.At.Addr().IsUnspecified())
}

func (ext externalPort) String() string {
	if ext.At.Addr().IsUnspecified() {
		return fmt.Sprintf("port %d/%s", ext.At.Port(), ext.Protocol)
	}
	return fmt.Sprintf("port %d/%s at %s", ext.At.Port(), ext.Protocol, ext.At.Addr())
}

func (ext externalPort) overlaps(other externalPort) bool {
	a, b := ext.At.Addr(), other.At.Addr()
	return ext.Protocol == other.Protocol && ext.At.Port() == other.At.Port() && (a == b || a.IsUnspecified() || b.IsUnspecified())
}

func newExternalPort(protocol v1.Protocol, address string, port int32) externalPort {
	ip, err := netip.ParseAddr(address)
	if err != nil || ip.IsUnspecified() {
		ip = netip.IPv4Unspecified()
	}
	return externalPort{protocol, netip.AddrPortFrom(ip, uint16(port))}
}

func externalPortOf(port v1.ContainerPort) externalPort {
	return newExternalPort(port.Protocol, port.HostIP, port.HostPort)
}

func (ps podState) holdsPorts() bool { return desired.Admitted(ps.pod) && !desired.Finished(ps.pod) }

// hostPorts leaves out loopback addresses but 127.0.0.1, as the rules do: systemd-resolved has port 53 at one.
func hostPorts(ports []v1.ContainerPort) (external []externalPort) {
	for _, port := range ports {
		if ext := externalPortOf(port); !ext.At.Addr().IsLoopback() || port.HostIP == "127.0.0.1" {
			external = append(external, ext)
		}
	}
	return external
}

// portUsers returns who has ports on the node, apart from Services.
func portUsers(pods []podState, listeners []v1.ContainerPort, hostIP string) (all []portUser) {
	for _, ps := range pods {
		if ps.holdsPorts() {
			for _, ext := range hostPorts(podspec.HostPorts(&ps.pod.Spec)) {
				all = append(all, portUser{externalPort: ext, who: "pod " + ps.pod.Namespace + "/" + ps.pod.Name})
			}
		}
	}
	for _, ext := range hostPorts(listeners) {
		all = append(all, portUser{ext, "a program on this node", keepsAddress(ext, hostIP)})
	}
	return all
}

// wantedPorts returns where one of its ports should be open to other machines.
func (s *service) wantedPorts(port v1.ServicePort) (external []externalPort) {
	if s.headless() || s.Spec.Type == v1.ServiceTypeExternalName {
		return nil
	}
	if s.Spec.Type == v1.ServiceTypeLoadBalancer {
		external = append(external, newExternalPort(port.Protocol, "", port.Port))
	}
	if port.NodePort != 0 {
		external = append(external, newExternalPort(port.Protocol, "", port.NodePort))
	}
	for _, address := range s.Spec.ExternalIPs {
		if ext := newExternalPort(port.Protocol, address, port.Port); ext.At.Addr().Is4() {
			external = append(external, ext)
		}
	}
	return external
}

// allocateExternalPorts lets each Service keep the external ports that it has, and then gives out the free ones, oldest Service first.
func allocateExternalPorts(all []*service, inUse []portUser) {
	var held []portUser
	owner := func(among []portUser, ext externalPort, self string) string {
		if i := slices.IndexFunc(among, func(o portUser) bool { return o.blocks(ext) && o.who != self }); i >= 0 {
			return among[i].who
		}
		return ""
	}
	wanted := make([][]externalPort, len(all))
	for i, s := range all {
		for _, port := range s.Spec.Ports {
			wanted[i] = append(wanted[i], s.wantedPorts(port)...)
		}
		s.allocation.External = slices.DeleteFunc(slices.Clone(s.allocation.External), func(ext externalPort) bool { return !slices.Contains(wanted[i], ext) })
		for _, ext := range s.allocation.External {
			held = append(held, portUser{externalPort: ext, who: "Service " + s.key()})
			if who := owner(inUse, ext, ""); who != "" {
				s.warn(reasonShadowed, "%s belongs to this Service, so %s, which has since begun to listen on it, gets no traffic there", ext, who)
			}
		}
	}
	for i, s := range all {
		self := "Service " + s.key()
		for _, ext := range wanted[i] {
			if slices.Contains(s.allocation.External, ext) {
				continue
			}
			if who := owner(slices.Concat(held, inUse), ext, self); who != "" {
				s.warn(reasonPortTaken, "%s is taken by %s; it opens for this Service once it is free", ext, who)
			} else {
				s.allocation.External, held = append(s.allocation.External, ext), append(held, portUser{externalPort: ext, who: self})
			}
		}
	}
}
