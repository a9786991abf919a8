package lifecycle

import (
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// The types in this file are a stored format: later releases must read what
// they write today. Add fields; do not change a JSON key, the value of a
// constant, or what either means. Some keys differ from their field's name for that reason.

// mono is a time on the monotonic clock, meaningless after a reboot.
type mono = time.Duration

// stage is where a pod is in the diagram of the package comment.
type stage string

const (
	waiting     stage = "waiting"   // for admission
	preparing   stage = "preparing" // the sandbox is being created
	running     stage = "running"
	withdrawing stage = "withdrawing" // leaving its Services before any container is stopped
	stopping    stage = "stopping"    // containers get their preStop hooks and signals
	cleaningUp  stage = "dismantling" // dead containers and the sandbox are being deleted
	finished    stage = "finished"    // Succeeded or Failed; status, logs and volumes are kept
	removing    stage = "removing"    // the pod's data is being deleted
	gone        stage = "gone"
)

type state struct {
	Stage      stage        `json:"stage"`
	Containers []*container `json:"containers"`
	// Attempt counts the times that the pod has started again from its first init container.
	Attempt int      `json:"round,omitempty"`
	Sandbox *sandbox `json:"sandbox,omitempty"`
	// InFlight is the exclusive operation that is under way.
	InFlight *Op `json:"busy,omitempty"`
	// DeadContainers lists the ended runs that [Release] is yet to delete, oldest first.
	DeadContainers []deadContainer `json:"litter,omitempty"`
	// Backoff delays the next try at admission, at the sandbox or at cleaning up.
	Backoff *backoff `json:"setback,omitempty"`
	// PullBackoffs is keyed by pullKey, so containers with one image share a back-off.
	PullBackoffs map[string]*backoff `json:"pulls,omitempty"`
	// SandboxBackoff delays a new sandbox if sandboxes keep being lost before a container can start.
	SandboxBackoff *backoff `json:"loss,omitempty"`

	// Eviction is the latest one.
	Eviction *eviction `json:"eviction,omitempty"`

	// AdmissionWait says why the pod is not admitted yet.
	AdmissionWait *cause    `json:"held,omitempty"`
	StartTime     time.Time `json:"startTime,omitzero"`
	// ActiveDeadline is when activeDeadlineSeconds runs out.
	ActiveDeadline *mono     `json:"expiry,omitempty"`
	Stop           *podStop  `json:"stop,omitempty"`
	Outcome        *outcome  `json:"outcome,omitempty"`
	DeletedAt      time.Time `json:"deletedAt,omitzero"`
	// DeletionGrace is set if a removal came with a grace period, in seconds.
	DeletionGrace *int64 `json:"deletionGrace,omitempty"`
	// GateConditions are the conditions that a user has set for readiness gates.
	GateConditions []v1.PodCondition `json:"gates,omitempty"`

	// EarlierStart is the StartTime of a pod that was taken over.
	EarlierStart time.Time `json:"earlierStart,omitzero"`
	Resize       resize    `json:"resize,omitzero"`

	// LastSandbox keeps the addresses for the status of a pod that has ended.
	LastSandbox sandbox      `json:"lastSandbox,omitzero"`
	Initialized bool         `json:"initialized,omitempty"`
	Transitions []transition `json:"transitions,omitempty"`
	Milestones  int          `json:"milestones,omitempty"`
}

type sandbox struct {
	PodIP        string `json:"podIP,omitempty"`
	HostIP       string `json:"hostIP,omitempty"`
	SecondPodIP  string `json:"secondPodIP,omitempty"`
	SecondHostIP string `json:"secondHostIP,omitempty"`
}

// cause is a reason and a message, as in a Kubernetes status.
type cause struct {
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// outcome is set once it is certain that the pod will not run again.
type outcome struct {
	Phase v1.PodPhase `json:"phase"`
	cause
	// AfterStop keeps the phase from showing until the sidecars have stopped.
	AfterStop bool `json:"afterStop,omitempty"`
}

type eviction struct {
	Message      string `json:"message,omitempty"`
	NodePressure bool   `json:"nodePressure,omitempty"`
	// Current is true until the pod is admitted again.
	Current bool `json:"current,omitempty"`
	// ScratchLeft says that [RemoveScratch] is yet to run.
	ScratchLeft bool `json:"scratchLeft,omitempty"`
	// The back-off begins once the pod has been cleaned up.
	At    mono          `json:"at,omitempty"`
	Delay time.Duration `json:"delay,omitempty"`
}

type resize struct {
	// Requests counts the changes to the resources that the pod asks for.
	Requests int `json:"requests,omitempty"`
	// Held says why the latest has no room.
	Held *cause `json:"held,omitempty"`
	// InProgress is the request that has been allocated and is not in the cgroups yet, or zero.
	InProgress int      `json:"inProgress,omitempty"`
	Backoff    *backoff `json:"backoff,omitempty"`
}

// settings are the parts of a container's spec that can change in place.
type settings struct {
	Image     string                  `json:"image"`
	Resources v1.ResourceRequirements `json:"resources,omitzero"`
	// Unsure says that the image changed during the start, which a new driver may have repeated with the other one.
	Unsure bool `json:"unsure,omitempty"`
}

type deadContainer struct {
	Container string `json:"container"`
	Run       int    `json:"run"`
	Since     mono   `json:"since,omitempty"`
}

// transition is when a pod condition last changed.
type transition struct {
	Type v1.PodConditionType `json:"type"`
	True bool                `json:"true,omitempty"`
	At   time.Time           `json:"at"`
}

type role int

const (
	regularInit role = iota
	sidecar
	app
	ephemeral
)

type container struct {
	index int
	spec  *v1.Container
	role  role

	Name string `json:"name"`
	// Run is the latest run, and Previous is how the one before it ended.
	Run      *run                         `json:"run,omitempty"`
	Previous *v1.ContainerStateTerminated `json:"previous,omitempty"`
	// Pulled says that the image is ready for the next run.
	Pulled bool `json:"pulled,omitempty"`
	// StartFailed says that a pull or a start has failed in this attempt.
	StartFailed bool `json:"stumbled,omitempty"`
	// Backoff delays the next run.
	Backoff *backoff `json:"setback,omitempty"`
	// NextDelay is the back-off that follows the next exit.
	NextDelay time.Duration `json:"nextDelay,omitempty"`
	// NoRestart says that the container will not run again, even in a new sandbox.
	NoRestart bool `json:"retired,omitempty"`

	// ImageEdits counts the changes of its image.
	ImageEdits int `json:"imageEdits,omitempty"`
	// Allocated is what it keeps while its spec asks for other resources.
	Allocated *v1.ResourceRequirements `json:"allocated,omitempty"`
	// Next is what the [Start] or [Resize] under way gives to its run.
	Next *settings `json:"next,omitempty"`
}

// run is one process of a container, from its start to its exit. Number is the restart count.
type run struct {
	Number    int       `json:"number"`
	Attempt   int       `json:"round,omitempty"`
	ID        string    `json:"id,omitempty"`
	ImageID   string    `json:"imageID,omitempty"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	Since     mono      `json:"since,omitempty"`
	// FirstOfAttempt says that this is the container's first run of its attempt.
	FirstOfAttempt bool `json:"first,omitempty"`
	// RestartedDuringStop says that the run began while the pod was stopping.
	RestartedDuringStop bool `json:"revived,omitempty"`

	// These three are kept only for a pod from an API server.
	Settings *settings              `json:"settings,omitempty"`
	User     *v1.LinuxContainerUser `json:"user,omitempty"`
	// ReplaceAt is when the run is stopped because its Settings are out of date.
	ReplaceAt *mono `json:"replaceAt,omitempty"`

	// PostStart is set until the hook has succeeded.
	PostStart *hook       `json:"postStart,omitempty"`
	Startup   *probeState `json:"startup,omitempty"`
	Liveness  *probeState `json:"liveness,omitempty"`
	Readiness *probeState `json:"readiness,omitempty"`

	// AwaitBackoff delays another wait for the exit after one that failed.
	AwaitBackoff *backoff `json:"setback,omitempty"`

	Stop *runStop                     `json:"stop,omitempty"`
	Exit *v1.ContainerStateTerminated `json:"exit,omitempty"`
	// FinishedAt is finer than the whole seconds of Exit.
	FinishedAt time.Time `json:"finishedAt,omitzero"`
}

type hook struct {
	// Until ends a sleep hook, which needs no operation.
	Until *mono `json:"until,omitempty"`
	Begun bool  `json:"begun,omitempty"`
}

type probeState struct {
	began      mono       // of the probe under way; a restart repeats that probe
	lastMoment MomentKind // of the last result

	Due     mono `json:"due"`
	Passing bool `json:"passing,omitempty"`
	// Consecutive counts results in a row that contradict Passing.
	Consecutive int32 `json:"streak,omitempty"`
	// HasPassed says that some probe of this run succeeded.
	HasPassed bool `json:"hasPassed,omitempty"`
}

type stopKind string

const (
	graceful    stopKind = "orderly"    // sidecars are kept alive until their turn
	sandboxLost stopKind = "broken"     // the sandbox is lost, so nothing can start
	restartAll  stopKind = "restartAll" // the sandbox stays for the next attempt
)

type podStop struct {
	Kind     stopKind `json:"kind"`
	Since    mono     `json:"since,omitempty"`
	Deadline mono     `json:"deadline"`
}

type stopCause string

const (
	byPod       stopCause = "pod"
	byLiveness  stopCause = "liveness"
	byStartup   stopCause = "startup"
	byPostStart stopCause = "postStart"
	byUpdate    stopCause = "update"
)

type runStop struct {
	Cause    stopCause `json:"cause"`
	Detail   string    `json:"detail,omitempty"`
	Deadline mono      `json:"deadline"`
	// PreStop is set until the hook has ended.
	PreStop *hook       `json:"preStop,omitempty"`
	Signal  *sentSignal `json:"signal,omitempty"`
	Kill    *sentSignal `json:"kill,omitempty"`
	// SignalBackoff delays another stop signal after one that could not be sent.
	SignalBackoff *backoff `json:"resend,omitempty"`
	// KillBackoff delays another SIGKILL after one that could not be sent.
	KillBackoff *backoff `json:"setback,omitempty"`
	// Survived says that the run outlived SIGKILL and has been reported.
	Survived bool `json:"survived,omitempty"`
}

type sentSignal struct {
	Name string    `json:"name,omitempty"`
	At   time.Time `json:"at"`
	Mono mono      `json:"mono"`
}

// backoff is a failure, and the delay before the next try.
type backoff struct {
	cause
	Container string        `json:"container,omitempty"`
	At        mono          `json:"at"`
	Delay     time.Duration `json:"delay,omitempty"`
	// NextCause replaces the cause after failureShownFor, as ImagePullBackOff replaces ErrImagePull.
	NextCause *cause `json:"then,omitempty"`
}

// validate refuses a damaged state that would otherwise crash the driver, and
// with it every other pod.
func (s *state) validate(cfg Config) error {
	spec := &cfg.Pod.Spec
	specs := podspec.Containers(spec)
	for _, c := range s.Containers[min(len(specs), len(s.Containers)):] {
		if cfg.FromAPIServer && c != nil && podspec.Ephemeral(spec, c.Name) != nil && !slices.Contains(specs, podspec.Container(spec, c.Name)) {
			specs = append(specs, podspec.Container(spec, c.Name))
		}
	}
	if !slices.EqualFunc(s.Containers, specs, func(c *container, spec *v1.Container) bool { return c != nil && c.Name == spec.Name }) {
		return errors.New("its containers are not those of the spec")
	}
	if !slices.Contains([]stage{waiting, preparing, running, withdrawing, stopping, cleaningUp, finished, removing, gone}, s.Stage) {
		return fmt.Errorf("unknown stage %q", s.Stage)
	}
	if (s.Stage == withdrawing || s.Stage == stopping) != (s.Stop != nil) {
		return fmt.Errorf("its stop does not fit the stage %q", s.Stage)
	}
	if s.InFlight != nil && (!s.InFlight.Kind.exclusive() || s.InFlight.Kind == Start && !slices.Contains(specs, podspec.Container(spec, s.InFlight.Container))) {
		return fmt.Errorf("unknown operation %v", *s.InFlight)
	}
	if s.InFlight != nil && s.InFlight.Kind == RemoveScratch && s.Eviction == nil {
		return errors.New("its emptyDirs are being deleted without an eviction")
	}
	for _, pull := range s.PullBackoffs {
		if pull == nil {
			return errors.New("empty pull record")
		}
	}
	for i, c := range s.Containers {
		if c.Run != nil && !c.Run.matches(specs[i]) {
			return fmt.Errorf("the hooks and probes of %q are not those of the spec", c.Name)
		}
	}
	return nil
}

// matches reports whether the spec has every hook and probe that r has state for.
func (r *run) matches(spec *v1.Container) bool {
	return (r.Startup == nil || spec.StartupProbe != nil) &&
		(r.Liveness == nil || spec.LivenessProbe != nil) &&
		(r.Readiness == nil || spec.ReadinessProbe != nil) &&
		(r.PostStart == nil || postStartOf(spec) != nil) &&
		(r.Stop == nil || r.Stop.PreStop == nil || preStopOf(spec) != nil)
}
