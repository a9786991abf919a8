package api

import (
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/status/events"
)

// inEventsGroup serves the same events under events.k8s.io, which is the only place where k9s looks.
func inEventsGroup(core *resource[*events.Entry, *v1.Event]) *resource[*events.Entry, *eventsv1.Event] {
	renamed := strings.NewReplacer("involvedObject", "regarding", "reportingComponent", "reportingController")
	fields := map[string]func(*eventsv1.Event) string{}
	for name, get := range core.fields {
		if name != "source" {
			fields[renamed.Replace(name)] = func(e *eventsv1.Event) string { return get(toCoreEvent(e)) }
		}
	}
	return &resource[*events.Entry, *eventsv1.Event]{
		kind: eventsv1.SchemeGroupVersion.WithKind("Event"), plural: core.plural, shortNames: core.shortNames,
		store: core.store, order: core.order, fields: fields, columns: core.columns,
		convert: func(entry *events.Entry) *eventsv1.Event { return fromCoreEvent(core.convert(entry)) },
		cells:   func(e *eventsv1.Event, now time.Time) []any { return core.cells(toCoreEvent(e), now) },
	}
}

func fromCoreEvent(e *v1.Event) *eventsv1.Event {
	return &eventsv1.Event{
		TypeMeta: metav1.TypeMeta{Kind: "Event", APIVersion: eventsv1.SchemeGroupVersion.String()}, ObjectMeta: e.ObjectMeta,
		EventTime: e.EventTime, ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		Action: e.Action, Reason: e.Reason, Regarding: e.InvolvedObject, Note: e.Message, Type: e.Type,
		DeprecatedSource: e.Source, DeprecatedFirstTimestamp: e.FirstTimestamp, DeprecatedLastTimestamp: e.LastTimestamp, DeprecatedCount: e.Count,
	}
}

// toCoreEvent has what selectors and tables read.
func toCoreEvent(e *eventsv1.Event) *v1.Event {
	return &v1.Event{
		ObjectMeta: e.ObjectMeta, ReportingController: e.ReportingController,
		Reason: e.Reason, InvolvedObject: e.Regarding, Message: e.Note, Type: e.Type,
		Source: e.DeprecatedSource, FirstTimestamp: e.DeprecatedFirstTimestamp, LastTimestamp: e.DeprecatedLastTimestamp, Count: e.DeprecatedCount,
	}
}
