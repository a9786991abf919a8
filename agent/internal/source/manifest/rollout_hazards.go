package manifest

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/defaults"
	"podherd/lifecycle/podspec"
)

// Hazard is a way in which a valid workload will surprise its user.
type Hazard struct {
	Reason  string // of its event
	Field   string
	Message string
}

// RolloutHazards returns those of a valid spec that has its defaults.
func RolloutHazards(spec *appsv1.DeploymentSpec) (found []Hazard) {
	pod, replicas := &defaults.Pod(PodOf(&spec.Template)).Spec, *spec.Replicas
	ports := podspec.HostPorts(pod)
	if len(ports) > 0 && replicas > 1 {
		found = append(found, Hazard{"ReplicasShareHostPort", "spec.replicas", fmt.Sprintf(
			"only one of the %d replicas can have host port %d, and the others will stay Pending; put a Service in front instead", replicas, ports[0].HostPort)})
	}
	if spec.Strategy.Type != appsv1.RollingUpdateDeploymentStrategyType || replicas == 0 {
		return found
	}
	surge, unavailable := RolloutBounds(spec)
	if unavailable >= replicas {
		found = append(found, Hazard{"RolloutDropsTraffic", "spec.strategy.rollingUpdate.maxUnavailable", fmt.Sprintf(
			"a rollout will drop traffic: with replicas: %d it may stop every pod before a new one is ready; set maxUnavailable: 0, and maxSurge to 1 or more", replicas)})
	}
	if !hasReadinessCheck(pod) {
		found = append(found, Hazard{"RolloutWithoutReadinessProbe", "spec.template.spec.containers[0]",
			"a rollout can drop traffic: with no readiness probe, an old pod stops as soon as a new one has started, serving or not; add a readinessProbe"})
	}
	if len(ports) > 0 && surge > 0 && unavailable == 0 {
		found = append(found, cannotSurge("spec.strategy", ports[0].HostPort, "use a Service instead, or the strategy type Recreate"))
	}
	return append(found, sharedClaim("spec.strategy", pod, "use the strategy type Recreate, or a StatefulSet")...)
}

// DaemonSetSurges reports whether a valid spec that has its defaults starts a new pod beside the old one.
func DaemonSetSurges(spec *appsv1.DaemonSetSpec) bool {
	return spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType && Scaled(spec.UpdateStrategy.RollingUpdate.MaxSurge, 1, true) > 0
}

// DaemonSetHazards is [RolloutHazards] for a DaemonSet, whose pods overlap only if it asks for a surge.
func DaemonSetHazards(spec *appsv1.DaemonSetSpec) (found []Hazard) {
	if !DaemonSetSurges(spec) {
		return nil
	}
	const field, fix = "spec.updateStrategy.rollingUpdate.maxSurge", "set maxSurge: 0 and maxUnavailable: 1"
	pod := &defaults.Pod(PodOf(&spec.Template)).Spec
	if ports := podspec.HostPorts(pod); len(ports) > 0 {
		found = append(found, cannotSurge(field, ports[0].HostPort, fix))
	}
	return append(found, sharedClaim(field, pod, fix)...)
}

func cannotSurge(field string, hostPort int32, fix string) Hazard {
	return Hazard{"RolloutCannotSurge", field, fmt.Sprintf(
		"a rollout cannot surge and will never finish: the new pod waits for hostPort %d, which the old pod keeps; %s", hostPort, fix)}
}

func (r *report) warnOf(hazards []Hazard) {
	for _, hazard := range hazards {
		r.warn(hazard.Field, "%s", hazard.Message)
	}
}

func hasReadinessCheck(pod *v1.PodSpec) bool {
	return len(pod.ReadinessGates) > 0 || slices.ContainsFunc(podspec.Containers(pod), func(c *v1.Container) bool { return c.ReadinessProbe != nil })
}

// sharedClaim reports the first claim that some container may write to, if there is one.
func sharedClaim(field string, pod *v1.PodSpec, fix string) []Hazard {
	for _, volume := range pod.Volumes {
		writes := func(c *v1.Container) bool {
			return slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == volume.Name && !m.ReadOnly })
		}
		if claim := volume.PersistentVolumeClaim; claim != nil && !claim.ReadOnly && slices.ContainsFunc(podspec.Containers(pod), writes) {
			return []Hazard{{"RolloutSharesClaim", field, fmt.Sprintf(
				"a rollout will put two writers on claim %q, as the new pod starts while the old one runs; %s", claim.ClaimName, fix)}}
		}
	}
	return nil
}
