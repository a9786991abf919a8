// Package events remembers what happened to each object, and why.
//
// Identical events merge into a count. Memory is bounded for each topic (one
// reason, for one container), for each object and overall, in such a way that
// a noisy topic pushes out its own past first. Events outlive their object,
// and through a journal file they outlive the agent. Trouble with that file
// costs nothing but events.
//
// [Log.Record] never waits for the disk; [Open] and [Log.Close] do. Read [Log]
// first.
package events

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/state"
	"podherd/agent/internal/status/cache"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// Config says where a Log lives.
type Config struct {
	Dir      string // a folder of its own, created if missing
	NodeName string
	Logger   *slog.Logger
	// Forward, if set, gets each event as it is recorded, with its count so far. It must not block.
	Forward func(*v1.Event)
}

// Event is one occurrence.
type Event struct {
	Object  v1.ObjectReference // Kind, Namespace, Name, UID and FieldPath count
	At      time.Time          // when it really happened; zero means now
	Type    string             // v1.EventTypeNormal or v1.EventTypeWarning
	Reason  string
	Message string
}

// Log is the node's events. It is safe for concurrent use.
type Log struct {
	logger  *slog.Logger
	forward func(*v1.Event)
	wake    chan struct{}
	stop    context.CancelFunc
	writer  sync.WaitGroup

	mu      sync.Mutex
	index   *index
	unsaved []*Entry // at most maxUnsaved; when full, the journal is rewritten
}

const maxUnsaved = 4096

// Open loads the events of earlier runs. If the journal cannot be read or
// written it logs a warning and keeps events in memory.
func Open(cfg Config) (*Log, error) {
	if cfg.Dir == "" {
		return nil, errors.New("open event log: no folder given")
	}
	ctx, stop := context.WithCancel(context.Background())
	l := &Log{logger: cfg.Logger, forward: cfg.Forward, wake: make(chan struct{}, 1), stop: stop, index: newIndex(cfg.NodeName)}
	if l.logger == nil {
		l.logger = slog.New(slog.DiscardHandler)
	}
	j := &journal{path: filepath.Join(cfg.Dir, "events.jsonl")}
	switch err := j.replay(l.index.restore); {
	case errors.Is(err, state.ErrNewer):
		l.logger.Warn("events will not be saved", "error", err)
		return l, nil
	case err != nil:
		l.logger.Warn("some saved events are lost", "error", err)
	}
	l.writer.Go(func() { l.keepSaving(ctx, j) })
	return l, nil
}

// FitTo makes the overall bound follow the number of pods on the node. pods must not record an event.
func (l *Log) FitTo(pods func() int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.index.pods = pods
}

// Store returns the events for reading.
func (l *Log) Store() *cache.Store[*Entry] { return l.index.store }

// Record adds an event, and logs it unless it only repeats what was just said.
func (l *Log) Record(e Event) {
	if e.At.IsZero() {
		e.At = time.Now()
	}
	e.Message = truncateEnd(e.Message)

	l.mu.Lock()
	entry, isNew := l.index.add(e)
	var event *v1.Event
	if l.forward != nil {
		event = entry.Event()
	}
	if len(l.unsaved) < maxUnsaved {
		l.unsaved = append(l.unsaved, entry)
	}
	l.mu.Unlock()

	select {
	case l.wake <- struct{}{}:
	default:
	}
	l.logEvent(e, isNew)
	if l.forward != nil {
		l.forward(event)
	}
}

// RecordNow is Record for what has just happened.
func (l *Log) RecordNow(object v1.ObjectReference, eventType, reason, message string) {
	l.Record(Event{Object: object, Type: eventType, Reason: reason, Message: message})
}

// RecordPod is Record for a pod, or one of its containers.
func (l *Log) RecordPod(pod *v1.Pod, e lifecycle.Event) {
	object := v1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	if e.Container != "" {
		object.FieldPath = podspec.FieldPath(&pod.Spec, e.Container)
	}
	l.Record(Event{Object: object, At: e.At, Type: e.Type, Reason: e.Reason, Message: e.Message})
}

// Close saves what is pending. Later events stay in memory.
func (l *Log) Close() {
	l.stop()
	l.writer.Wait()
}

func (l *Log) logEvent(e Event, isNew bool) {
	level := slog.LevelInfo
	if !isNew {
		level = slog.LevelDebug
	} else if e.Type == v1.EventTypeWarning {
		level = slog.LevelWarn
	}
	ctx := context.Background()
	if !l.logger.Enabled(ctx, level) {
		return
	}
	// Built by hand so that the line bears the event's time.
	line := slog.NewRecord(e.At, level, "event", 0)
	name := strings.TrimPrefix(e.Object.Namespace+"/"+e.Object.Name, "/")
	line.AddAttrs(slog.String(strings.ToLower(e.Object.Kind), name))
	if _, container, ok := strings.Cut(e.Object.FieldPath, "{"); ok {
		line.AddAttrs(slog.String("container", strings.TrimSuffix(container, "}")))
	}
	line.AddAttrs(slog.String("reason", e.Reason), slog.String("message", e.Message))
	_ = l.logger.Handler().Handle(ctx, line) // there is nowhere to report a broken log
}

// retryAfter keeps a full disk from costing a rewrite for every event.
const retryAfter = 10 * time.Second

func (l *Log) keepSaving(ctx context.Context, j *journal) {
	defer j.close()
	failing := false
	for {
		wake, retry := l.wake, (<-chan time.Time)(nil)
		if failing {
			wake, retry = nil, time.After(retryAfter)
		}
		select {
		case <-wake:
		case <-retry:
		case <-ctx.Done():
		}
		last := ctx.Err() != nil
		err := l.save(j)
		if err != nil && !failing {
			l.logger.Warn("cannot save events; keeping them in memory", "error", err)
		} else if err == nil && failing {
			l.logger.Info("events are being saved again")
		}
		failing = err != nil
		if last {
			return
		}
	}
}

func (l *Log) save(j *journal) error {
	l.mu.Lock()
	entries := l.unsaved
	l.unsaved = nil
	rewrite := len(entries) == maxUnsaved || j.needsRewrite(l.index.size)
	if rewrite {
		entries = l.index.all()
	}
	l.mu.Unlock()
	if rewrite {
		return j.rewrite(entries)
	}
	return j.append(entries)
}
