package eviction

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/runtime"
)

const (
	// A check waits walkTurn for a pod's walk before it starts the next beside it, and walkWait for all at the end.
	walkTurn, walkWait = 50 * time.Millisecond, time.Second
	// A walk that took longer than slowWalk, or that no limit asks for, is not
	// repeated until the disks have changed by a threshold below, or it is walkMaxAge old.
	slowWalk                    = 5 * time.Millisecond
	walkMaxAge                  = time.Minute
	changedBytes, changedInodes = 1 << 20, 1000
	// sampleRest is how many times as long as it took a long walk is left alone, if only a sample asks for it.
	sampleRest = 10
)

// walk is one measurement of a pod's files. It runs to its end, however many checks that takes.
type walk struct {
	pod      *v1.Pod
	all      bool
	evicted  bool      // the pod was being evicted
	readings []Reading // the node's at the start
	began    time.Time
	// earlier is the result of the walk before, if that can stand in until this one ends.
	earlier *runtime.StorageUsage
	cancel  context.CancelFunc
	done    chan struct{}
	// These are set once it is done.
	took time.Duration
	err  error

	mu    sync.Mutex
	usage runtime.StorageUsage // so far; its maps are replaced, never changed
	late  bool                 // a check has gone on without it
}

// walkPods returns a walk of each pod that needs one, which may not have ended.
func (l *loop) walkPods(ctx context.Context, pods []watched, disk need, readings []Reading) map[types.UID]*walk {
	for uid := range l.walks {
		if !l.knows(uid) {
			l.dropWalk(uid)
		}
	}
	walks := map[types.UID]*walk{}
	var started []*walk
	for _, w := range pods {
		if !w.limited() && disk == noNeed {
			continue
		}
		uid, all := w.Pod.UID, w.containerLimit || disk != noNeed
		if last := l.walks[uid]; last != nil && last.evicted && w.evicted == nil {
			l.dropWalk(uid) // those files are gone
		}
		if last := l.walks[uid]; last == nil || last.ended() && !last.holdsFor(w, all, disk, readings) {
			next := &walk{pod: w.Pod, all: all, evicted: w.evicted != nil, readings: readings, earlier: last.standIn(all)}
			l.start(ctx, next, disk == forShortage)
			l.walks[uid], started = next, append(started, next)
			next.wait(walkTurn)
		}
		walks[uid] = l.walks[uid]
	}
	end := time.Now().Add(walkWait)
	for _, w := range started {
		w.wait(time.Until(end))
	}
	return walks
}

func (l *loop) dropWalk(uid types.UID) {
	if w := l.walks[uid]; w != nil {
		w.cancel()
		delete(l.walks, uid)
	}
}

// start begins w. If that is late, it asks for a check as soon as the pod is over a limit, and at its end if a disk is short.
func (l *loop) start(ctx context.Context, w *walk, short bool) {
	ctx, w.cancel = context.WithCancel(ctx)
	w.began, w.done = time.Now(), make(chan struct{})
	overLimit := sync.OnceFunc(l.checkSoon)
	l.walking.Go(func() {
		defer w.cancel()
		w.err = l.Runtime.PodStorage(ctx, w.pod, w.all, func(part runtime.StorageUsage) {
			if usage, late := w.add(part); late && (Pod{Pod: w.pod, Storage: usage}).overLimit() {
				overLimit()
			}
		})
		w.took = time.Since(w.began)
		close(w.done)
		if _, late := w.add(runtime.StorageUsage{}); late && short {
			l.checkSoon()
		}
	})
}

func (w *walk) add(part runtime.StorageUsage) (usage runtime.StorageUsage, late bool) {
	with := func(old, more map[string]runtime.DiskUsage) map[string]runtime.DiskUsage {
		if len(more) == 0 {
			return old
		}
		next := make(map[string]runtime.DiskUsage, len(old)+1)
		maps.Copy(next, old)
		maps.Copy(next, more)
		return next
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	u := &w.usage
	u.EmptyDirs, u.Layers, u.Logs = with(u.EmptyDirs, part.EmptyDirs), with(u.Layers, part.Layers), with(u.Logs, part.Logs)
	return w.usage, w.late
}

func (w *walk) wait(timeout time.Duration) {
	if !w.ended() {
		select {
		case <-w.done:
		case <-time.After(timeout):
		}
	}
}

func (w *walk) ended() bool {
	select {
	case <-w.done:
		return true
	default:
		return false
	}
}

// result returns the best figure that there is now. all says whether it should be of all the pod's files.
func (w *walk) result(all bool) (usage runtime.StorageUsage, partial bool, err error) {
	w.mu.Lock()
	ended, soFar := w.ended(), Pod{Pod: w.pod, Storage: w.usage}
	w.late = !ended
	w.mu.Unlock()
	switch {
	case ended:
		return soFar.Storage, all && !w.all, w.err
	case w.earlier == nil || soFar.overLimit() || soFar.use(allStorage) > (Pod{Storage: *w.earlier}).use(allStorage):
		return soFar.Storage, true, nil
	default:
		return *w.earlier, all && !w.all, nil
	}
}

// rested returns the time since the walk ended.
func (w *walk) rested() time.Duration { return time.Since(w.began) - w.took }

// standIn returns the result of a walk that has ended, if it will do while the next runs.
func (w *walk) standIn(all bool) *runtime.StorageUsage {
	if w == nil || all && !w.all || w.rested() > walkMaxAge+w.took {
		return nil
	}
	usage, _, _ := w.result(all)
	return &usage
}

// holdsFor reports whether a walk that has ended need not be repeated yet.
func (w *walk) holdsFor(pod watched, all bool, disk need, readings []Reading) bool {
	rest := w.took // so that no pod takes more than half of a core
	if !pod.limited() && disk == forSample {
		rest *= sampleRest
	}
	switch {
	case w.all != all:
		return false
	case w.took > walkWait && w.rested() < rest:
		return true
	case w.pod != pod.Pod || w.rested() >= walkMaxAge || pod.limited() && w.took <= slowWalk:
		return false
	}
	usage, _, _ := w.result(all)
	return slices.EqualFunc(w.readings, readings, func(a, b Reading) bool {
		change := max(a.Available-b.Available, b.Available-a.Available)
		switch a.Signal.resource() {
		case v1.ResourceEphemeralStorage:
			return change < changedBytes && !Pod{Pod: w.pod, Storage: usage}.couldPassLimit(change)
		case resourceInodes:
			return change < changedInodes
		default:
			return true
		}
	})
}
