package services

import (
	"testing"
	"time"

	"podherd/agent/internal/state"
)

// testdata/replaced-v1.json is from a Node that stands in for both add-ons.
// Every later release must open it, so never edit it: add a sample for a new format.
func TestSampleGoesOnStandingIn(t *testing.T) {
	got, err := state.ReadJSON[replaced]("testdata/replaced-v1.json")
	if want := (replaced{Format: 1, Services: true, Names: true, Stale: true, Outage: time.Minute}); err != nil || got != want {
		t.Errorf("got %+v and %v", got, err)
	}
}
