package api

import (
	"cmp"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/status/cache"
	"podherd/agent/internal/status/events"
	"podherd/internal/escape"
)

// Events serves the node's events.
type Events struct{ Store *cache.Store[*events.Entry] }

func (g Events) register(r *router) {
	core := &resource[*events.Entry, *v1.Event]{
		kind:    v1.SchemeGroupVersion.WithKind("Event"),
		plural:  "events",
		store:   g.Store,
		convert: servedEvent,
		order:   func(a, b *events.Entry) int { return cmp.Compare(a.Last, b.Last) },
		fields: map[string]func(*v1.Event) string{
			"involvedObject.kind":            func(e *v1.Event) string { return e.InvolvedObject.Kind },
			"involvedObject.apiVersion":      func(e *v1.Event) string { return e.InvolvedObject.APIVersion },
			"involvedObject.namespace":       func(e *v1.Event) string { return e.InvolvedObject.Namespace },
			"involvedObject.name":            func(e *v1.Event) string { return e.InvolvedObject.Name },
			"involvedObject.uid":             func(e *v1.Event) string { return string(e.InvolvedObject.UID) },
			"involvedObject.fieldPath":       func(e *v1.Event) string { return e.InvolvedObject.FieldPath },
			"involvedObject.resourceVersion": func(e *v1.Event) string { return e.InvolvedObject.ResourceVersion },
			"reason":                         func(e *v1.Event) string { return e.Reason },
			"reportingComponent":             func(e *v1.Event) string { return e.ReportingController },
			"source":                         func(e *v1.Event) string { return e.Source.Component },
			"type":                           func(e *v1.Event) string { return e.Type },
		},
		columns: []metav1.TableColumnDefinition{
			column("Last Seen", always), column("Type", always), column("Reason", always), column("Object", always),
			column("Subobject", wide), column("Source", wide), column("Message", always), column("First Seen", wide),
			{Name: "Count", Type: "integer", Priority: wide}, column("Name", wide),
		},
		cells: eventCells, shortNames: []string{"ev"},
	}
	core.register(r)
	inEventsGroup(core).register(r)
}

func servedEvent(entry *events.Entry) *v1.Event {
	event := entry.Event()
	event.Message = printable(event.Message)
	return event
}

// printable keeps what a container or a registry said from acting on a terminal
// or forging a line, which kubectl would let it do. An invalid byte becomes U+FFFD.
func printable(text string) string { return escape.Line(strings.TrimSpace(string([]rune(text)))) }

func eventCells(e *v1.Event, now time.Time) []any {
	about := e.InvolvedObject
	return []any{
		age(e.LastTimestamp.Time, now), e.Type, e.Reason, strings.ToLower(about.Kind) + "/" + about.Name,
		about.FieldPath, strings.TrimSuffix(e.Source.Component+", "+e.Source.Host, ", "),
		e.Message, age(e.FirstTimestamp.Time, now), e.Count, e.Name,
	}
}
