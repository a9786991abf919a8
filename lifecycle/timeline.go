package lifecycle

import "time"

// Moment is one entry of a pod's timeline. Unlike an [Event] it is meant for
// programs, and is never merged with another. It is a stored format: later
// releases add kinds and fields, and change none.
type Moment struct {
	At        time.Time  `json:"at"`
	Kind      MomentKind `json:"kind"`
	Container string     `json:"container,omitempty"` // empty if it concerns the whole pod
	Run       int        `json:"run,omitempty"`
	// Name is that of the operation, hook, probe, signal or phase.
	Name string `json:"name,omitempty"`
	// Cause is one of the Cause constants, or a reason as Kubernetes names it.
	Cause  string `json:"cause,omitempty"`
	Detail string `json:"detail,omitempty"`
	Code   *int32 `json:"exitCode,omitempty"`
	// Millis is the length of a grace period, a back-off or a run.
	Millis int64 `json:"millis,omitempty"`
	// NeverPassed says that the probe which stops a run did not once succeed in it.
	NeverPassed bool `json:"neverPassed,omitempty"`
	// Process is the name of the process that got a signal, and Handling what it was set to do with it.
	Process  string   `json:"process,omitempty"`
	Handling Handling `json:"handling,omitempty"`
	// Skipped counts the container's moments just before this one that a timeline of limited size has dropped.
	Skipped int `json:"skipped,omitempty"`
}

// Length returns Millis as a duration.
func (m Moment) Length() time.Duration { return time.Duration(m.Millis) * time.Millisecond }

// MomentKind says what happened.
type MomentKind string

// These concern the whole pod.
const (
	MomentQueued    MomentKind = "Queued"    // it asks for admission
	MomentHeld      MomentKind = "Held"      // it is not admitted yet; Cause, Detail
	MomentAdmitted  MomentKind = "Admitted"  // its sandbox comes next
	MomentSandbox   MomentKind = "Sandbox"   // its sandbox exists; Detail is the pod's address
	MomentResumed   MomentKind = "Resumed"   // by a new agent; Cause is CauseReboot or empty
	MomentWithdrawn MomentKind = "Withdrawn" // nothing is routed to it any more
	MomentStopped   MomentKind = "Stopped"   // no container runs any more
	MomentFinished  MomentKind = "Finished"  // Name is the phase; Cause, Detail
	MomentGone      MomentKind = "Gone"      // its data is deleted
)

// These concern a container or, where it says so, also the pod.
const (
	MomentPull        MomentKind = "Pull"   // its pull policy is being applied; Detail is the image
	MomentPulled      MomentKind = "Pulled" // the image is on the node
	MomentStarted     MomentKind = "Started"
	MomentHook        MomentKind = "Hook"        // Name
	MomentHookEnded   MomentKind = "HookEnded"   // Name; Cause and Detail unless it succeeded
	MomentProbePassed MomentKind = "ProbePassed" // for the first time, or again; Name
	MomentProbeFailed MomentKind = "ProbeFailed" // for the first time, or again; Name, Detail
	MomentReady       MomentKind = "Ready"       // also the pod
	MomentNotReady    MomentKind = "NotReady"    // also the pod
	MomentStop        MomentKind = "Stop"        // decided; Cause, Detail, Millis, NeverPassed; also the pod
	MomentSignal      MomentKind = "Signal"      // the stop signal; Name, Process, Handling
	MomentKill        MomentKind = "Kill"        // SIGKILL
	MomentSurvived    MomentKind = "Survived"    // Detail names what outlived SIGKILL
	MomentExited      MomentKind = "Exited"      // Code, Cause, Millis; Detail is the termination message
	MomentBackOff     MomentKind = "BackOff"     // Millis
	MomentFailed      MomentKind = "Failed"      // Name is the OpKind; Cause, Detail; also the pod
)

// The causes of an exit, of a stop and of a hook's end.
const (
	CauseItself     = "itself" // it exited without a signal from podherd
	CausePod        = "pod"    // the pod was stopping
	CauseLiveness   = "liveness"
	CauseStartup    = "startup"
	CausePostStart  = "postStart"
	CauseUpdate     = "update" // its image or its resources changed
	CauseOOM        = "oom"
	CauseStartError = "startError"
	CauseShim       = "shim"
	CauseReboot     = "reboot"
	CauseUnknown    = "unknown"

	CauseFailed    = "failed"    // the hook failed
	CauseDeadline  = "deadline"  // the grace period ended before the hook
	CauseOvertaken = "overtaken" // an exit, a stop or a restart of the agent interrupted the hook
)

// Handling is what a process was set to do with a signal. Empty means that nobody could tell.
type Handling string

// The ways to handle a signal.
const (
	Handled Handling = "handled" // it has a handler, or waits for the signal
	Ignored Handling = "ignored" // it has asked to ignore the signal
	Unheard Handling = "unheard" // it is a PID 1 with no handler, so the kernel drops the signal
	Default Handling = "default" // the signal has its usual effect
)

// Moments returns the timeline entries of the last [Pod.Apply].
func (p *Pod) Moments() []Moment { return p.recorder.moments }
