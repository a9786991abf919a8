// Package desired is the vocabulary between the sources, which say what pods
// should run, and the code that runs them. A source hands the supervisor a [Set],
// and learns from each [Observed] what became of its pods. Nothing here blocks.
package desired

import (
	"errors"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired/configsum"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
)

// Origin names a source of pods. It is saved with each pod, so it must never change.
type Origin string

// The pods of Files come from the manifest folder, and those of Cluster from an API server.
const (
	Files   Origin = "files"
	Cluster Origin = "cluster"
)

// OriginOf tells where a pod that a worker has published comes from. The worker sets this annotation, whatever the pod's author wrote.
func OriginOf(pod *v1.Pod) Origin {
	if pod.Annotations[apitypes.SourceAnnotation] == string(Cluster) {
		return Cluster
	}
	return Files
}

// Set is all the pods that one source wants. It replaces the source's last one.
type Set struct {
	Origin Origin
	// Complete says that the source knows of no other pod. An incomplete set
	// starts pods and updates them, but neither removes nor replaces any.
	Complete bool
	Pods     []Pod
	Policy   Policy
}

// Policy is what differs between sources.
type Policy struct {
	// SameSpec reports whether a pod can go on when its source changes it from a to b. If not, it is replaced.
	SameSpec func(a, b *v1.Pod) bool
	// FromAPIServer says that the pods have their defaults and metadata, change in place, and stop for their deletionTimestamp.
	FromAPIServer bool
	// WhyRemoved is the reason that users read for the stop of a pod that has left the set.
	WhyRemoved string
	// Forced says that such a pod of an API server gets no grace period: only a deletion by force removes one that still runs.
	Forced bool
	// MissedGrace leaves it up to so many seconds of its grace period after all, unless a successor needs its name.
	MissedGrace int64
}

// Pod is a pod that should exist.
type Pod struct {
	// Written has no defaults. It is the same pointer for as long as the pod has not changed.
	Written *v1.Pod
	// Source is where the pod is written, as in "web.yaml:1". Users see it in an annotation.
	Source string
	// UID, if set, asks for this very incarnation: it is made once, and never replaced
	// for its spec. Without it, the agent makes a UID for each incarnation.
	UID    types.UID
	Config configsum.Sum
	// Stopped says why the pod must stop and stay so, if it must. The source keeps it from being admitted again.
	Stopped string
	// Over says that the pod has finished or is being deleted, so it is kept if it exists, but not made.
	Over bool
	// Reported is the status that an API server has for it. A pod that is made goes on from there.
	Reported *v1.PodStatus
}

// Observed is what has become of a pod. It never changes.
type Observed struct {
	Pod    *v1.Pod // with defaults and status
	Origin Origin
	// Idle says that the pod holds nothing on the machine but its data.
	Idle bool
	// Drained says that it will also stay idle, for as long as a drain or a stop asks for that.
	Drained bool
	// Stopping says that its stop has begun. It is published before the pod is taken out of its Services.
	Stopping bool
	// Stuck says that its stop waits only for processes that survived SIGKILL.
	Stuck bool
	// Gone says that it has been removed from the machine. This is its last status.
	Gone bool
}

// Storage is the claims and volumes that should exist. Its objects are valid, have their UIDs and creation times, and are not changed.
type Storage struct {
	Claims  []*v1.PersistentVolumeClaim
	Volumes []*v1.PersistentVolume
	// Pods decide when a claim gets a folder. Until one needs it, a PersistentVolume may still turn up.
	Pods []*v1.Pod
}

// ErrUnsupported ends the error of a claim whose volume a cluster's pod can never have. That pod is rejected, unless it runs.
var ErrUnsupported = errors.New("which podherd does not support for a cluster's pods")

// ReasonUnsupported is the reason of a cluster's pod that asks for what podherd does not have.
const ReasonUnsupported = "UnsupportedField"

// NameOf returns what no two pods on the node share.
func NameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// ServedMeta is what the API shows of an object's metadata. The rest, as in an export from a cluster, is not true here.
func ServedMeta(meta metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, CreationTimestamp: meta.CreationTimestamp, Labels: meta.Labels, Annotations: meta.Annotations,
	}
}

// NameTaken is the event of a pod that cannot be made. Its arguments say where that pod and the one in its way are written.
func NameTaken(source, holder string) lifecycle.Event {
	return lifecycle.Event{Type: v1.EventTypeWarning, Reason: "FailedCreate", Message: "The pod of " + source + " cannot be made: that of " + holder + " has its name"}
}

// Finished reports whether a pod's phase is final.
func Finished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// Admitted reports whether a pod ever got past admission. One that did not has nothing on the machine.
func Admitted(pod *v1.Pod) bool { return pod.Status.StartTime != nil }

// Endpoints is the older form of EndpointSlices, which people still ask for.
type Endpoints = v1.Endpoints //nolint:staticcheck // see above
