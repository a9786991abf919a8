package services

import (
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

const (
	reasonPortTaken = "PortAlreadyAllocated"
	reasonShadowed  = "PortShadowed"
)

// occupant is a door and who has it.
type occupant struct {
	door
	who string
}

func (d door) String() string {
	if d.At.Addr().IsUnspecified() {
		return fmt.Sprintf("port %d/%s", d.At.Port(), d.Protocol)
	}
	return fmt.Sprintf("port %d/%s at %s", d.At.Port(), d.Protocol, d.At.Addr())
}

func (d door) overlaps(other door) bool {
	a, b := d.At.Addr(), other.At.Addr()
	return d.Protocol == other.Protocol && d.At.Port() == other.At.Port() && (a == b || a.IsUnspecified() || b.IsUnspecified())
}

func newDoor(protocol v1.Protocol, address string, port int32) door {
	ip, err := netip.ParseAddr(address)
	if err != nil || ip.IsUnspecified() {
		ip = netip.IPv4Unspecified()
	}
	return door{protocol, netip.AddrPortFrom(ip, uint16(port))}
}

// hostDoors leaves out loopback addresses but 127.0.0.1, as the rules do: systemd-resolved has port 53 at one.
func hostDoors(ports []v1.ContainerPort) (doors []door) {
	for _, port := range ports {
		if d := newDoor(port.Protocol, port.HostIP, port.HostPort); !d.At.Addr().IsLoopback() || port.HostIP == "127.0.0.1" {
			doors = append(doors, d)
		}
	}
	return doors
}

// occupants returns who has ports on the node, apart from Services.
func occupants(pods []member, listeners []v1.ContainerPort) (all []occupant) {
	for _, m := range pods {
		if m.pod.Status.StartTime != nil && !finished(m.pod) {
			for _, d := range hostDoors(podspec.HostPorts(&m.pod.Spec)) {
				all = append(all, occupant{d, "pod " + m.pod.Namespace + "/" + m.pod.Name})
			}
		}
	}
	for _, d := range hostDoors(listeners) {
		all = append(all, occupant{d, "a program on this node"})
	}
	return all
}

// wantedDoors returns where one of its ports should be open to other machines.
func (s *service) wantedDoors(port v1.ServicePort) (doors []door) {
	if s.headless() || s.Spec.Type == v1.ServiceTypeExternalName {
		return nil
	}
	if s.Spec.Type == v1.ServiceTypeLoadBalancer {
		doors = append(doors, newDoor(port.Protocol, "", port.Port))
	}
	if port.NodePort != 0 {
		doors = append(doors, newDoor(port.Protocol, "", port.NodePort))
	}
	for _, address := range s.Spec.ExternalIPs {
		if d := newDoor(port.Protocol, address, port.Port); d.At.Addr().Is4() {
			doors = append(doors, d)
		}
	}
	return doors
}

// openDoors lets each Service keep the doors that it has, and then gives out the free ones, oldest Service first.
func openDoors(all []*service, occupied []occupant) {
	var held []occupant
	owner := func(among []occupant, d door, self string) string {
		if i := slices.IndexFunc(among, func(o occupant) bool { return o.overlaps(d) && o.who != self }); i >= 0 {
			return among[i].who
		}
		return ""
	}
	wanted := make([][]door, len(all))
	for i, s := range all {
		for _, port := range s.Spec.Ports {
			wanted[i] = append(wanted[i], s.wantedDoors(port)...)
		}
		s.grant.Doors = slices.DeleteFunc(slices.Clone(s.grant.Doors), func(d door) bool { return !slices.Contains(wanted[i], d) })
		for _, d := range s.grant.Doors {
			held = append(held, occupant{d, "Service " + s.key()})
			if who := owner(occupied, d, ""); who != "" {
				s.warn(reasonShadowed, "%s belongs to this Service, so %s, which has since begun to listen on it, gets no traffic there", d, who)
			}
		}
	}
	for i, s := range all {
		self := "Service " + s.key()
		for _, d := range wanted[i] {
			if slices.Contains(s.grant.Doors, d) {
				continue
			}
			if who := owner(slices.Concat(held, occupied), d, self); who != "" {
				s.warn(reasonPortTaken, "%s is taken by %s; it opens for this Service once it is free", d, who)
			} else {
				s.grant.Doors, held = append(s.grant.Doors, d), append(held, occupant{d, self})
			}
		}
	}
}
