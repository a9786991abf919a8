package podspec

import v1 "k8s.io/api/core/v1"

// QOSClass returns the quality-of-service class of a pod with its defaults filled in.
func QOSClass(spec *v1.PodSpec) v1.PodQOSClass {
	var judged []v1.ResourceRequirements
	for _, c := range Containers(spec) {
		judged = append(judged, c.Resources)
	}
	if own := spec.Resources; own != nil && len(own.Requests)+len(own.Limits) > 0 {
		judged = []v1.ResourceRequirements{*own}
	}
	asks, guaranteed := false, true
	for _, resources := range judged {
		for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
			request, limit := resources.Requests[name], resources.Limits[name]
			asks = asks || !request.IsZero() || !limit.IsZero()
			guaranteed = guaranteed && !limit.IsZero() && request.Cmp(limit) == 0
		}
	}
	switch {
	case !asks:
		return v1.PodQOSBestEffort
	case guaranteed:
		return v1.PodQOSGuaranteed
	default:
		return v1.PodQOSBurstable
	}
}
