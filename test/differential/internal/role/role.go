// Package role is what the generator and the actor in each container agree
// on: the part that the container plays, and the words that it records.
package role

import "time"

// A Role is given to the actor as JSON.
type Role struct {
	Name string
	Port int // of HTTP; GRPCPort and TCPPort follow from it
	Runs []Run

	Startup   bool     `json:",omitempty"` // it has a startup probe
	PostStart bool     `json:",omitempty"` // it has a postStart hook that calls the actor
	TCP       []Probe  `json:",omitempty"` // the probes that only connect
	PreStop   Outcome  `json:",omitempty"`
	After     []string `json:",omitempty"` // it does not exit before these containers have marked Start
}

// A Run is the plan for one life of the container.
type Run struct {
	Code      int32   `json:",omitempty"` // its exit code, whatever makes it exit
	Brief     bool    `json:",omitempty"` // it exits unasked
	PostStart Outcome `json:",omitempty"`
	Startup   Outcome `json:",omitempty"` // Fails marks each refusal, Hangs refuses silently
	Unready   bool    `json:",omitempty"`

	// It does not exit before these runs, each "NAME NUMBER", have marked PreStopBegins.
	AfterPreStop []string `json:",omitempty"`

	// A deaf run ignores SIGTERM. It marks Survives and Overstays that long after the signal.
	Deaf                bool          `json:",omitempty"`
	Survives, Overstays time.Duration `json:",omitempty"`
}

// An Outcome is how the actor answers a hook or a startup probe.
type Outcome string

const (
	Passes Outcome = ""
	Fails  Outcome = "fails"
	Hangs  Outcome = "hangs"
)

// A Probe names a kind of probe, in paths, gRPC services and marks.
type Probe string

const (
	Startup   Probe = "startup"
	Readiness Probe = "readiness"
	Liveness  Probe = "liveness"
)

// GRPCPort serves the health service.
func (r Role) GRPCPort() int { return r.Port + 1 }

// TCPPort is open while a probe that only connects is to pass.
func (r Role) TCPPort(probe Probe) int {
	return r.Port + map[Probe]int{Startup: 2, Readiness: 3, Liveness: 4}[probe]
}

// Words that the actor marks, after its name and the number of its run.
const (
	Start           = "start"
	PostStartBegins = "postStart begins"
	PostStartEnds   = "postStart ends"
	StartupFails    = "startup fails"
	StartupPasses   = "startup passes"
	LivenessFails   = "liveness fails"
	LivenessPasses  = "liveness passes"
	PreStopBegins   = "preStop begins"
	PreStopEnds     = "preStop ends"
	Term            = "term"
	Survives        = "survives"
	Overstays       = "overstays"
	Exit            = "exit"
	OutOfTurn       = " probe out of turn" // after the Probe
)
