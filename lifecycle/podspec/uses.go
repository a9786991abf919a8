package podspec

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
)

// Use is one reference of a pod to a ConfigMap, a Secret or a PersistentVolumeClaim.
type Use struct {
	Kind, Name string
	Field      string // as in spec.volumes[0].secret.secretName
	Optional   bool
	Keys       []string // none if it takes them all
}

// Uses lists the objects that a pod's volumes and variables come from.
func Uses(spec *v1.PodSpec) []Use { return usesOf(spec, Containers(spec)) }

// AllUses is [Uses] for a pod that runs its ephemeral containers.
func AllUses(spec *v1.PodSpec) []Use {
	return usesOf(spec, append(Containers(spec), Ephemerals(spec)...))
}

func usesOf(spec *v1.PodSpec, containers []*v1.Container) (uses []Use) {
	add := func(kind, name string, optional *bool, items []v1.KeyToPath, field string, args ...any) {
		use := Use{Kind: kind, Name: name, Field: fmt.Sprintf(field, args...), Optional: optional != nil && *optional}
		for _, item := range items {
			use.Keys = append(use.Keys, item.Key)
		}
		uses = append(uses, use)
	}
	for i, v := range spec.Volumes {
		switch {
		case v.ConfigMap != nil:
			add("ConfigMap", v.ConfigMap.Name, v.ConfigMap.Optional, v.ConfigMap.Items, "spec.volumes[%d].configMap.name", i)
		case v.Secret != nil:
			add("Secret", v.Secret.SecretName, v.Secret.Optional, v.Secret.Items, "spec.volumes[%d].secret.secretName", i)
		case v.PersistentVolumeClaim != nil:
			add("PersistentVolumeClaim", v.PersistentVolumeClaim.ClaimName, nil, nil, "spec.volumes[%d].persistentVolumeClaim.claimName", i)
		case v.Projected != nil:
			for j, from := range v.Projected.Sources {
				if from.ConfigMap != nil {
					add("ConfigMap", from.ConfigMap.Name, from.ConfigMap.Optional, from.ConfigMap.Items, "spec.volumes[%d].projected.sources[%d].configMap.name", i, j)
				} else if from.Secret != nil {
					add("Secret", from.Secret.Name, from.Secret.Optional, from.Secret.Items, "spec.volumes[%d].projected.sources[%d].secret.name", i, j)
				}
			}
		}
	}
	for _, c := range containers {
		at := Place(spec, c.Name)
		for i, from := range c.EnvFrom {
			if ref := from.ConfigMapRef; ref != nil {
				add("ConfigMap", ref.Name, ref.Optional, nil, "%s.envFrom[%d].configMapRef.name", at, i)
			} else if ref := from.SecretRef; ref != nil {
				add("Secret", ref.Name, ref.Optional, nil, "%s.envFrom[%d].secretRef.name", at, i)
			}
		}
		for i, env := range c.Env {
			if env.ValueFrom == nil {
				continue
			}
			if ref := env.ValueFrom.ConfigMapKeyRef; ref != nil {
				add("ConfigMap", ref.Name, ref.Optional, []v1.KeyToPath{{Key: ref.Key}}, "%s.env[%d].valueFrom.configMapKeyRef", at, i)
			} else if ref := env.ValueFrom.SecretKeyRef; ref != nil {
				add("Secret", ref.Name, ref.Optional, []v1.KeyToPath{{Key: ref.Key}}, "%s.env[%d].valueFrom.secretKeyRef", at, i)
			}
		}
	}
	return uses
}

// EphemeralClaim is the name of the claim that a cluster makes for a pod's ephemeral volume.
func EphemeralClaim(pod *v1.Pod, volume v1.Volume) string { return pod.Name + "-" + volume.Name }

// Place returns a container's field path in a manifest, as in spec.containers[0].
func Place(spec *v1.PodSpec, name string) string {
	for i, c := range Containers(spec) {
		if c.Name == name && i < len(spec.InitContainers) {
			return fmt.Sprintf("spec.initContainers[%d]", i)
		} else if c.Name == name {
			return fmt.Sprintf("spec.containers[%d]", i-len(spec.InitContainers))
		}
	}
	return "spec"
}
