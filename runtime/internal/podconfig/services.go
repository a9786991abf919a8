package podconfig

import (
	"fmt"
	"net"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// linkedServices returns those of the pod's namespace if it wants them, and the API server's unless one of those has its name.
func (s Sources) linkedServices() (linked []*v1.Service) {
	if enabled := s.Pod.Spec.EnableServiceLinks; s.Services != nil && (enabled == nil || *enabled) {
		linked = s.Services(s.Pod.Namespace)
	}
	if s.APIService == nil {
		return linked
	}
	api := s.APIService()
	if api == nil || slices.ContainsFunc(linked, func(own *v1.Service) bool { return own.Name == api.Name }) {
		return linked
	}
	return append([]*v1.Service{api}, linked...)
}

// addServiceLinks sets the variables that describe Services.
func (s Sources) addServiceLinks(env *Env) {
	variable := func(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }
	for _, service := range s.linkedServices() {
		name, ip := variable(service.Name), service.Spec.ClusterIP
		if ip == "" || ip == v1.ClusterIPNone {
			continue
		}
		env.Set(name+"_SERVICE_HOST", ip)
		for i, port := range service.Spec.Ports {
			number, protocol := fmt.Sprint(port.Port), strings.ToLower(string(port.Protocol))
			url, link := protocol+"://"+net.JoinHostPort(ip, number), name+"_PORT_"+number+"_"+string(port.Protocol)
			if i == 0 {
				env.Set(name+"_SERVICE_PORT", number)
				env.Set(name+"_PORT", url)
			}
			if port.Name != "" {
				env.Set(name+"_SERVICE_PORT_"+variable(port.Name), number)
			}
			env.Set(link, url)
			env.Set(link+"_PROTO", protocol)
			env.Set(link+"_PORT", number)
			env.Set(link+"_ADDR", ip)
		}
	}
}
