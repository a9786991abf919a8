package defaults

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// WasScheduled reports whether nodeName is a cluster's choice and not the user's.
func WasScheduled(pod *v1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.ResourceVersion != ""
}

// isTokenVolume recognises the volume that a cluster adds to every pod.
func isTokenVolume(volume v1.Volume) bool {
	return strings.HasPrefix(volume.Name, tokenVolumePrefix) && volume.Projected != nil && projectsToken(volume.Projected)
}

func projectsToken(volume *v1.ProjectedVolumeSource) bool {
	return slices.ContainsFunc(volume.Sources, func(s v1.VolumeProjection) bool { return s.ServiceAccountToken != nil })
}

// makeClusterCAOptional keeps a pod from waiting for a certificate beside its token: a file's pod has neither on a joined node.
func makeClusterCAOptional(volume *v1.ProjectedVolumeSource) {
	for _, source := range volume.Sources {
		if from := source.ConfigMap; from != nil && projectsToken(volume) && (from.Name == RootCA || from.Name == "openshift-service-ca.crt") {
			Fill(&from.Optional, new(true))
		}
	}
}

// dropClusterAdditions undoes what a cluster did to the spec of an exported pod.
func dropClusterAdditions(pod *v1.Pod) {
	if WasScheduled(pod) {
		pod.Spec.NodeName = ""
	}
	// A cluster appends these. Only the last is dropped, so that the index in
	// a problem's field path stays the one that is written.
	volumes := pod.Spec.Volumes
	if !HasTokenVolume(pod) {
		return
	}
	pod.Spec.Volumes = volumes[:len(volumes)-1]
	for _, c := range podspec.Containers(&pod.Spec) {
		c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == volumes[len(volumes)-1].Name })
	}
}

// HasTokenVolume reports whether the last volume is the one that a cluster adds to every pod.
func HasTokenVolume(pod *v1.Pod) bool {
	return len(pod.Spec.Volumes) > 0 && isTokenVolume(pod.Spec.Volumes[len(pod.Spec.Volumes)-1])
}
