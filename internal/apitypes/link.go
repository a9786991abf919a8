package apitypes

import "time"

// StartOfflineAnnotation, "true" or "false", says whether a cluster's pod starts after a reboot with no API server.
const StartOfflineAnnotation = "podherd/start-offline"

// ReasonWaitingForCluster is the reason of a pod that does not.
const ReasonWaitingForCluster = "WaitingForCluster"

// Link says whether the agent is a Node of a cluster and, if that was checked, what is wrong between the two.
type Link struct {
	NodeName string `json:"nodeName"`
	// NodeNameFixed says that a flag of the agent gives the name.
	NodeNameFixed bool   `json:"nodeNameFixed,omitempty"`
	StateDir      string `json:"stateDir"`

	// Server is empty on a machine that is no Node, as is all that follows.
	Server     string `json:"server,omitempty"`
	Kubeconfig string `json:"kubeconfig,omitempty"` // empty after "podherd join"
	CNIConfDir string `json:"cniConfDir,omitempty"`
	// Expires is when the node's certificate does, if it has one.
	Expires time.Time `json:"expires,omitzero"`
	// CutOffSince is when the agent began to fail to list its pods, if it does.
	CutOffSince time.Time `json:"cutOffSince,omitzero"`
	// NoEffect names the settings of the cluster's KubeletConfiguration that podherd does not honour.
	NoEffect []string      `json:"noEffect,omitempty"`
	Problems []LinkProblem `json:"problems,omitempty"`
}

// LinkProblem is one thing that is wrong with a [Link].
type LinkProblem struct {
	Reason string `json:"reason"` // a fixed word, for programs
	// Broken says that the node is cut off now. Otherwise this is a warning.
	Broken bool   `json:"broken,omitempty"`
	Cause  string `json:"cause"`
	Fix    string `json:"fix"`
}

func (p *LinkProblem) Error() string { return p.Cause + "\nFix: " + p.Fix }
