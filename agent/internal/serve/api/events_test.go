package api

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/status/events"
)

func TestEventsAreServedWithoutControlCharacters(t *testing.T) {
	f := newFixture(t)
	f.Events.Record(events.Event{
		Object: v1.ObjectReference{Kind: "Pod", Namespace: "default", Name: "web"},
		Reason: "Unhealthy", Message: "probe failed: \x1b[2J\a\u009b\u202e\"é\"\r\nNormal Started\n",
	})
	const want = `probe failed: \x1b[2J\a\u009b\u202e"é"\r\nNormal Started`
	if got := get[v1.EventList](serve(t, f), "/api/v1/events", "").Items[0].Message; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
