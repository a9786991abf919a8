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

// reclaim deletes what no running pod needs from the filesystems that are short, the least
// useful first, and stops when there is room. It reports whether it tried.
func (l *loop) reclaim(ctx context.Context, shortages []Shortage, pods []watched) bool {
	onDisk := func(s Shortage) bool { return s.Folder != "" }
	lasting := slices.ContainsFunc(l.last.Shortages, onDisk)
	if !slices.ContainsFunc(shortages, onDisk) || lasting && time.Since(l.reclaimed) < reclaimPeriod {
		return false
	}
	l.reclaimed = time.Now()
	var finished, all []*v1.Pod
	for _, w := range pods {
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
	l.removeWhile(logsShort, l.RemovedPods(), l.Runtime.RemoveLogs)
	if !short(func(Reading) bool { return true })() {
		first := shortages[slices.IndexFunc(shortages, onDisk)]
		l.Record(v1.EventTypeNormal, "Reclaimed", fmt.Sprintf("The filesystem of %s ran low, and has room again after the deletion of unused data", first.Folder))
	}
	return true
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
