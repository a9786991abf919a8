package admission

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/lifecycle"
)

// Classes returns the objects that a pod sees, for their PriorityClasses and RuntimeClasses.
type Classes func(*v1.Pod) catalog.Catalog

// of hides the files' classes from a cluster's pod, to which the API server has applied its own.
func (objects Classes) of(pod *v1.Pod) (c catalog.Catalog) {
	if desired.OriginOf(pod) != desired.Cluster {
		c = objects(pod)
	}
	return c
}

// Apply returns a shallow copy of a pod with its priority, and with what its RuntimeClass adds.
func (objects Classes) Apply(pod *v1.Pod) *v1.Pod {
	classed, _ := withRuntimeClass(pod, objects.of(pod))
	applied := *classed
	applied.Spec.Priority = new(objects.Priority(pod))
	return &applied
}

// Priority is 0 for a pod whose class is missing.
func (objects Classes) Priority(pod *v1.Pod) int32 {
	priority, _ := priorityOf(pod, objects.of(pod))
	return priority
}

// Rule holds a pod whose class is missing, or contradicts it.
func (objects Classes) Rule(pod *v1.Pod) lifecycle.Held {
	_, byPriority := priorityOf(pod, objects(pod))
	_, byRuntime := withRuntimeClass(pod, objects(pod))
	return cmp.Or(byPriority, byRuntime)
}

var builtInClasses = map[string]int32{"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

// priorityOf returns a pod's priority, and why it must wait if its class is missing.
func priorityOf(pod *v1.Pod, objects catalog.Catalog) (int32, lifecycle.Held) {
	name := pod.Spec.PriorityClassName
	if value, builtIn := builtInClasses[name]; builtIn {
		return value, admit
	}
	if class := catalog.Get[*schedulingv1.PriorityClass](objects, "", name).Object; class != nil {
		return class.Value, admit
	}
	if pod.Spec.Priority != nil { // an exported pod carries the value of its class
		return *pod.Spec.Priority, admit
	}
	if name != "" {
		return 0, lifecycle.Held{Reason: "MissingPriorityClass", Message: fmt.Sprintf("PriorityClass %q is in no manifest", name)}
	}
	var fallback *int32
	for _, class := range catalog.List[*schedulingv1.PriorityClass](objects) {
		if class.Object.GlobalDefault && (fallback == nil || class.Object.Value < *fallback) {
			fallback = &class.Object.Value
		}
	}
	if fallback == nil {
		return 0, admit
	}
	return *fallback, admit
}

// withRuntimeClass returns a pod with the overhead, node selector and tolerations
// of its class. If the class is missing or contradicts the pod, it returns the pod as it is and why it must wait.
func withRuntimeClass(pod *v1.Pod, objects catalog.Catalog) (*v1.Pod, lifecycle.Held) {
	name := pod.Spec.RuntimeClassName
	if name == nil {
		return pod, admit
	}
	class := catalog.Get[*nodev1.RuntimeClass](objects, "", *name).Object
	if class == nil {
		return pod, lifecycle.Held{Reason: "MissingRuntimeClass", Message: fmt.Sprintf("RuntimeClass %q is in no manifest", *name)}
	}
	const reason = "RuntimeClassConflict"
	classed := *pod
	spec := &classed.Spec
	if class.Overhead != nil {
		if len(spec.Overhead) > 0 && !equality.Semantic.DeepEqual(spec.Overhead, class.Overhead.PodFixed) {
			return pod, lifecycle.Held{Reason: reason, Message: fmt.Sprintf("its overhead differs from that of RuntimeClass %q", *name)}
		}
		spec.Overhead = class.Overhead.PodFixed
	}
	if class.Scheduling == nil {
		return &classed, admit
	}
	spec.NodeSelector = map[string]string{}
	maps.Copy(spec.NodeSelector, pod.Spec.NodeSelector)
	for _, key := range slices.Sorted(maps.Keys(class.Scheduling.NodeSelector)) {
		value := class.Scheduling.NodeSelector[key]
		if own, has := spec.NodeSelector[key]; has && own != value {
			return pod, lifecycle.Held{Reason: reason, Message: fmt.Sprintf("its nodeSelector has %s=%s, and that of RuntimeClass %q has %[1]s=%[4]s", key, own, *name, value)}
		}
		spec.NodeSelector[key] = value
	}
	for _, t := range class.Scheduling.Tolerations {
		if !slices.ContainsFunc(spec.Tolerations, func(own v1.Toleration) bool { return own.MatchToleration(&t) }) {
			spec.Tolerations = append(slices.Clip(spec.Tolerations), t)
		}
	}
	return &classed, admit
}
