package eviction

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/internal/deadline"
)

const (
	// reclaimPeriod is the time between two tries while one shortage lasts.
	reclaimPeriod = time.Minute
	// reclaimTimeout bounds the wait for each kind of thing that is deleted.
	reclaimTimeout = 10 * time.Second
)

func (s Shortage) onDisk() bool { return s.Folder != "" }

// reclaimIsDue is true when a disk runs short, now and then while it stays so, and before each eviction for it.
func (l *loop) reclaimIsDue(next Decision) bool {
	forDisk := func(e Eviction) bool {
		return e.NodePressure && (e.Resource == v1.ResourceEphemeralStorage || e.Resource == resourceInodes)
	}
	return slices.ContainsFunc(next.Shortages, Shortage.onDisk) &&
		(!slices.ContainsFunc(l.last.Shortages, Shortage.onDisk) || time.Since(l.reclaimed) >= reclaimPeriod || slices.ContainsFunc(next.Evictions, forDisk))
}

// reclaim deletes what no running pod needs from the filesystems that are short, the least useful first, and stops when there is room.
func (l *loop) reclaim(ctx context.Context, shortages []Shortage) {
	l.reclaimed = time.Now()
	var finished, all []*v1.Pod
	for _, w := range l.watched(true) {
		if all = append(all, w.Pod); w.Idle && desired.Finished(w.Pod) {
			finished = append(finished, w.Pod)
		}
	}
	short := func(holds func(Reading) bool) func() bool {
		return func() bool {
			return slices.ContainsFunc(l.policy.shortages(l.measureDisks()), func(s Shortage) bool { return holds(s.Reading) })
		}
	}
	logsShort := short(func(r Reading) bool { return r.Logs })
	l.removeWhile(short(func(r Reading) bool { return r.EmptyDirs }), finished, l.Runtime.RemoveScratch)
	l.reclaimImages(ctx, short(func(r Reading) bool { return r.Layers }))
	l.removeWhile(logsShort, all, l.Runtime.RemoveRotatedLogs)
	l.removeWhile(logsShort, l.RemovedPods(), l.Runtime.ShortenLogs)

	was := shortages[slices.IndexFunc(shortages, Shortage.onDisk)]
	for _, is := range l.measureDisks() {
		if is.Signal == was.Signal && is.Folder == was.Folder && is.Available-was.Available > was.Capacity/1000 {
			l.Record(v1.EventTypeNormal, "Reclaimed", fmt.Sprintf("Deleting what no running pod needs raised %s from %s to %s on the filesystem of %s",
				is.Signal, is.Signal.format(was.Available), is.Signal.format(is.Available), is.Folder))
		}
	}
}

func (l *loop) removeWhile(short func() bool, pods []*v1.Pod, remove func(*v1.Pod) error) {
	for _, pod := range pods {
		if !short() {
			return
		}
		if _, err := deadline.Call("reclaim "+string(pod.UID), reclaimTimeout, func() (struct{}, error) { return struct{}{}, remove(pod) }); !l.note(err) {
			return
		}
	}
}

func (l *loop) reclaimImages(ctx context.Context, short func() bool) {
	if !short() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reclaimTimeout)
	defer cancel()
	images, err := l.Runtime.ReclaimImages(ctx, short)
	l.note(err)
	var names []string
	for _, image := range images {
		names = append(names, image.Name)
	}
	if len(names) > 0 {
		l.Record(v1.EventTypeNormal, "Reclaimed", "Deleted unused images, as the disk is running low: "+strings.Join(names, ", "))
	}
}
