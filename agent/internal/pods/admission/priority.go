package admission

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"

	"podherd/agent/internal/desired/catalog"
)

var builtInClasses = map[string]int32{"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

// Priority returns a pod's priority, and why it must wait if its class is missing.
func Priority(pod *v1.Pod, objects catalog.Catalog) (int32, Hold) {
	name := pod.Spec.PriorityClassName
	if value, builtIn := builtInClasses[name]; builtIn {
		return value, Hold{}
	}
	if class := catalog.Get[*schedulingv1.PriorityClass](objects, "", name).Object; class != nil {
		return class.Value, Hold{}
	}
	if pod.Spec.Priority != nil { // an exported pod carries the value of its class
		return *pod.Spec.Priority, Hold{}
	}
	if name != "" {
		return 0, Hold{"MissingPriorityClass", fmt.Sprintf("PriorityClass %q is in no manifest", name)}
	}
	var fallback *int32
	for _, class := range catalog.List[*schedulingv1.PriorityClass](objects) {
		if class.Object.GlobalDefault && (fallback == nil || class.Object.Value < *fallback) {
			fallback = &class.Object.Value
		}
	}
	if fallback == nil {
		return 0, Hold{}
	}
	return *fallback, Hold{}
}
