package lifecycle

import (
	"time"

	v1 "k8s.io/api/core/v1"
)

// Fact is something that happened. Most of the types that implement it are in this file.
type Fact interface {
	apply(p *Pod, now Instant)
}

// Began says that the driver is about to start these operations.
type Began struct{ Ops []Op }

// Woke says only that time has passed. Apply it when [Plan.Wait] is over.
type Woke struct{}

// ObjectsChanged says that something which the pod waits for, such as a
// ConfigMap, may be there now. What failed because one was missing is tried again at once.
type ObjectsChanged struct{}

// ImagesArrived says that images were added to the node, so a failed pull is worth trying again at once.
type ImagesArrived struct{}

// Done is the result of an operation that has nothing more to report.
type Done struct{ Op Op }

// Failed is the result of an operation that did not work.
type Failed struct {
	Op      Op
	Reason  string // as Kubernetes names it, such as "ErrImagePull"
	Message string
}

// Held says why the pod is not admitted yet. It is no result: [Admit] goes on waiting.
type Held struct{ Reason, Message string }

// ReasonUnschedulable is the reason of a pod that does not fit. As on
// Kubernetes, it shows in the PodScheduled condition and not as the pod's reason.
const ReasonUnschedulable = "Unschedulable"

// ReasonHostPortTaken is the reason of a pod that waits for a port. Its condition PodScheduled says [ReasonUnschedulable].
const ReasonHostPortTaken = "HostPortTaken"

// SandboxCreated is the result of [CreateSandbox].
type SandboxCreated struct {
	PodIP, HostIP string
	// These are of the other family, if there are any.
	SecondPodIP, SecondHostIP string
}

// Started is the result of a [Start] whose process came up.
type Started struct {
	Op                   Op
	ContainerID, ImageID string
	CreatedAt, StartedAt time.Time
	User                 *v1.LinuxContainerUser // if it is known
}

// StartFailed is the result of a [Start] whose process could not be launched.
// Unlike [Failed], it uses up the run.
type StartFailed struct {
	Op                   Op
	ContainerID, Message string
}

// Exited is the result of [Await].
type Exited struct {
	Op         Op
	Code       int32
	Message    string // the termination message
	FinishedAt time.Time
	OOMKilled  bool
	Vanished   bool // the run is gone and nobody saw its exit code
	ShimDied   bool // the pod lost its shim, and with it every container
	// ShimNeighbours is how many other pods shared that shim.
	ShimNeighbours int
}

// Probed is the result of one probe.
type Probed struct {
	Op      Op
	Outcome ProbeOutcome
	Message string
}

// ProbeOutcome is what a probe found.
type ProbeOutcome int

// A warning counts as a pass. An error means that the probe could not be run, and is not counted.
const (
	ProbePassed ProbeOutcome = iota
	ProbeWarned
	ProbeFailed
	ProbeErrored
)

// Signalled is the result of [Signal] and [Kill].
type Signalled struct {
	Op     Op
	Signal string // such as "SIGTERM"; empty if the process had already ended
	At     time.Time
	// Process and Handling describe the receiver of a stop signal, if they are known.
	Process  string
	Handling Handling
}

// Survived is the result of [Inspect]: the processes that are still there after SIGKILL.
type Survived struct {
	Op        Op
	Processes string
}

// Removed asks for the pod to stop and be deleted.
type Removed struct {
	Why string // completes "Stopping pod: "
	// GraceSeconds, if set, replaces the pod's grace period; zero skips its
	// hooks. It can only shorten a stop that is under way.
	GraceSeconds *int64
}

// Drained asks for the pod to stop and wait for admission again. A pod that
// is waiting already replaces its [Admit] with a new one.
type Drained struct {
	Why string // completes "Stopping pod: "
}

// SandboxLost says that the pod's namespaces are gone. Op is set if a [Start]
// found it out, and the fact is then that operation's result.
type SandboxLost struct{ Op Op }

// Resumed says that the driver has restarted. It is the first fact after [Restore].
type Resumed struct {
	Rebooted bool // since the state was saved: nothing runs, and Mono began anew
}
