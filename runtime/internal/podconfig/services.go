package podconfig

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// addServiceLinks sets the variables that describe the Services in the pod's namespace.
func (s Sources) addServiceLinks(env *Env) {
	if enabled := s.Pod.Spec.EnableServiceLinks; s.Services == nil || enabled != nil && !*enabled {
		return
	}
	variable := func(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }
	for _, service := range s.Services(s.Pod.Namespace) {
		name, ip := variable(service.Name), service.Spec.ClusterIP
		if ip == "" || ip == v1.ClusterIPNone {
			continue
		}
		env.Set(name+"_SERVICE_HOST", ip)
		for i, port := range service.Spec.Ports {
			number, protocol := fmt.Sprint(port.Port), strings.ToLower(string(port.Protocol))
			url, link := protocol+"://"+ip+":"+number, name+"_PORT_"+number+"_"+string(port.Protocol)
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
