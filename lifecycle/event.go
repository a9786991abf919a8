package lifecycle

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
)

// Event tells the user of a decision, or of something that happened.
type Event struct {
	At        time.Time // when it happened, which may be before it was learnt
	Container string    // empty if it concerns the whole pod
	Type      string    // v1.EventTypeNormal or v1.EventTypeWarning
	Reason    string
	Message   string
}

func (p *Pod) normal(at time.Time, container, reason, message string) {
	p.events = append(p.events, Event{at, container, v1.EventTypeNormal, reason, message})
}

func (p *Pod) warn(at time.Time, container, reason, message string) {
	p.events = append(p.events, Event{at, container, v1.EventTypeWarning, reason, message})
}

// messageName is how Kubernetes names a pod in messages.
func (p *Pod) messageName() string {
	return fmt.Sprintf("%s_%s(%s)", p.cfg.Pod.Name, p.cfg.Pod.Namespace, p.cfg.Pod.UID)
}
