package services

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
)

// conditionServed is false while a Service does not get all that it asks for.
const conditionServed = "Served"

// apiObject returns the Service as the API serves it.
func (s *service) apiObject(problems []problem, since metav1.Time) *v1.Service {
	served := *s.Service
	served.UID, served.CreationTimestamp = s.allocation.UID, metav1.NewTime(s.allocation.Created)
	if s.Spec.Type == v1.ServiceTypeLoadBalancer && slices.ContainsFunc(s.Spec.Ports, func(p v1.ServicePort) bool {
		return slices.Contains(s.allocation.External, newExternalPort(p.Protocol, "", p.Port))
	}) {
		served.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: s.hostIP, IPMode: new(v1.LoadBalancerIPModeVIP)}}
	}
	if len(problems) > 0 {
		var messages []string
		for _, p := range problems {
			messages = append(messages, p.message)
		}
		served.Status.Conditions = []metav1.Condition{{
			Type: conditionServed, Status: metav1.ConditionFalse, Reason: problems[0].reason, Message: strings.Join(messages, "\n"), LastTransitionTime: since,
		}}
	}
	return &served
}

func (s *service) derivedMeta(name string) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{
		Namespace: s.Namespace, Name: name, Labels: maps.Clone(s.Labels), CreationTimestamp: metav1.NewTime(s.allocation.Created),
		UID: types.UID(uuid.NewSHA1(uuid.Nil, []byte(string(s.allocation.UID)+name)).String()),
	}
	if s.headless() {
		metav1.SetMetaDataLabel(&meta, v1.IsHeadlessService, "")
	}
	return meta
}

// slices has one slice for each set of target ports, and an empty one if there are no endpoints.
func (s *service) slices(endpoints []endpoint) (all []*discovery.EndpointSlice) {
	if len(s.Spec.Selector) == 0 && !s.api.IsValid() || s.Spec.Type == v1.ServiceTypeExternalName {
		return nil
	}
	byName := map[string]*discovery.EndpointSlice{}
	sliceFor := func(numbers []int32) *discovery.EndpointSlice {
		name := fmt.Sprintf("%s-%08x", s.Name, crc32.ChecksumIEEE(fmt.Append(nil, numbers)))
		if byName[name] != nil {
			return byName[name]
		}
		slice := &discovery.EndpointSlice{
			TypeMeta:   metav1.TypeMeta{APIVersion: discovery.SchemeGroupVersion.String(), Kind: "EndpointSlice"},
			ObjectMeta: s.derivedMeta(name), AddressType: discovery.AddressTypeIPv4,
		}
		slice.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: s.Name, UID: s.allocation.UID, Controller: new(true)}}
		metav1.SetMetaDataLabel(&slice.ObjectMeta, discovery.LabelServiceName, s.Name)
		metav1.SetMetaDataLabel(&slice.ObjectMeta, discovery.LabelManagedBy, "podherd")
		for i, number := range numbers {
			if port := s.Spec.Ports[i]; number != 0 {
				slice.Ports = append(slice.Ports, discovery.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &number, AppProtocol: port.AppProtocol})
			}
		}
		byName[name], all = slice, append(all, slice)
		return slice
	}
	for _, e := range endpoints {
		served := discovery.Endpoint{
			Addresses: []string{e.ip.String()}, NodeName: new(e.pod.Spec.NodeName),
			Conditions: discovery.EndpointConditions{Ready: new(e.ready), Serving: new(e.serving), Terminating: new(e.terminating())},
			TargetRef:  &v1.ObjectReference{Kind: "Pod", Namespace: e.pod.Namespace, Name: e.pod.Name, UID: e.pod.UID},
		}
		if s.api.IsValid() {
			served.NodeName, served.TargetRef = nil, nil
		}
		if name := s.hostname(e.pod); name != "" {
			served.Hostname = &name
		}
		slice := sliceFor(e.ports)
		slice.Endpoints = append(slice.Endpoints, served)
	}
	if len(all) == 0 {
		sliceFor(nil)
	}
	return all
}

func (s *service) legacyEndpoints(from []*discovery.EndpointSlice) *desired.Endpoints {
	legacy := &desired.Endpoints{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Endpoints"}, ObjectMeta: s.derivedMeta(s.Name)}
	for _, slice := range from {
		var subset v1.EndpointSubset //nolint:staticcheck // part of Endpoints
		for _, port := range slice.Ports {
			subset.Ports = append(subset.Ports, v1.EndpointPort{Name: *port.Name, Protocol: *port.Protocol, Port: *port.Port, AppProtocol: port.AppProtocol})
		}
		for _, e := range slice.Endpoints {
			address := v1.EndpointAddress{IP: e.Addresses[0], NodeName: e.NodeName, TargetRef: e.TargetRef}
			if e.Hostname != nil {
				address.Hostname = *e.Hostname
			}
			if *e.Conditions.Ready {
				subset.Addresses = append(subset.Addresses, address)
			} else if !*e.Conditions.Terminating {
				subset.NotReadyAddresses = append(subset.NotReadyAddresses, address)
			}
		}
		if len(subset.Addresses)+len(subset.NotReadyAddresses) > 0 {
			legacy.Subsets = append(legacy.Subsets, subset)
		}
	}
	return legacy
}
