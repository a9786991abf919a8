package services

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/builtin/services/nftables"
	"podherd/agent/internal/desired"
	"podherd/internal/servicespec"
	"podherd/internal/sorting"
)

// podState is a pod. One that is stopping has begun to stop, for whatever reason.
type podState struct {
	pod      *v1.Pod
	stopping bool
}

// readiness is all that Services need of a pod's status.
type readiness struct {
	ip                         netip.Addr // not valid if it can be no endpoint
	serving, deleted, stopping bool
}

func (ps podState) readiness() readiness {
	is := func(kind v1.PodConditionType, status v1.ConditionStatus) bool {
		return slices.ContainsFunc(ps.pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == kind && c.Status == status })
	}
	// Without its sandbox, a pod's last address may be another's by now.
	ip, err := netip.ParseAddr(ps.pod.Status.PodIP)
	if err != nil || !ip.Is4() || desired.Finished(ps.pod) || is(v1.PodReadyToStartContainers, v1.ConditionFalse) {
		return readiness{}
	}
	return readiness{ip, is(v1.PodReady, v1.ConditionTrue), ps.pod.DeletionTimestamp != nil, ps.stopping}
}

func (s readiness) terminating() bool { return s.deleted || s.stopping }

// endpoint is a pod in one Service.
type endpoint struct {
	readiness
	pod   *v1.Pod
	ready bool
	ports []int32 // for each of the Service's; 0 where the pod has none of that name
}

func (s *service) selects(pod *v1.Pod) bool {
	return pod.Namespace == s.Namespace && servicespec.Selects(&s.Spec, pod.Labels)
}

func (s *service) endpoints(pods []podState) (all []endpoint) {
	if s.api.IsValid() {
		return s.apiEndpoint()
	}
	for _, ps := range pods {
		if !s.selects(ps.pod) {
			continue
		}
		e := endpoint{readiness: ps.readiness(), pod: ps.pod}
		e.ready = s.Spec.PublishNotReadyAddresses || e.serving && !e.terminating()
		for _, port := range s.Spec.Ports {
			e.ports = append(e.ports, servicespec.TargetPort(port, &ps.pod.Spec))
		}
		if e.ip.IsValid() {
			all = append(all, e)
		}
	}
	return all
}

// routes returns what the kernel must forward for a Service.
func (s *service) routes(endpoints []endpoint) (all []nftables.Port) {
	if s.headless() || s.Spec.Type == v1.ServiceTypeExternalName {
		return nil
	}
	for i, port := range s.Spec.Ports {
		route := nftables.Port{
			Name: fmt.Sprintf("%s/%s/%d", s.key(), port.Protocol, port.Port), Protocol: port.Protocol,
			Cluster: netip.AddrPortFrom(s.allocation.ClusterIP, uint16(port.Port)), Endpoints: backends(endpoints, i),
		}
		if s.api.IsValid() {
			route.Endpoints = []netip.AddrPort{s.api}
		}
		for _, ext := range s.wantedPorts(port) {
			if slices.Contains(s.allocation.External, ext) {
				route.External = append(route.External, ext.At)
			}
		}
		for _, text := range s.Spec.LoadBalancerSourceRanges {
			source, _ := netip.ParsePrefix(text) // one that is not valid admits nobody
			route.Sources = append(route.Sources, source)
		}
		if s.Spec.SessionAffinity == v1.ServiceAffinityClientIP {
			route.Affinity = time.Duration(*s.Spec.SessionAffinityConfig.ClientIP.TimeoutSeconds) * time.Second
		}
		all = append(all, route)
	}
	return all
}

// inheritedPorts returns where the last agent's rules may have led flows from. Port 0 stands for all of a cluster IP's.
func inheritedPorts(allocations []allocation) (all []nftables.Port) {
	for _, a := range allocations {
		port := nftables.Port{Cluster: netip.AddrPortFrom(a.ClusterIP, 0)}
		for _, ext := range a.External {
			if ext.Protocol == v1.ProtocolUDP {
				port.External = append(port.External, ext.At)
			}
		}
		all = append(all, port)
	}
	return all
}

// backends returns where new connections to one port go: to ready pods, or
// else to deleted ones that still serve. A pod that is drained or stopped gets none.
func backends(endpoints []endpoint, port int) []netip.AddrPort {
	var ready, serving []netip.AddrPort
	for _, e := range endpoints {
		switch at := netip.AddrPortFrom(e.ip, uint16(e.ports[port])); {
		case at.Port() == 0:
		case e.ready && !e.stopping:
			ready = append(ready, at)
		case e.serving && e.deleted:
			serving = append(serving, at)
		}
	}
	if len(ready) == 0 {
		ready = serving
	}
	sorting.Sort(ready, netip.AddrPort.Compare)
	return slices.Compact(ready) // pods in the node's network share an address
}
