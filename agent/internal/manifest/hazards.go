package manifest

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// Hazard is a way in which a valid Deployment will surprise its user.
type Hazard struct {
	Reason  string // of its event
	Field   string
	Message string
}

// RolloutHazards returns those of a valid spec that has its defaults.
func RolloutHazards(spec *appsv1.DeploymentSpec) (found []Hazard) {
	pod, replicas := &Defaulted(PodOf(&spec.Template)).Spec, *spec.Replicas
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
	if !tellsWhenReady(pod) {
		found = append(found, Hazard{"RolloutWithoutReadinessProbe", "spec.template.spec.containers[0]",
			"a rollout can drop traffic: with no readiness probe, an old pod stops as soon as a new one has started, serving or not; add a readinessProbe"})
	}
	if len(ports) > 0 && surge > 0 && unavailable == 0 {
		found = append(found, Hazard{"RolloutCannotSurge", "spec.strategy", fmt.Sprintf(
			"a rollout cannot surge and will never finish: the new pod waits for hostPort %d, which the old pod keeps; use a Service instead, or the strategy type Recreate", ports[0].HostPort)})
	}
	if claim := writtenClaim(pod); claim != "" {
		found = append(found, Hazard{"RolloutSharesClaim", "spec.strategy", fmt.Sprintf(
			"a rollout will put two writers on claim %q, as the new pod starts while the old one runs; use the strategy type Recreate, or a StatefulSet", claim)})
	}
	return found
}

func tellsWhenReady(pod *v1.PodSpec) bool {
	return len(pod.ReadinessGates) > 0 || slices.ContainsFunc(podspec.Containers(pod), func(c *v1.Container) bool { return c.ReadinessProbe != nil })
}

// writtenClaim names a claim that some container may write to.
func writtenClaim(pod *v1.PodSpec) string {
	for _, volume := range pod.Volumes {
		writes := func(c *v1.Container) bool {
			return slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == volume.Name && !m.ReadOnly })
		}
		if claim := volume.PersistentVolumeClaim; claim != nil && !claim.ReadOnly && slices.ContainsFunc(podspec.Containers(pod), writes) {
			return claim.ClaimName
		}
	}
	return ""
}
