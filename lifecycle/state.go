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
// they write today. Add fields; do not rename one or change its meaning.

// mono is a time on the monotonic clock, meaningless after a reboot.
type mono = time.Duration

type stage string

const (
	waiting     stage = "waiting" // for admission
	preparing   stage = "preparing"
	running     stage = "running"
	withdrawing stage = "withdrawing"
	stopping    stage = "stopping"
	dismantling stage = "dismantling"
	finished    stage = "finished"
	removing    stage = "removing"
	gone        stage = "gone"
)

type state struct {
	Stage      stage        `json:"stage"`
	Containers []*container `json:"containers"`
	// Round counts start-ups from the first init container.
	Round   int      `json:"round,omitempty"`
	Sandbox *sandbox `json:"sandbox,omitempty"`
	// Busy is the exclusive operation that is under way.
	Busy *Op `json:"busy,omitempty"`
	// Litter lists the ended runs that are yet to be released, oldest first.
	Litter []litter `json:"litter,omitempty"`
	// Setback delays the next try at admission, at the sandbox or at cleaning up.
	Setback *setback            `json:"setback,omitempty"`
	Pulls   map[string]*setback `json:"pulls,omitempty"`
	// Loss delays the next sandbox while one after another is gone before a container can start.
	Loss *setback `json:"loss,omitempty"`

	Held      *cause    `json:"held,omitempty"`
	StartTime time.Time `json:"startTime,omitzero"`
	// Expiry is when activeDeadlineSeconds runs out.
	Expiry    *mono     `json:"expiry,omitempty"`
	Stop      *podStop  `json:"stop,omitempty"`
	Outcome   *outcome  `json:"outcome,omitempty"`
	DeletedAt time.Time `json:"deletedAt,omitzero"`
	// DeletionGrace is set if a removal came with a grace period, in seconds.
	DeletionGrace *int64 `json:"deletionGrace,omitempty"`
	// Gates are the conditions that a user has set.
	Gates []v1.PodCondition `json:"gates,omitempty"`

	// LastSandbox keeps the addresses for the status of a pod that has ended.
	LastSandbox sandbox      `json:"lastSandbox,omitzero"`
	Initialized bool         `json:"initialized,omitempty"`
	Transitions []transition `json:"transitions,omitempty"`
	Milestones  int          `json:"milestones,omitempty"`
}

type sandbox struct {
	PodIP  string `json:"podIP,omitempty"`
	HostIP string `json:"hostIP,omitempty"`
}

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

type litter struct {
	Container string `json:"container"`
	Run       int    `json:"run"`
	Since     mono   `json:"since,omitempty"`
}

type transition struct {
	Type v1.PodConditionType `json:"type"`
	True bool                `json:"true,omitempty"`
	At   time.Time           `json:"at"`
}

type role int

const (
	plainInit role = iota
	sidecar
	app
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
	// Stumbled says that a pull or a start has failed in this round.
	Stumbled bool `json:"stumbled,omitempty"`
	// Setback delays the next run.
	Setback *setback `json:"setback,omitempty"`
	// NextDelay is the back-off that the next exit earns.
	NextDelay time.Duration `json:"nextDelay,omitempty"`
	// Retired says that the container will not run again, even in a new sandbox.
	Retired bool `json:"retired,omitempty"`
}

type run struct {
	Number    int       `json:"number"`
	Round     int       `json:"round,omitempty"`
	ID        string    `json:"id,omitempty"`
	ImageID   string    `json:"imageID,omitempty"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	Since     mono      `json:"since,omitempty"`
	// First says that this is the container's first run of its round.
	First bool `json:"first,omitempty"`
	// Revived says that the run began while the pod was stopping.
	Revived bool `json:"revived,omitempty"`

	// PostStart is set until the hook has succeeded.
	PostStart *hook   `json:"postStart,omitempty"`
	Startup   *prober `json:"startup,omitempty"`
	Liveness  *prober `json:"liveness,omitempty"`
	Readiness *prober `json:"readiness,omitempty"`

	// Setback delays another wait for the exit after one that failed.
	Setback *setback `json:"setback,omitempty"`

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

type prober struct {
	began mono       // of the probe under way; a restart repeats that probe
	told  MomentKind // of the last result

	Due     mono `json:"due"`
	Passing bool `json:"passing,omitempty"`
	// Streak counts results in a row that contradict Passing.
	Streak int32 `json:"streak,omitempty"`
	// HasPassed says that some probe of this run succeeded.
	HasPassed bool `json:"hasPassed,omitempty"`
}

type stopKind string

const (
	orderly    stopKind = "orderly"    // sidecars are kept alive until their turn
	broken     stopKind = "broken"     // the sandbox is lost, so nothing can start
	restartAll stopKind = "restartAll" // the sandbox stays for the next round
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
)

type runStop struct {
	Cause    stopCause `json:"cause"`
	Detail   string    `json:"detail,omitempty"`
	Deadline mono      `json:"deadline"`
	// PreStop is set until the hook has ended.
	PreStop *hook `json:"preStop,omitempty"`
	Signal  *sent `json:"signal,omitempty"`
	Kill    *sent `json:"kill,omitempty"`
	// Resend delays another stop signal after one that could not be sent.
	Resend *setback `json:"resend,omitempty"`
	// Setback delays another SIGKILL after one that could not be sent.
	Setback *setback `json:"setback,omitempty"`
	// Survived says that the run outlived SIGKILL and has been reported.
	Survived bool `json:"survived,omitempty"`
}

type sent struct {
	Name string    `json:"name,omitempty"`
	At   time.Time `json:"at"`
	Mono mono      `json:"mono"`
}

// setback is a failure, and the wait that it earned.
type setback struct {
	cause
	Container string        `json:"container,omitempty"`
	At        mono          `json:"at"`
	Delay     time.Duration `json:"delay,omitempty"`
	// Then replaces the cause once that has been on show for a moment.
	Then *cause `json:"then,omitempty"`
}

// check refuses a damaged state that would otherwise crash the driver, and
// with it every other pod.
func (s *state) check(spec *v1.PodSpec) error {
	specs := podspec.Containers(spec)
	if !slices.EqualFunc(s.Containers, specs, func(c *container, spec *v1.Container) bool { return c != nil && c.Name == spec.Name }) {
		return errors.New("its containers are not those of the spec")
	}
	if !slices.Contains([]stage{waiting, preparing, running, withdrawing, stopping, dismantling, finished, removing, gone}, s.Stage) {
		return fmt.Errorf("unknown stage %q", s.Stage)
	}
	if (s.Stage == withdrawing || s.Stage == stopping) != (s.Stop != nil) {
		return fmt.Errorf("its stop does not fit the stage %q", s.Stage)
	}
	if s.Busy != nil && (!s.Busy.Kind.exclusive() || s.Busy.Kind == Start && podspec.Container(spec, s.Busy.Container) == nil) {
		return fmt.Errorf("unknown operation %v", *s.Busy)
	}
	for _, pull := range s.Pulls {
		if pull == nil {
			return errors.New("empty pull record")
		}
	}
	for i, c := range s.Containers {
		if c.Run != nil && !c.Run.fits(specs[i]) {
			return fmt.Errorf("the hooks and probes of %q are not those of the spec", c.Name)
		}
	}
	return nil
}

func (r *run) fits(spec *v1.Container) bool {
	return (r.Startup == nil || spec.StartupProbe != nil) &&
		(r.Liveness == nil || spec.LivenessProbe != nil) &&
		(r.Readiness == nil || spec.ReadinessProbe != nil) &&
		(r.PostStart == nil || postStartOf(spec) != nil) &&
		(r.Stop == nil || r.Stop.PreStop == nil || preStopOf(spec) != nil)
}
