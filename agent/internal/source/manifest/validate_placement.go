package manifest

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"podherd/agent/internal/desired"
)

// validatePlacement checks the fields that admission uses.
func validatePlacement(r *report, path string, spec *v1.PodSpec) {
	r.optionalName(path+".nodeName", spec.NodeName, dnsSubdomain)
	for _, name := range slices.Sorted(maps.Keys(spec.Overhead)) {
		validateQuantity(r, path+".overhead["+string(name)+"]", name, spec.Overhead)
	}
	refuseDevices(r, path+".overhead", spec.Overhead)
	if spec.RuntimeClassName != nil {
		r.name(path+".runtimeClassName", *spec.RuntimeClassName, dnsSubdomain)
	}
	gates := map[string]string{}
	for i, gate := range spec.SchedulingGates {
		at := item(path+".schedulingGates", i) + ".name"
		r.name(at, gate.Name, labelKey)
		r.unique(gates, at, gate.Name)
		r.warn(at, "the pod stays Pending until this gate is taken out of its manifest")
	}
	validateTolerations(r, path+".tolerations", spec.Tolerations)
	const required = ".requiredDuringSchedulingIgnoredDuringExecution"
	a, path := spec.Affinity, path+".affinity"
	if a == nil {
		return
	}
	if a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		selector := a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		if _, err := nodeaffinity.NewNodeSelector(selector); err != nil {
			r.fail(path+".nodeAffinity"+required, "%v", err)
		} else if len(selector.NodeSelectorTerms) == 0 {
			r.fail(path+".nodeAffinity"+required, "needs at least one of nodeSelectorTerms")
		}
	}
	if a.PodAffinity != nil {
		validateTerms(r, path+".podAffinity"+required, a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	if a.PodAntiAffinity != nil {
		validateTerms(r, path+".podAntiAffinity"+required, a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
}

func validateTolerations(r *report, path string, tolerations []v1.Toleration) {
	for i, t := range tolerations {
		at := item(path, i)
		r.optionalName(at+".key", t.Key, labelKey)
		oneOf(r, at+".operator", &t.Operator, "", "Equal", "Exists", "Lt", "Gt")
		oneOf(r, at+".effect", &t.Effect, "", "NoSchedule", "PreferNoSchedule", "NoExecute")
		if exists := t.Operator == v1.TolerationOpExists; exists && t.Value != "" {
			r.fail(at+".value", "must be empty when the operator is Exists")
		} else if !exists && t.Key == "" {
			r.fail(at+".operator", "must be Exists when there is no key")
		}
	}
}

func validateTerms(r *report, path string, terms []v1.PodAffinityTerm) {
	for i, term := range terms {
		r.name(item(path, i)+".topologyKey", term.TopologyKey, labelKey)
		validateLabelSelector(r, item(path, i)+".labelSelector", term.LabelSelector)
		validateLabelSelector(r, item(path, i)+".namespaceSelector", term.NamespaceSelector)
		if s := term.NamespaceSelector; s != nil {
			keys := slices.Sorted(maps.Keys(s.MatchLabels))
			for _, e := range s.MatchExpressions {
				keys = append(keys, e.Key)
			}
			if k := slices.IndexFunc(keys, func(key string) bool { return key != v1.LabelMetadataName }); k >= 0 {
				r.warn(item(path, i)+".namespaceSelector", "to pod affinity, no namespace has the label %s: it sees only %s", keys[k], v1.LabelMetadataName)
			}
		}
	}
}

func validateLabelSelector(r *report, path string, selector *metav1.LabelSelector) {
	if _, err := metav1.LabelSelectorAsSelector(selector); err != nil {
		r.fail(path, "%v", err)
	}
}

func validateResources(r *report, path string, resources *v1.ResourceRequirements) {
	for _, name := range slices.Sorted(maps.Keys(resources.Limits)) {
		at, limit := path+".limits["+string(name)+"]", resources.Limits[name]
		validateQuantity(r, at, name, resources.Limits)
		if name == v1.ResourceMemory && limit.Sign() > 0 && limit.CmpInt64(1<<20) < 0 {
			r.warn(at, `%s is less than any container needs to start; the unit for mebibytes is "Mi"`, &limit)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(resources.Requests)) {
		at, request := path+".requests["+string(name)+"]", resources.Requests[name]
		limit, limited := resources.Limits[name]
		if limited && limit.Equal(request) { // or defaulting copied it
			continue
		}
		validateQuantity(r, at, name, resources.Requests)
		if limited && request.Cmp(limit) > 0 {
			r.fail(at, "%s is more than the limit of %s", &request, &limit)
		} else if strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix) {
			r.fail(at, "needs a limit of the same amount: huge pages cannot be overcommitted")
		} else if desired.Extended(name) && (limited || !request.IsZero()) {
			r.fail(at, "needs a limit of the same amount: devices cannot be overcommitted")
		}
	}
}

// validatePodResources checks that a pod's own resources cover those of its containers.
func validatePodResources(r *report, path string, spec *v1.PodSpec) {
	refuseDevices(r, path+".resources.limits", spec.Resources.Limits)
	together := resourcehelper.AggregateContainerRequests(&v1.Pod{Spec: *spec}, resourcehelper.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(together)) {
		list, asked := "requests", together[name]
		own, set := spec.Resources.Requests[name]
		if !set {
			list = "limits"
			own, set = spec.Resources.Limits[name]
		}
		if set && own.Cmp(asked) < 0 {
			r.fail(path+".resources."+list+"["+string(name)+"]", "%s is less than the %s that its containers request", &own, &asked)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Resources.Limits)) {
		for _, c := range spec.Containers {
			if own, part := spec.Resources.Limits[name], c.Resources.Limits[name]; own.Cmp(part) < 0 {
				r.fail(path+".resources.limits["+string(name)+"]", "%s is less than the limit of %s that container %s has", &own, &part, c.Name)
			}
		}
	}
}

// refuseDevices is for the resources of a pod as a whole.
func refuseDevices(r *report, path string, list v1.ResourceList) {
	for _, name := range slices.Sorted(maps.Keys(list)) {
		if amount := list[name]; desired.Extended(name) && !amount.IsZero() {
			r.fail(path+"["+string(name)+"]", "only a container can ask for a device")
		}
	}
}

func validateDeviceCount(r *report, path string, name v1.ResourceName, amount resource.Quantity) {
	switch {
	case !desired.Extended(name):
		r.fail(path, "is no name for a device's resource, which is like vendor.com/gpu and not under kubernetes.io")
	case amount.CmpInt64(amount.Value()) != 0:
		r.fail(path, "%s is not a whole number of devices", &amount)
	}
}

func validateQuantity(r *report, path string, name v1.ResourceName, list v1.ResourceList) {
	const most = 1 << 60 // far from overflow, even in a sum
	switch amount := list[name]; {
	case amount.Sign() < 0:
		r.fail(path, "cannot be negative")
	case amount.CmpInt64(most) > 0:
		r.fail(path, "is too large")
	case strings.Contains(string(name), "/"):
		if !amount.IsZero() {
			validateDeviceCount(r, path, name, amount)
		}
	case strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix):
		size := strings.TrimPrefix(string(name), v1.ResourceHugePagesPrefix)
		if !pageSize().MatchString("-" + size) {
			r.fail(path, "must name a page size, as in hugepages-2Mi")
		} else if page, _ := resource.ParseQuantity(size); page.Value() > 0 && amount.Value()%page.Value() != 0 {
			r.fail(path, "%s is not a whole number of pages of %s", &amount, size)
		}
	default:
		oneOf(r, path, &name, "cpu", "memory", "ephemeral-storage")
	}
}
