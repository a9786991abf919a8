package manifest

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"podherd/internal/servicespec"
	"podherd/lifecycle/podspec"
)

func (f *folder) checkService(o *located, service *v1.Service) {
	f.checkServiceAddresses(o, &service.Spec)
	if !servicespec.HasSelector(&service.Spec) || o.isFull() {
		return
	}
	var selected []*located
	var others []servicespec.Candidate
	for _, other := range f.objects {
		if other.pod != nil && selectsAnyOf(service, other) {
			selected = append(selected, other)
		} else if other.pod != nil {
			others = append(others, servicespec.Candidate{Name: other.title(other.template + "metadata.labels"), Namespace: other.pod.Namespace, Labels: other.pod.Labels})
		}
	}
	if len(selected) == 0 {
		if !f.hasUnreadPods() {
			said := fmt.Sprintf("%s matches no pod in these files; without one, the Service refuses every connection", labels.Set(service.Spec.Selector))
			f.missing(o, "spec.selector", "%s", strings.Join(append([]string{said}, servicespec.NearMisses(service, others)...), "; "))
		}
		return
	}
	for i, port := range service.Spec.Ports {
		checkTargetPort(o, item("spec.ports", i)+".targetPort", port, selected)
	}
}

// hasUnreadPods reports whether a refused file has pods, whose labels are not known.
func (f *folder) hasUnreadPods() bool {
	return slices.ContainsFunc(f.keys, func(id string) bool {
		kind, _, _ := strings.Cut(id, "/")
		return f.byKey[id] == nil && slices.Contains([]string{"pod", "deployment", "statefulset", "daemonset", "job", "cronjob"}, kind)
	})
}

// selectsAnyOf reports whether a Service may select a pod of an object, with the labels that its controller adds.
func selectsAnyOf(service *v1.Service, o *located) bool {
	have := map[string]string{}
	maps.Copy(have, o.pod.Labels)
	var varying []string
	switch owner := o.Value.(type) {
	case *appsv1.Deployment:
		varying = []string{appsv1.DefaultDeploymentUniqueLabelKey}
	case *appsv1.DaemonSet:
		varying = []string{appsv1.ControllerRevisionHashLabelKey}
	case *appsv1.StatefulSet:
		varying = []string{appsv1.ControllerRevisionHashLabelKey, appsv1.PodIndexLabel}
		if name := service.Spec.Selector[appsv1.StatefulSetPodNameLabel]; slices.Contains(podNames(owner), name) {
			have[appsv1.StatefulSetPodNameLabel] = name
		}
	case *batchv1.Job:
		have[batchv1.JobNameLabel], have["job-name"] = owner.Name, owner.Name
		varying = []string{batchv1.JobCompletionIndexAnnotation}
	case *batchv1.CronJob:
		varying = []string{batchv1.JobNameLabel, "job-name", batchv1.JobCompletionIndexAnnotation}
	}
	for _, key := range varying {
		have[key] = service.Spec.Selector[key]
	}
	return service.Namespace == o.pod.Namespace && servicespec.Selects(&service.Spec, have)
}

func checkTargetPort(o *located, field string, port v1.ServicePort, selected []*located) {
	var declared []string
	for _, other := range selected {
		target := servicespec.TargetPort(port, &other.pod.Spec)
		for _, own := range servicespec.ContainerPorts(&other.pod.Spec) {
			if own.ContainerPort == target && own.Protocol == port.Protocol {
				return
			}
			declared = append(declared, strings.TrimSpace(fmt.Sprintf("%s %d/%s", own.Name, own.ContainerPort, own.Protocol)))
		}
	}
	has := strings.Join(slices.Compact(slices.Sorted(slices.Values(declared))), ", ")
	switch name := port.TargetPort.StrVal; {
	case name != "" && has == "":
		o.warn(field, "%s declares no ports, so the name %q means nothing and connections are refused; give the number", selected[0].title(""), name)
	case name != "":
		o.warn(field, "%s has no %s port named %q, so connections are refused; the selected pods have %s", selected[0].title(""), port.Protocol, name, has)
	case has != "": // a program may listen on a port that it does not declare
		o.note(field, "%s does not declare port %d/%s; the selected pods have %s", selected[0].title(""), port.TargetPort.IntVal, port.Protocol, has)
	}
}

// portUser is a field that asks for a port of the node, at one address or with "" at all.
type portUser struct {
	*located
	field, address string
}

// takePort warns if an earlier object has asked for the same port.
func (f *folder) takePort(user portUser, port int32, protocol v1.Protocol) {
	if address, err := netip.ParseAddr(user.address); err != nil || address.IsUnspecified() {
		user.address = ""
	}
	id := strconv.Itoa(int(port)) + "/" + string(protocol)
	for _, first := range f.portUsers[id] {
		if first.located != user.located && (first.address == user.address || first.address == "" || user.address == "") {
			user.warn(user.field, "%s also asks for the node's port %s, and only one can have it", first.title(first.field), id)
			return
		}
	}
	f.portUsers[id] = append(f.portUsers[id], user)
}

func (f *folder) checkServiceAddresses(o *located, spec *v1.ServiceSpec) {
	if spec.ClusterIP == v1.ClusterIPNone || spec.Type == v1.ServiceTypeExternalName {
		return
	}
	for _, first := range f.objects[:slices.Index(f.objects, o)] {
		if other, ok := first.Value.(*v1.Service); ok && spec.ClusterIP != "" && other.Spec.ClusterIP == spec.ClusterIP {
			o.warn("spec.clusterIP", "%s also asks for %s, so one of them gets another address", first.title("spec.clusterIP"), spec.ClusterIP)
			break
		}
	}
	for i, port := range spec.Ports {
		at := item("spec.ports", i)
		if port.NodePort != 0 {
			f.takePort(portUser{o, at + ".nodePort", ""}, port.NodePort, port.Protocol)
		}
		if spec.Type == v1.ServiceTypeLoadBalancer {
			f.takePort(portUser{o, at + ".port", ""}, port.Port, port.Protocol)
		}
		for _, address := range spec.ExternalIPs {
			f.takePort(portUser{o, at + ".port", address}, port.Port, port.Protocol)
		}
	}
}

// checkHostPorts leaves out pods that end, which can take turns, and workloads that are scaled to nothing.
func (f *folder) checkHostPorts(o *located) {
	var replicas *int32
	switch owner := o.Value.(type) {
	case *appsv1.Deployment:
		replicas = owner.Spec.Replicas
	case *appsv1.StatefulSet:
		replicas = owner.Spec.Replicas
	}
	spec := &o.pod.Spec
	if spec.RestartPolicy != v1.RestartPolicyAlways || replicas != nil && *replicas == 0 {
		return
	}
	held := podspec.HostPorts(spec)
	for _, c := range podspec.Containers(spec) {
		for i, port := range c.Ports {
			if slices.Contains(held, port) {
				f.takePort(portUser{o, item(o.template+podspec.Place(spec, c.Name)+".ports", i) + ".hostPort", port.HostIP}, port.HostPort, port.Protocol)
			}
		}
	}
}
