package apitypes

import "time"

// Watchers are the clients that have a watch open on a kind.
type Watchers struct {
	// Programs are named as in their User-Agent, without the version.
	Programs []string `json:"programs,omitempty"`
	// Since is when the agent began to serve. Clients take a while to come back after that.
	Since time.Time `json:"since"`
}
