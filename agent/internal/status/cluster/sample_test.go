package cluster

import (
	"log/slog"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/state/offline"
)

// testdata/format1 has the note of events that were not sent.
// Every later release must open it, so never edit it: add a sample for a new format.
func TestSampleKeepsItsBacklog(t *testing.T) {
	e := NewEvents(nil)
	e.Restore(offline.Open(offline.Config{Dir: "testdata/format1", Logger: slog.New(slog.DiscardHandler)}), func(func(*v1.Event) bool) {})
	if !e.unsentSince.Equal(time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)) {
		t.Errorf("events are unsent since %v", e.unsentSince)
	}
}
