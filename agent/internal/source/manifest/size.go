package manifest

import (
	"encoding/json"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// A short file can ask for gigabytes, through $(VAR)s or through replicas. These limits are checked without making either.
const (
	// maxWordSize is the most that Linux passes to a program in one argument or variable.
	maxWordSize = 128 << 10
	maxPathSize = 4096
	// maxPodSize bounds a pod as JSON, with its variables expanded.
	maxPodSize = 2 << 20
	// The pods of one file may number maxFilePods, and exceed ordinaryPodSize by maxFileExcess in all.
	maxFilePods     = 2 * MaxPods
	ordinaryPodSize = 8 << 10
	maxFileExcess   = 16 << 20
	// These are for all files together.
	maxFolderPods    = 2 * maxFilePods
	maxFolderExcess  = 2 * maxFileExcess
	maxFolderDecoded = 256 << 20
)

// podTotals is what the objects of a file have asked for so far.
type podTotals struct{ count, excess int64 }

// Size is how much one file asks for, or several together.
type Size struct {
	decoded int64
	pods    podTotals
}

// Plus returns the size of both.
func (s Size) Plus(o Size) Size {
	return Size{s.decoded + o.decoded, podTotals{s.pods.count + o.pods.count, s.pods.excess + o.pods.excess}}
}

// Minus takes back what Plus added.
func (s Size) Minus(o Size) Size {
	return s.Plus(Size{-o.decoded, podTotals{-o.pods.count, -o.pods.excess}})
}

// WhyNoRoom says which limit of the folder a file of this size passes beside the others, or returns "".
func (s Size) WhyNoRoom(others Size) string {
	switch all := s.Plus(others); {
	case all.decoded > maxFolderDecoded:
		return fmt.Sprintf("with this file's %d KiB, the folder's manifests come to more than %d MiB with their aliases expanded", s.decoded>>10, maxFolderDecoded>>20)
	case all.pods.count > maxFolderPods:
		return fmt.Sprintf("with this file's %d, the folder asks for more than %d pods", s.pods.count, maxFolderPods)
	case all.pods.excess > maxFolderExcess:
		return fmt.Sprintf("with this file's %d KiB, the folder's pods come to more than %d MiB, not counting the first %d KiB of each", s.pods.excess>>10, maxFolderExcess>>20, ordinaryPodSize>>10)
	}
	return ""
}

// checkSize checks that there is room for count pods of a template at path. countField is what sets their number.
func checkSize(r *report, path string, template *v1.PodTemplateSpec, claims []v1.PersistentVolumeClaim, countField string, count int32) {
	before := len(r.parser.Errors)
	size := jsonSize(template) + jsonSize(claims)
	for i := range template.Spec.InitContainers {
		size += checkExpansion(r, item(path+".initContainers", i), &template.Spec.InitContainers[i])
	}
	for i := range template.Spec.Containers {
		size += checkExpansion(r, item(path+".containers", i), &template.Spec.Containers[i])
	}
	if len(r.parser.Errors) > before || count < 0 {
		return
	}
	totals := &r.parser.pods
	totals.count += int64(count)
	totals.excess += int64(count) * max(0, min(size, maxPodSize)-ordinaryPodSize)
	switch {
	case size > maxPodSize:
		r.fail(path, "the pod comes to %d KiB with its aliases and variables expanded, and the limit is %d MiB; keep large values in a ConfigMap, and mount it", size>>10, maxPodSize>>20)
	case totals.excess > maxFileExcess:
		r.fail(countField, "with %d of this pod, at %d KiB each, the file's pods come to more than %d MiB, not counting the first %d KiB of each; keep large values in a ConfigMap, and mount it",
			count, size>>10, maxFileExcess>>20, ordinaryPodSize>>10)
	case totals.count > maxFilePods:
		r.fail(countField, "the file asks for more than %d pods in all", maxFilePods)
	default:
		return
	}
	*totals = podTotals{} // the objects that follow are not to blame
}

func jsonSize[T any](value T) int64 {
	text, _ := json.Marshal(value) // it was decoded from JSON
	return int64(len(text))
}

// checkExpansion returns how much $(VAR)s add to a container. A value that
// comes from elsewhere counts as empty here: the runtime has its own limits.
func checkExpansion(r *report, path string, c *v1.Container) (added int64) {
	expanded, literal := map[string]int64{}, map[string]int64{} // sizes by name
	measure := func(field, text string, sizes map[string]int64, limit int64) int64 {
		var values int64
		size := int64(len(podspec.Expand(text, func(name string) (string, bool) {
			values += sizes[name]
			return "", true
		})))
		if size += values; size > limit {
			r.fail(field, "comes to %d bytes with its variables expanded, and Linux allows %d; mount large values as files", size, limit)
			return 0
		}
		added += values
		return size
	}
	words := func(field string, list []string, sizes map[string]int64) {
		for i, word := range list {
			measure(item(field, i), word, sizes, maxWordSize)
		}
	}
	for i, e := range c.Env {
		expanded[e.Name], literal[e.Name] = measure(item(path+".env", i)+".value", e.Value, expanded, maxWordSize), int64(len(e.Value))
	}
	words(path+".command", c.Command, expanded)
	words(path+".args", c.Args, expanded)
	for i, mount := range c.VolumeMounts {
		measure(item(path+".volumeMounts", i)+".subPathExpr", mount.SubPathExpr, expanded, maxPathSize)
	}
	names := []string{"startupProbe", "livenessProbe", "readinessProbe"}
	for i, probe := range []*v1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
		if probe != nil && probe.Exec != nil {
			words(path+"."+names[i]+".exec.command", probe.Exec.Command, literal)
		}
	}
	return added
}
