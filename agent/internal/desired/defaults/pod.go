// Package defaults fills in what an API server would add to a pod or a Service
// as written. It only computes: read [Pod] first.
package defaults

import (
	"cmp"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/lifecycle/podspec"
)

// Pod returns a deep copy of a pod with every default filled in, and
// without the fields that a server sets on an exported object.
func Pod(written *v1.Pod) *v1.Pod {
	pod := written.DeepCopy()
	dropClusterAdditions(pod)
	pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
	pod.ObjectMeta = metav1.ObjectMeta{
		Name:        pod.Name,
		Namespace:   cmp.Or(pod.Namespace, metav1.NamespaceDefault),
		Labels:      pod.Labels,
		Annotations: pod.Annotations,
	}
	pod.Status = v1.PodStatus{}
	defaultSpec(&pod.Spec)
	return pod
}

func defaultSpec(spec *v1.PodSpec) {
	Fill(&spec.RestartPolicy, v1.RestartPolicyAlways)
	Fill(&spec.DNSPolicy, v1.DNSClusterFirst)
	Fill(&spec.SchedulerName, v1.DefaultSchedulerName)
	Fill(&spec.SecurityContext, &v1.PodSecurityContext{})
	Fill(&spec.EnableServiceLinks, new(true))
	Fill(&spec.TerminationGracePeriodSeconds, new(int64(v1.DefaultTerminationGracePeriodSeconds)))
	if *spec.TerminationGracePeriodSeconds < 0 {
		*spec.TerminationGracePeriodSeconds = 1
	}
	if class := spec.RuntimeClassName; class != nil && *class == "" {
		spec.RuntimeClassName = nil
	}
	Fill(&spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	spec.DeprecatedServiceAccount = spec.ServiceAccountName
	for _, c := range podspec.Containers(spec) {
		defaultContainer(c, spec.HostNetwork)
	}
	for i := range spec.Volumes {
		defaultVolume(&spec.Volumes[i].VolumeSource)
	}
}

func defaultContainer(c *v1.Container, hostNetwork bool) {
	Fill(&c.ImagePullPolicy, pullPolicy(c.Image))
	Fill(&c.TerminationMessagePath, v1.TerminationMessagePathDefault)
	Fill(&c.TerminationMessagePolicy, v1.TerminationMessageReadFile)
	for i := range c.Ports {
		Fill(&c.Ports[i].Protocol, v1.ProtocolTCP)
		if hostNetwork {
			Fill(&c.Ports[i].HostPort, c.Ports[i].ContainerPort)
		}
	}
	for _, env := range c.Env {
		if env.ValueFrom != nil {
			defaultFieldRef(env.ValueFrom.FieldRef)
		}
	}
	for _, probe := range []*v1.Probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe} {
		defaultProbe(probe)
	}
	if c.Lifecycle != nil {
		for _, hook := range []*v1.LifecycleHandler{c.Lifecycle.PostStart, c.Lifecycle.PreStop} {
			if hook != nil {
				defaultHTTPGet(hook.HTTPGet)
			}
		}
	}
	defaultResources(&c.Resources)
}

func pullPolicy(image string) v1.PullPolicy {
	name, _, hasDigest := strings.Cut(image, "@")
	_, tag, _ := strings.Cut(name[strings.LastIndexByte(name, '/')+1:], ":")
	if tag == "latest" || tag == "" && !hasDigest {
		return v1.PullAlways
	}
	return v1.PullIfNotPresent
}

func defaultProbe(probe *v1.Probe) {
	if probe == nil {
		return
	}
	Fill(&probe.TimeoutSeconds, 1)
	Fill(&probe.PeriodSeconds, 10)
	Fill(&probe.SuccessThreshold, 1)
	Fill(&probe.FailureThreshold, 3)
	defaultHTTPGet(probe.HTTPGet)
	if probe.GRPC != nil {
		Fill(&probe.GRPC.Service, new(""))
	}
}

func defaultHTTPGet(get *v1.HTTPGetAction) {
	if get != nil {
		Fill(&get.Path, "/")
		Fill(&get.Scheme, v1.URISchemeHTTP)
	}
}

func defaultResources(r *v1.ResourceRequirements) {
	for name, limit := range r.Limits {
		if r.Requests == nil {
			r.Requests = v1.ResourceList{}
		}
		if _, requested := r.Requests[name]; !requested {
			r.Requests[name] = limit.DeepCopy()
		}
	}
	for _, list := range []v1.ResourceList{r.Limits, r.Requests} {
		for name, amount := range list {
			amount.RoundUp(resource.Milli)
			list[name] = amount
		}
	}
}

func defaultVolume(source *v1.VolumeSource) {
	Fill(source, v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}})
	const mode int32 = 0o644
	if s := source.HostPath; s != nil {
		Fill(&s.Type, new(v1.HostPathUnset))
	}
	if s := source.Image; s != nil {
		Fill(&s.PullPolicy, pullPolicy(s.Reference))
	}
	if s := source.ConfigMap; s != nil {
		Fill(&s.DefaultMode, new(mode))
	}
	if s := source.Secret; s != nil {
		Fill(&s.DefaultMode, new(mode))
	}
	if s := source.DownwardAPI; s != nil {
		Fill(&s.DefaultMode, new(mode))
		defaultDownwardFiles(s.Items)
	}
	if s := source.Projected; s != nil {
		Fill(&s.DefaultMode, new(mode))
		for _, part := range s.Sources {
			if part.DownwardAPI != nil {
				defaultDownwardFiles(part.DownwardAPI.Items)
			}
		}
		makeClusterCAOptional(s)
	}
}

func defaultDownwardFiles(files []v1.DownwardAPIVolumeFile) {
	for _, file := range files {
		defaultFieldRef(file.FieldRef)
	}
}

func defaultFieldRef(ref *v1.ObjectFieldSelector) {
	if ref != nil {
		Fill(&ref.APIVersion, "v1")
	}
}

// Fill sets a field that was left out.
func Fill[T comparable](field *T, value T) {
	var unset T
	if *field == unset {
		*field = value
	}
}
