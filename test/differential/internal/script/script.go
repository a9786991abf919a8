// Package script is what the generator and the recorder in each container agree
// on: what the container does, and the words that it records.
package script

import "time"

// A Script is given to the recorder as JSON.
type Script struct {
	Name string
	Port int // of HTTP; GRPCPort and TCPPort follow from it
	Runs []Run

	Startup   bool     `json:",omitempty"` // it has a startup probe
	PostStart bool     `json:",omitempty"` // it has a postStart hook that calls the recorder
	TCP       []Probe  `json:",omitempty"` // the probes that only connect
	PreStop   Outcome  `json:",omitempty"`
	After     []string `json:",omitempty"` // it does not exit before these containers have marked Start
}

// A Run is the plan for one run of the container.
type Run struct {
	Code          int32   `json:",omitempty"` // its exit code, whatever makes it exit
	ExitsByItself bool    `json:",omitempty"` // it exits unasked
	PostStart     Outcome `json:",omitempty"`
	Startup       Outcome `json:",omitempty"` // Fails marks each refusal, Hangs refuses silently
	Unready       bool    `json:",omitempty"`

	// It does not exit before these runs, each "NAME NUMBER", have marked PreStopBegins.
	AfterPreStop []string `json:",omitempty"`

	// A run that ignores SIGTERM marks Survives and Overstays that long after the signal.
	IgnoresTerm         bool          `json:",omitempty"`
	Survives, Overstays time.Duration `json:",omitempty"`
}

// An Outcome is how the recorder answers a hook or a startup probe.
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
func (r Script) GRPCPort() int { return r.Port + 1 }

// TCPPort is open while a probe that only connects is to pass.
func (r Script) TCPPort(probe Probe) int {
	return r.Port + map[Probe]int{Startup: 2, Readiness: 3, Liveness: 4}[probe]
}

// Words that the recorder marks, after its name and the number of its run.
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
