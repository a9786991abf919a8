package lifecycle

import "time"

// Instant is one time on two clocks. Every decision uses Mono; Wall only
// dates status and events.
type Instant struct {
	Wall time.Time
	Mono time.Duration // since the machine booted
}

// Op is an operation that the driver carries out. It ends with one fact:
// the one named at its kind, or [Failed].
type Op struct {
	Kind      OpKind `json:"kind"`
	Container string `json:"container,omitempty"` // empty if it concerns the whole pod
	Run       int    `json:"run,omitempty"`       // the container's run, counted from 0; for Admit, which request it is
	// Edit tells a Pull, an Allocate or a Resize from that for an earlier version of the pod.
	Edit int `json:"edit,omitempty"`
}

// OpKind says what an operation does.
type OpKind string

// These operations change the machine. One of them at most is under way for a
// pod, and it stays in the plan until its result arrives.
const (
	CreateSandbox OpKind = "CreateSandbox" // volumes, namespaces, network → SandboxCreated
	Start         OpKind = "Start"         // create and start a run → Started, StartFailed or SandboxLost
	Release       OpKind = "Release"       // delete the dead container of an ended run → Done
	Resize        OpKind = "Resize"        // give the pod and its runs the resources of its spec → Done
	RemoveScratch OpKind = "RemoveScratch" // delete the emptyDirs of an evicted pod → Done
	RemoveSandbox OpKind = "RemoveSandbox" // undo CreateSandbox, but keep data on disk → Done
	RemovePod     OpKind = "RemovePod"     // delete the pod's data → Done
)

// These operations never queue behind another, and may leave the plan early.
const (
	Admit          OpKind = "Admit"          // wait until the pod may start → Done, with Held meanwhile
	Allocate       OpKind = "Allocate"       // wait until the pod's new resources fit → Done, with ResizeHeld meanwhile
	Withdraw       OpKind = "Withdraw"       // take the pod out of its Services → Done
	Pull           OpKind = "Pull"           // apply the image's pull policy → Done
	Await          OpKind = "Await"          // wait for a run to end → Exited
	PostStart      OpKind = "PostStart"      // run the hook → Done
	PreStop        OpKind = "PreStop"        // run the hook → Done
	StartupProbe   OpKind = "StartupProbe"   // run the probe once → Probed
	LivenessProbe  OpKind = "LivenessProbe"  // run the probe once → Probed
	ReadinessProbe OpKind = "ReadinessProbe" // run the probe once → Probed
	Signal         OpKind = "Signal"         // send the stop signal → Signalled
	Kill           OpKind = "Kill"           // send SIGKILL → Signalled
	Inspect        OpKind = "Inspect"        // name the processes that outlived SIGKILL → Survived
)

func (k OpKind) exclusive() bool {
	return k == CreateSandbox || k == Start || k == Release || k == Resize || k == RemoveScratch || k == RemoveSandbox || k == RemovePod
}
