package podspec

import v1 "k8s.io/api/core/v1"

// QOSClass returns the quality-of-service class of a pod with its defaults filled in.
func QOSClass(spec *v1.PodSpec) v1.PodQOSClass {
	var all []v1.ResourceRequirements
	for _, c := range Containers(spec) {
		all = append(all, c.Resources)
	}
	if own := spec.Resources; own != nil && len(own.Requests)+len(own.Limits) > 0 {
		all = []v1.ResourceRequirements{*own}
	}
	requested, guaranteed := false, true
	for _, resources := range all {
		for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
			request, limit := resources.Requests[name], resources.Limits[name]
			requested = requested || !request.IsZero() || !limit.IsZero()
			guaranteed = guaranteed && !limit.IsZero() && request.Cmp(limit) == 0
		}
	}
	switch {
	case !requested:
		return v1.PodQOSBestEffort
	case guaranteed:
		return v1.PodQOSGuaranteed
	default:
		return v1.PodQOSBurstable
	}
}
