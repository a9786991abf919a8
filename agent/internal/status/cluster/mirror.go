package cluster

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"podherd/agent/internal/desired"
	"podherd/internal/apitypes"
	"podherd/lifecycle/podspec"
)

// metadataAnnotation is a checksum of a file pod's labels and annotations. They change without
// its UID, and a Node may not change those of a mirror.
const metadataAnnotation = "podherd/metadata-checksum"

// mirrorName returns the name that a file pod has in the cluster.
func mirrorName(pod, node string) string { return pod + "-" + node }

// mirrorAnnotations leaves out the file and line, which change with any edit above the pod.
func mirrorAnnotations(pod *v1.Pod) map[string]string {
	annotations := map[string]string{}
	maps.Copy(annotations, pod.Annotations)
	delete(annotations, apitypes.SourceAnnotation)
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", pod.Labels, annotations))
	annotations[metadataAnnotation] = hex.EncodeToString(sum[:8])
	return annotations
}

// outdatedMirror reports whether a mirror must make way for a new one. Its generation rises when somebody edits its spec.
func outdatedMirror(mirror, pod *v1.Pod) bool {
	return mirror.DeletionTimestamp != nil || mirror.Generation > 1 || desired.Finished(mirror) && !desired.Finished(pod) ||
		mirror.Annotations[metadataAnnotation] != mirrorAnnotations(pod)[metadataAnnotation]
}

func mirrorOf(pod *v1.Pod, node *v1.Node) *v1.Pod {
	mirror := &v1.Pod{Spec: *pod.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: mirrorName(pod.Name, node.Name), Labels: maps.Clone(pod.Labels), Annotations: mirrorAnnotations(pod),
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}},
	}}
	maps.DeleteFunc(mirror.Labels, func(_, value string) bool { return len(value) > validation.LabelValueMaxLength })
	maps.Copy(mirror.Annotations, map[string]string{
		v1.MirrorPodAnnotationKey: string(pod.UID), "kubernetes.io/config.hash": string(pod.UID),
		"kubernetes.io/config.source": "file", "kubernetes.io/config.seen": pod.CreationTimestamp.UTC().Format(time.RFC3339Nano),
	})
	spec := &mirror.Spec
	spec.NodeName, spec.EphemeralContainers = node.Name, nil
	// No taint ends a file pod, so none should delete its mirror.
	spec.Tolerations = append(spec.Tolerations, v1.Toleration{Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoExecute})
	dropClasses(spec)
	dropReferences(spec)
	return mirror
}

// dropClasses leaves out the files' classes, which the cluster does not have. The overhead goes to a container, so that the scheduler counts it.
func dropClasses(spec *v1.PodSpec) {
	if spec.PriorityClassName != "system-node-critical" && spec.PriorityClassName != "system-cluster-critical" {
		spec.PriorityClassName = ""
	}
	first := &spec.Containers[0].Resources
	if first.Requests == nil {
		first.Requests = v1.ResourceList{}
	}
	for name, overhead := range spec.Overhead {
		add := func(list v1.ResourceList) {
			if sum, has := list[name]; has {
				sum.Add(overhead)
				list[name] = sum
			}
		}
		first.Requests[name] = *first.Requests.Name(name, overhead.Format)
		add(first.Requests)
		if add(first.Limits); spec.Resources != nil {
			add(spec.Resources.Requests)
			add(spec.Resources.Limits)
		}
	}
	spec.Priority, spec.PreemptionPolicy, spec.RuntimeClassName, spec.Overhead = nil, nil, nil, nil
}

// dropReferences leaves out all that names another object, which would give the node
// a right to read it, and what an API server accepts only behind a feature gate.
func dropReferences(spec *v1.PodSpec) {
	spec.ServiceAccountName, spec.DeprecatedServiceAccount, spec.ImagePullSecrets = "", "", nil
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v v1.Volume) bool {
		return v.EmptyDir == nil && v.HostPath == nil && v.DownwardAPI == nil && v.NFS == nil
	})
	for _, c := range podspec.Containers(spec) {
		c.EnvFrom, c.VolumeDevices, c.RestartPolicyRules = nil, nil, nil
		c.Env = slices.DeleteFunc(c.Env, func(env v1.EnvVar) bool {
			return env.ValueFrom != nil && env.ValueFrom.FieldRef == nil && env.ValueFrom.ResourceFieldRef == nil
		})
		c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m v1.VolumeMount) bool {
			return !slices.ContainsFunc(spec.Volumes, func(v v1.Volume) bool { return v.Name == m.Name })
		})
	}
	for i, c := range podspec.Containers(spec) {
		if i >= len(spec.InitContainers) || !podspec.IsSidecar(c) {
			c.RestartPolicy = nil
		}
	}
}
