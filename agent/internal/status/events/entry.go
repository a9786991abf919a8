package events

import (
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	maxMessage = 1024
	component  = "podherd"
)

// object is what events are about. Its entries share one copy.
type object struct {
	Kind       string    `json:"kind"`
	APIVersion string    `json:"apiVersion,omitempty"`
	Namespace  string    `json:"namespace,omitempty"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid,omitempty"`
}

// saved is what the journal holds of an entry.
type saved struct {
	Name      string  `json:"name"`
	About     *object `json:"about"`
	FieldPath string  `json:"fieldPath,omitempty"`
	Warning   bool    `json:"warning,omitempty"`
	Reason    string  `json:"reason"`
	Message   string  `json:"message"`
	Count     int32   `json:"count"`
	First     int64   `json:"first"` // Unix microseconds
	Last      int64   `json:"last"`
}

// Entry is an event with its repeats, in a quarter of the memory of a
// v1.Event. It never changes once stored.
type Entry struct {
	saved
	node    *string
	version string
}

// GetNamespace returns the object's namespace, or "default" if it has none.
func (e *Entry) GetNamespace() string {
	if e.About.Namespace == "" {
		return metav1.NamespaceDefault
	}
	return e.About.Namespace
}

// GetName returns the event's own name.
func (e *Entry) GetName() string { return e.Name }

// GetUID returns nothing: an event's name is never used again.
func (e *Entry) GetUID() types.UID { return "" }

// SetResourceVersion is for the cache.
func (e *Entry) SetResourceVersion(version string) { e.version = version }

// DeepCopy returns a copy that shares only what never changes.
func (e *Entry) DeepCopy() *Entry {
	clone := *e
	return &clone
}

// Event returns the entry as the API serves it. The classic timestamps are sent
// in whole seconds; eventTime and series keep the microseconds.
func (e *Entry) Event() *v1.Event {
	first, last := time.UnixMicro(e.First), time.UnixMicro(e.Last)
	event := &v1.Event{
		TypeMeta: metav1.TypeMeta{Kind: "Event", APIVersion: "v1"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: e.GetNamespace(), Name: e.Name,
			ResourceVersion: e.version, CreationTimestamp: metav1.NewTime(first),
		},
		InvolvedObject: v1.ObjectReference{
			Kind: e.About.Kind, APIVersion: e.About.APIVersion,
			Namespace: e.About.Namespace, Name: e.About.Name, UID: e.About.UID, FieldPath: e.FieldPath,
		},
		Type:                v1.EventTypeNormal,
		Reason:              e.Reason,
		Message:             e.Message,
		Count:               e.Count,
		FirstTimestamp:      metav1.NewTime(first),
		LastTimestamp:       metav1.NewTime(last),
		EventTime:           metav1.NewMicroTime(first),
		Source:              v1.EventSource{Component: component, Host: *e.node},
		ReportingController: component,
		ReportingInstance:   *e.node,
	}
	if e.Warning {
		event.Type = v1.EventTypeWarning
	}
	if e.Count > 1 {
		event.Series = &v1.EventSeries{Count: e.Count, LastObservedTime: metav1.NewMicroTime(last)}
	}
	return event
}

// cost is roughly the bytes that the entry takes, in memory or in the journal.
func (e *Entry) cost() int { return 320 + len(e.Message) }

// truncateEnd bounds a message and makes it valid UTF-8, so that it reads back from
// the journal unchanged.
func truncateEnd(message string) string {
	const mark = "..."
	message = strings.ToValidUTF8(message, "\uFFFD")
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage-len(mark)], "") + mark
}
