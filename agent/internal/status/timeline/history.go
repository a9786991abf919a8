// Package timeline keeps each pod's timeline, and gathers what a diagnosis
// needs with the values of Secrets hidden. Read [Recorder] first.
//
// A timeline is a file that is appended to and never synced, and nothing of it
// is held in memory. Calls block on the disk.
package timeline

import (
	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle"
)

// History is what is known of one incarnation of a pod.
type History struct {
	Pod     *v1.Pod            `json:"pod"`
	Gone    bool               `json:"gone,omitempty"`
	Moments []lifecycle.Moment `json:"moments"` // oldest first
	Events  []v1.Event         `json:"events,omitempty"`
	Output  []Output           `json:"output,omitempty"`
	// OOMKills counts, for each running container, its processes that the kernel has killed for lack of memory.
	OOMKills map[string]int `json:"oomKills,omitempty"`
	// Lines gives the line of each of the pod's fields, as in "spec.containers[0].image",
	// in the file that it comes from. It is empty if that file no longer holds the pod.
	Lines map[string]int `json:"lines,omitempty"`
	// Template is what comes before "spec" in that file, as in "spec.template.".
	Template string `json:"template,omitempty"`
}

// Output is the end of what one run wrote.
type Output struct {
	Container string   `json:"container"`
	Run       int      `json:"run"`
	Lines     []string `json:"lines,omitempty"`
	// Withheld says that a Secret which the pod used is gone, so its values cannot be hidden.
	Withheld bool `json:"withheld,omitempty"`
}
