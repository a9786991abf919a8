package cluster

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/internal/apiserver"
)

const (
	// eventSource is what tools select a Node's events by.
	eventSource = "kubelet"
	// eventDelay keeps events out of the way of a pod's start.
	eventDelay = 250 * time.Millisecond
	// maxUnsent bounds the events that wait. The oldest go first.
	maxUnsent = 1000
	// A topic may send topicBurst times, and then once in topicPeriod. No more than topicBurst of its events wait.
	topicBurst  = 10
	topicPeriod = 5 * time.Minute
	// mirrorWait is how long a file pod's event waits for a mirror.
	mirrorWait = time.Hour
)

// localReasons repeat what a pod's status says. The kubelet has no such events, so they would only add requests.
var localReasons = []string{"Ready", "NotReady", "Stopping", "Exited"}

// Events sends the events of pods and of the Node. It is safe for concurrent use.
type Events struct {
	pods  *Pods
	woken chan struct{}
	// These belong to Run. unsentSince is what is on disk, or zero.
	disk        Disk
	unsentSince time.Time

	mu     sync.Mutex
	unsent []*unsentEvent // oldest first
	// rested is when each topic has its whole burst again.
	rested map[eventTopic]time.Time
}

// eventTopic groups the events that differ only in their message.
type eventTopic struct {
	about  v1.ObjectReference
	reason string
}

type unsentEvent struct {
	*v1.Event
	since time.Time
	// These are set once it is known to be about a file pod, and about which mirror.
	ofFiles bool
	mirror  types.UID
}

func (u *unsentEvent) topic() eventTopic { return eventTopic{u.InvolvedObject, u.Reason} }

// NewEvents takes calls at once, and sends when it runs.
func NewEvents(pods *Pods) *Events {
	return &Events{pods: pods, woken: make(chan struct{}, 1), rested: map[eventTopic]time.Time{}}
}

// Add takes an event with its count so far. A repeat has the name of the first.
func (e *Events) Add(event *v1.Event) {
	about := event.InvolvedObject
	if about.Kind != "Pod" && about.Kind != "Node" || about.UID == "" || about.Kind == "Pod" && slices.Contains(localReasons, event.Reason) {
		return
	}
	next := &unsentEvent{Event: event, since: time.Now()}
	if _, drop := e.resolve(next); drop {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if i := slices.IndexFunc(e.unsent, func(u *unsentEvent) bool { return u.Name == event.Name && u.InvolvedObject == about }); i >= 0 {
		if event.Count > e.unsent[i].Count {
			e.unsent[i].Event = event
		}
		return
	}
	e.unsent = append(e.unsent, next)
	if same := slices.DeleteFunc(slices.Clone(e.unsent), func(u *unsentEvent) bool { return u.topic() != next.topic() }); len(same) > topicBurst {
		e.remove(same[0])
	} else if len(e.unsent) > maxUnsent {
		e.remove(e.unsent[0])
	}
	select {
	case e.woken <- struct{}{}:
	default:
	}
}

func (e *Events) remove(event *unsentEvent) {
	e.unsent = slices.DeleteFunc(e.unsent, func(u *unsentEvent) bool { return u == event })
}

// resolve looks for the mirror that a file pod's event goes to.
func (e *Events) resolve(u *unsentEvent) (ready, drop bool) {
	about := u.InvolvedObject
	pair := e.pods.pair(e.pods.mirrorKey(about.Namespace, about.Name, about.UID))
	if u.ofFiles = u.ofFiles || pair.local.Pod != nil; pair.remote != nil {
		u.mirror = pair.remote.UID
	}
	if !u.ofFiles || u.mirror != "" {
		return true, false
	}
	return false, !pair.onNode() || !desired.Admitted(pair.local.Pod) || time.Since(u.since) > mirrorWait
}

// next returns the oldest event that may be sent, and a copy for that purpose, or else how long to wait.
func (e *Events) next(delay time.Duration) (_ *unsentEvent, _ unsentEvent, wait time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	wait = topicPeriod
	// Those of an outage are not held, since their note on disk goes once nothing can be sent.
	holding := delay > 0 && e.unsentSince.IsZero() && len(e.unsent) < maxUnsent/2 && e.pods.backlogged()
	for _, u := range slices.Clone(e.unsent) {
		if holding && isRoutineEvent(u.Event) && time.Since(u.since) < routineWait {
			wait = min(wait, lookAgain, routineWait-time.Since(u.since))
			continue
		}
		left := max(delay-time.Since(u.since), time.Until(e.rested[u.topic()].Add(-(topicBurst-1)*topicPeriod)))
		if left <= 0 {
			ready, drop := e.resolve(u)
			if ready {
				return u, *u, 0
			} else if left = lookAgain; drop {
				e.remove(u)
			}
		}
		wait = min(wait, left)
	}
	for topic, at := range e.rested {
		if time.Until(at) <= 0 || len(e.rested) > maxUnsent && time.Until(at) <= topicPeriod {
			delete(e.rested, topic)
		}
	}
	return nil, unsentEvent{}, wait
}

// sent leaves an event waiting if it has been repeated meanwhile.
func (e *Events) sent(u *unsentEvent, count int32) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.rested[u.topic()] = time.Now().Add(max(0, time.Until(e.rested[u.topic()])) + topicPeriod)
	if u.since = time.Now(); u.Count == count {
		e.remove(u)
	}
}

// Run sends one event at a time until ctx ends, and then those that are left.
func (e *Events) Run(ctx context.Context) {
	requests, cancel := afterEnd(ctx)
	defer cancel()
	for backoff, sent := apiserver.Backoff(), false; ; {
		delay, woken := eventDelay, e.woken
		if ctx.Err() != nil {
			delay = 0
		}
		u, event, wait := e.next(delay)
		if u == nil && sent {
			e.clearBacklog()
		} else if u != nil {
			if sent = !e.pods.isPaused() && e.trySend(requests, event); sent {
				e.sent(u, event.Count)
				backoff = apiserver.Backoff()
				continue
			}
			e.noteBacklog()
			wait, woken = backoff(), nil
		}
		if delay == 0 {
			return
		}
		select {
		case <-ctx.Done():
		case <-woken:
		case <-time.After(wait):
		}
	}
}

// trySend is also done with an event that is refused, as in a namespace that is being deleted.
func (e *Events) trySend(ctx context.Context, u unsentEvent) (done bool) {
	err := e.send(ctx, u)
	return err == nil || refused(err)
}

func (e *Events) send(ctx context.Context, u unsentEvent) error {
	node := e.pods.cfg.NodeName
	event := &v1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: u.Namespace, Name: u.Name}, InvolvedObject: u.InvolvedObject,
		Type: u.Type, Reason: u.Reason, Message: u.Message, Count: u.Count, FirstTimestamp: u.FirstTimestamp, LastTimestamp: u.LastTimestamp,
		Source: v1.EventSource{Component: eventSource, Host: node}, ReportingController: eventSource, ReportingInstance: node,
	}
	if about := &event.InvolvedObject; u.ofFiles {
		about.Name, about.UID = mirrorName(about.Name, node), u.mirror
	}
	events := e.pods.cfg.Client.Events(event.Namespace)
	if event.Count > 1 {
		patch, err := json.Marshal(struct {
			Count int32       `json:"count"`
			Last  metav1.Time `json:"lastTimestamp"`
		}{event.Count, event.LastTimestamp})
		if err != nil {
			return err
		}
		if _, err := events.Patch(ctx, event.Name, patch); !apierrors.IsNotFound(err) { // else it has expired, or was never sent
			return err
		}
	}
	_, err := events.Create(ctx, event)
	return err
}
