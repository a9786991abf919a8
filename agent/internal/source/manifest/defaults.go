package manifest

import (
	"cmp"
	"reflect"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/lifecycle/podspec"
)

// Defaulted returns a deep copy of a pod with every default filled in, and
// without the fields that a server sets on an exported object.
func Defaulted(written *v1.Pod) *v1.Pod {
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

// SameSpec reports whether two pods, both as written, ask for the same thing
// to run. Spelling out a default is no change, nor are labels and annotations.
func SameSpec(a, b *v1.Pod) bool {
	return equality.Semantic.DeepEqual(canonical(a), canonical(b))
}

// canonical returns the defaulted spec less everything that asks for nothing.
func canonical(written *v1.Pod) *v1.PodSpec {
	spec := &Defaulted(written).Spec
	// A container's runAsNonRoot: false matters only against the pod's true.
	if inherited := spec.SecurityContext.RunAsNonRoot; inherited == nil || !*inherited {
		for _, c := range podspec.Containers(spec) {
			if s := c.SecurityContext; s != nil && s.RunAsNonRoot != nil && !*s.RunAsNonRoot {
				s.RunAsNonRoot = nil
			}
		}
	}
	dropImplied(reflect.ValueOf(spec).Elem())
	return spec
}

func defaultSpec(spec *v1.PodSpec) {
	fill(&spec.RestartPolicy, v1.RestartPolicyAlways)
	fill(&spec.DNSPolicy, v1.DNSClusterFirst)
	fill(&spec.SchedulerName, v1.DefaultSchedulerName)
	fill(&spec.SecurityContext, &v1.PodSecurityContext{})
	fill(&spec.EnableServiceLinks, new(true))
	fill(&spec.TerminationGracePeriodSeconds, new(int64(v1.DefaultTerminationGracePeriodSeconds)))
	if *spec.TerminationGracePeriodSeconds < 0 {
		*spec.TerminationGracePeriodSeconds = 1
	}
	if class := spec.RuntimeClassName; class != nil && *class == "" {
		spec.RuntimeClassName = nil
	}
	fill(&spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	spec.DeprecatedServiceAccount = spec.ServiceAccountName
	for _, c := range podspec.Containers(spec) {
		defaultContainer(c, spec.HostNetwork)
	}
	for i := range spec.Volumes {
		defaultVolume(&spec.Volumes[i].VolumeSource)
	}
}

func defaultContainer(c *v1.Container, hostNetwork bool) {
	fill(&c.ImagePullPolicy, pullPolicy(c.Image))
	fill(&c.TerminationMessagePath, v1.TerminationMessagePathDefault)
	fill(&c.TerminationMessagePolicy, v1.TerminationMessageReadFile)
	for i := range c.Ports {
		fill(&c.Ports[i].Protocol, v1.ProtocolTCP)
		if hostNetwork {
			fill(&c.Ports[i].HostPort, c.Ports[i].ContainerPort)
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
	fill(&probe.TimeoutSeconds, 1)
	fill(&probe.PeriodSeconds, 10)
	fill(&probe.SuccessThreshold, 1)
	fill(&probe.FailureThreshold, 3)
	defaultHTTPGet(probe.HTTPGet)
	if probe.GRPC != nil {
		fill(&probe.GRPC.Service, new(""))
	}
}

func defaultHTTPGet(get *v1.HTTPGetAction) {
	if get != nil {
		fill(&get.Path, "/")
		fill(&get.Scheme, v1.URISchemeHTTP)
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
	fill(source, v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}})
	const mode int32 = 0o644
	if s := source.HostPath; s != nil {
		fill(&s.Type, new(v1.HostPathUnset))
	}
	if s := source.Image; s != nil {
		fill(&s.PullPolicy, pullPolicy(s.Reference))
	}
	if s := source.ConfigMap; s != nil {
		fill(&s.DefaultMode, new(mode))
	}
	if s := source.Secret; s != nil {
		fill(&s.DefaultMode, new(mode))
	}
	if s := source.DownwardAPI; s != nil {
		fill(&s.DefaultMode, new(mode))
		defaultDownwardFiles(s.Items)
	}
	if s := source.Projected; s != nil {
		fill(&s.DefaultMode, new(mode))
		for _, part := range s.Sources {
			if part.DownwardAPI != nil {
				defaultDownwardFiles(part.DownwardAPI.Items)
			}
		}
		spareClusterCertificates(s)
	}
}

func defaultDownwardFiles(files []v1.DownwardAPIVolumeFile) {
	for _, file := range files {
		defaultFieldRef(file.FieldRef)
	}
}

func defaultFieldRef(ref *v1.ObjectFieldSelector) {
	if ref != nil {
		fill(&ref.APIVersion, "v1")
	}
}

// fill sets a field that was left out.
func fill[T comparable](field *T, value T) {
	var unset T
	if *field == unset {
		*field = value
	}
}
