// Package apitypes holds the JSON documents of the agent's API that both the
// agent and the command line use, and that k8s.io/api does not define. Their
// keys are a promise to clients: add to them, but never rename or remove one.
package apitypes

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The annotations that the agent adds to the objects that it serves.
const (
	SourceAnnotation   = "podherd/source"   // the file and line where the object is written
	WorkloadAnnotation = "podherd/workload" // the workload of a pod, as in "deployment/web"
)

// ClusterSource is the [SourceAnnotation] of a pod from a cluster.
const ClusterSource = "cluster"

// File is the new content of a path within the manifest folder.
type File struct {
	Path string `json:"path"`
	Data []byte `json:"data"`
}

// Change is what would become of one object if some files were put in place.
type Change struct {
	Object string `json:"object"` // as in "pod/default/web"
	Action Action `json:"action"`
	File   string `json:"file"`
	// Warning says why the file's definition of the object will not be used.
	Warning string `json:"warning,omitempty"`
}

// Action is a kind of change.
type Action string

// Start, Replace and Stop are for pods and workloads; Create and Remove are for
// other objects. Update changes an object and restarts nothing.
const (
	Unchanged Action = "unchanged"
	Start     Action = "start"
	Replace   Action = "replace"
	Stop      Action = "stop"
	Create    Action = "create"
	Update    Action = "update"
	Remove    Action = "remove"
)

// Claim is a PersistentVolumeClaim and where its data is.
type Claim struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Status is Pending, Bound, Lost, or Released for a claim that is no longer wanted.
	Status   string   `json:"status"`
	Volume   string   `json:"volume,omitempty"`   // a PersistentVolume from the manifests
	Location string   `json:"location,omitempty"` // a path, or server:path
	Pods     []string `json:"pods,omitempty"`
	Message  string   `json:"message,omitempty"`
}

// Metrics is metrics.k8s.io's PodMetrics, with Containers, or its NodeMetrics, with Usage.
type Metrics struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Timestamp         metav1.Time        `json:"timestamp"`
	Window            metav1.Duration    `json:"window"`
	Containers        []ContainerMetrics `json:"containers,omitempty"`
	Usage             v1.ResourceList    `json:"usage,omitempty"`
}

// ContainerMetrics is one container's part of a pod's [Metrics].
type ContainerMetrics struct {
	Name  string          `json:"name"`
	Usage v1.ResourceList `json:"usage"`
}
