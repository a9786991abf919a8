package admission

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"podherd/agent/internal/desired/catalog"
)

// WithRuntimeClass returns a pod with the overhead, node selector and tolerations
// of its class. If the class is missing or contradicts the pod, it returns the pod as it is and why it must wait.
func WithRuntimeClass(pod *v1.Pod, objects catalog.Catalog) (*v1.Pod, Hold) {
	name := pod.Spec.RuntimeClassName
	if name == nil {
		return pod, Hold{}
	}
	class := catalog.Get[*nodev1.RuntimeClass](objects, "", *name).Object
	if class == nil {
		return pod, Hold{"MissingRuntimeClass", fmt.Sprintf("RuntimeClass %q is in no manifest", *name)}
	}
	const conflict = "RuntimeClassConflict"
	classed := *pod
	spec := &classed.Spec
	if class.Overhead != nil {
		if len(spec.Overhead) > 0 && !equality.Semantic.DeepEqual(spec.Overhead, class.Overhead.PodFixed) {
			return pod, Hold{conflict, fmt.Sprintf("its overhead differs from that of RuntimeClass %q", *name)}
		}
		spec.Overhead = class.Overhead.PodFixed
	}
	if class.Scheduling == nil {
		return &classed, Hold{}
	}
	spec.NodeSelector = map[string]string{}
	maps.Copy(spec.NodeSelector, pod.Spec.NodeSelector)
	for _, key := range slices.Sorted(maps.Keys(class.Scheduling.NodeSelector)) {
		value := class.Scheduling.NodeSelector[key]
		if own, has := spec.NodeSelector[key]; has && own != value {
			return pod, Hold{conflict, fmt.Sprintf("its nodeSelector has %s=%s, and that of RuntimeClass %q has %[1]s=%[4]s", key, own, *name, value)}
		}
		spec.NodeSelector[key] = value
	}
	for _, t := range class.Scheduling.Tolerations {
		if !slices.ContainsFunc(spec.Tolerations, func(own v1.Toleration) bool { return own.MatchToleration(&t) }) {
			spec.Tolerations = append(slices.Clip(spec.Tolerations), t)
		}
	}
	return &classed, Hold{}
}

// OwnMisfit is the part of [NodeMisfit] that holds whatever the pod's class says, now or after an edit.
func OwnMisfit(pod *v1.Pod, node *v1.Node) string {
	if class := pod.Spec.RuntimeClassName; class != nil && *class != "" { // which may tolerate any taint
		node = &v1.Node{ObjectMeta: node.ObjectMeta}
	}
	return NodeMisfit(pod, node)
}
