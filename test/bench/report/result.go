package report

import "fmt"

// The agents, in the order in which they are shown. The others are compared with the first.
const (
	Podherd = "podherd"
	Kubelet = "kubelet"
	Podman  = "podman"
)

// These are shown after the agents, and are in no ratio.
const (
	Floor = "floor" // a client that only calls containerd
	Crun  = "crun"  // podherd with crun in place of runc
)

// A Result is what one run measured of one agent.
type Result struct {
	Agent   string `json:"agent"`
	Version string `json:"version"`
	Machine string `json:"machine"`
	Runtime string `json:"runtime"`          // the OCI runtime and its version
	Pods    int    `json:"pods"`             // started at once, for the figures named Many
	Joined  bool   `json:"joined,omitempty"` // as a Node of a cluster
	// An agent has no samples of work that it cannot do.
	Samples map[Figure][]float64 `json:"samples"`
	Note    string               `json:"note,omitempty"` // how its work differed from the others'
}

// Split parts the agents that are compared with each other from the results that are only shown beside them.
func Split(results []Result) (compared, beside []Result) {
	for _, r := range results {
		if r.Agent == Floor || r.Agent == Crun {
			beside = append(beside, r)
		} else {
			compared = append(compared, r)
		}
	}
	return compared, beside
}

func (r Result) title() string {
	switch r.Agent {
	case Floor:
		return "bare client"
	case Crun:
		return "podherd with crun"
	}
	return r.Agent
}

func (r Result) titleWithVersion() string {
	switch r.Agent {
	case Floor:
		return "a bare client of containerd " + r.Version
	case Crun:
		return "podherd " + r.Version + " with " + r.Runtime
	}
	return r.Agent + " " + r.Version
}

// A Figure is something measured. Less is better.
type Figure string

const (
	Start      Figure = "start_ms"
	Chain      Figure = "init_chain_ms"
	PlainChain Figure = "plain_chain_ms"
	Restart    Figure = "restart_ms"
	Stop       Figure = "stop_ms"
	ManyStart  Figure = "many_start_s"
	ManyCPU    Figure = "many_node_cpu_percent"
	EmptyRSS   Figure = "empty_agent_rss_mib"
	ManyRSS    Figure = "many_agent_rss_mib"
	ManyPSS    Figure = "many_supervision_pss_mib"

	// Requests to the API server.
	IdleRequests  Figure = "idle_requests_per_minute"
	StartRequests Figure = "start_requests_per_pod"
	StopRequests  Figure = "stop_requests_per_pod"
	ManyRequests  Figure = "many_start_requests_per_pod"

	// Of many pods that start at once, divided by their number.
	StartPerPod    Figure = "start_ms_per_pod"
	AgentCPUPerPod Figure = "agent_cpu_ms_per_pod"
	NodeCPUPerPod  Figure = "node_cpu_ms_per_pod"
)

// A row is a figure as it is shown.
type row struct {
	figure      Figure
	title, unit string
}

func rows(pods int) []row {
	many := fmt.Sprint(pods, " pods")
	return []row{
		{Start, "File written → app running", "ms"},
		{Restart, "Crash → running again", "ms"},
		{Chain, "Start behind 5 init containers and 2 sidecars", "ms"},
		{PlainChain, "Start behind 5 init containers", "ms"},
		{Stop, "File removed → app and 3 sidecars gone", "ms"},
		{ManyStart, many + " at once → all running", "s"},
		{EmptyRSS, "Agent RSS with no pods", "MiB"},
		{ManyRSS, "Agent RSS with " + many, "MiB"},
		{ManyPSS, "PSS of all supervision with " + many, "MiB"},
		{ManyCPU, "Node CPU with " + many + ", probed", "% of a core"},
	}
}

func joinedRows(pods int) []row {
	many := fmt.Sprint(pods, " pods")
	return []row{
		{Start, "Pod created → Running at the API server", "ms"},
		{ManyStart, "Deployment scaled to " + many + " → all ready", "s"},
		{EmptyRSS, "Agent RSS with no pods", "MiB"},
		{ManyRSS, "Agent RSS with " + many, "MiB"},
		{ManyPSS, "PSS of all supervision with " + many, "MiB"},
		{IdleRequests, "API requests, idle with " + many, "a minute"},
		{StartRequests, "API requests to start a pod", "mean"},
		{ManyRequests, "API requests to start a pod of the Deployment", "mean"},
		{StopRequests, "API requests to delete a pod", "mean"},
	}
}

// Comparable says why results must not be shown side by side, if they must not.
func Comparable(results []Result) error {
	for _, r := range results[1:] {
		switch first := results[0]; {
		case r.Pods != first.Pods:
			return fmt.Errorf("%s was measured with %d pods, and %s with %d", first.Agent, first.Pods, r.Agent, r.Pods)
		case r.Machine != first.Machine:
			return fmt.Errorf("%s was measured on %s, and %s on %s", first.Agent, first.Machine, r.Agent, r.Machine)
		case r.Runtime != first.Runtime && r.Agent != Crun:
			return fmt.Errorf("%s was measured with %s, and %s with %s", first.Agent, first.Runtime, r.Agent, r.Runtime)
		}
	}
	return nil
}
