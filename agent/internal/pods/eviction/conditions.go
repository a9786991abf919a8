package eviction

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/internal/sorting"
	"podherd/runtime"
)

// claimPeriod is the time between two walks of the claims while a disk is short, unless a walk is quick.
const claimPeriod = 5 * time.Minute

// conditionWords are the kubelet's reasons, and what to do.
var conditionWords = []struct {
	kind                     v1.NodeConditionType
	short, enough, what, fix string
}{
	{v1.NodeMemoryPressure, "KubeletHasInsufficientMemory", "KubeletHasSufficientMemory", "memory", "Give pods memory limits, or stop what else uses memory."},
	{v1.NodeDiskPressure, "KubeletHasDiskPressure", "KubeletHasNoDiskPressure", "disk space", "Delete files there, or make it larger."},
	{v1.NodePIDPressure, "KubeletHasInsufficientPID", "KubeletHasSufficientPID", "PIDs", "Stop what starts so many processes."},
}

// report sets the node's conditions from the last decision.
func (l *loop) report(ctx context.Context) {
	for _, words := range conditionWords {
		next := v1.NodeCondition{Type: words.kind, Status: v1.ConditionFalse, Reason: words.enough, Message: "the node has enough " + words.what}
		if _, short := l.last.Pressure[words.kind]; short {
			next.Status, next.Reason, next.Message = v1.ConditionTrue, words.short, "the node was short of "+words.what+" a moment ago, and has enough again"
		}
		if text := l.describeShortages(ctx, words.kind); text != "" {
			next.Message = text + words.fix
		}
		before := l.conditions[words.kind]
		if next.Status == v1.ConditionTrue && before.Status != v1.ConditionTrue {
			l.Record(v1.EventTypeWarning, "EvictionThresholdMet", next.Message)
		} else if next.Status == v1.ConditionFalse && before.Status == v1.ConditionTrue {
			l.Record(v1.EventTypeNormal, strings.Replace(words.enough, "Kubelet", "Node", 1), "The node has enough "+words.what+" again")
		}
		if next != before {
			l.conditions[words.kind] = next
			l.SetCondition(next)
		}
	}
	pressure := slices.Sorted(maps.Keys(l.last.Pressure))
	l.mu.Lock()
	changed := !slices.Equal(l.pressure, pressure)
	l.pressure = pressure
	l.mu.Unlock()
	if changed {
		l.RuleChanged()
	}
}

// describeShortages tells once of each thing that is short.
func (l *loop) describeShortages(ctx context.Context, kind v1.NodeConditionType) (text string) {
	var told []Shortage
	for _, s := range l.last.Shortages {
		same := func(other Shortage) bool {
			return other.Device == s.Device && other.Signal.resource() == s.Signal.resource()
		}
		if s.Signal.condition() != kind || slices.ContainsFunc(told, same) {
			continue
		}
		var claims []claimSize
		if told = append(told, s); s.Folder != "" {
			claims = l.claimSizes(ctx, s)
		}
		text += describe(s, l.snapshot, claims)
	}
	return text
}

// describe says how much is left, and which pods and claims have the most.
func describe(s Shortage, now Snapshot, claims []claimSize) string {
	format := s.Signal.format
	text := fmt.Sprintf("%s is %s of %s", s.Signal, format(s.Available), format(s.Capacity))
	if s.Folder != "" {
		text += " on the filesystem of " + s.Folder
	}
	text += fmt.Sprintf(", below the threshold of %s. ", format(s.wanted()))

	var users []part
	var byPods int64
	for _, pod := range now.Pods {
		users, byPods = append(users, part{"pod", desired.NameOf(pod).String(), pod.use(s.Reading)}), byPods+pod.use(s.Reading)
	}
	for _, pod := range now.Stopped {
		users = append(users, part{"stopped pod", desired.NameOf(pod).String(), pod.use(s.Reading)})
	}
	for _, claim := range claims {
		if claim.device == s.Device && s.Signal.resource() == resourceInodes {
			users = append(users, part{"claim", claim.name, claim.Inodes})
		} else if claim.device == s.Device {
			users = append(users, part{"claim", claim.name, claim.Bytes})
		}
	}
	if byPods < s.missing() {
		text += fmt.Sprintf("Running pods use only %s of it. ", format(byPods))
	}
	users = slices.DeleteFunc(users, func(u part) bool { return u.amount < s.Capacity/100 })
	sorting.Sort(users, func(a, b part) int { return cmp.Or(cmp.Compare(b.amount, a.amount), cmp.Compare(a.name, b.name)) })
	for _, u := range users[:min(5, len(users))] {
		text += fmt.Sprintf("The %s %s uses %s", u.kind, u.name, format(u.amount))
		if u.kind == "claim" {
			text += ", which podherd never deletes"
		}
		text += ". "
	}
	return text
}

type claimSize struct {
	name   string
	device uint64
	runtime.DiskUsage
}

// claimSizes measures claims beside the loop, since one may hold millions of files.
type claimSizes struct {
	measuring sync.WaitGroup
	busy      atomic.Bool
	latest    atomic.Pointer[[]claimSize]
	slow      atomic.Bool   // the last walk was
	began     time.Duration // of the last walk, on the snapshots' clock
}

// claimSizes returns what is known, and starts a walk. A slow one is repeated only for a new shortage, or after claimPeriod.
func (l *loop) claimSizes(ctx context.Context, s Shortage) []claimSize {
	c, now, shortages := &l.claims, l.snapshot.Now, l.last.Shortages
	latest := c.latest.Load()
	if (!c.slow.Load() || c.began < s.Since || now-c.began >= claimPeriod) && !c.busy.Swap(true) {
		c.began = now
		c.measuring.Go(func() {
			defer c.busy.Store(false)
			began := time.Now()
			c.latest.Store(new(measureClaims(ctx, l.Config, shortages)))
			c.slow.Store(time.Since(began) > 10*slowWalk)
		})
	}
	if latest == nil {
		return nil
	}
	return *latest
}

// measureClaims walks the claims that are on a filesystem which is short.
func measureClaims(ctx context.Context, cfg Config, shortages []Shortage) (sizes []claimSize) {
	for _, claim := range cfg.Claims() {
		if !filepath.IsAbs(claim.Location) {
			continue
		}
		// A claim whose folder does not answer says so in its own status.
		if disk, err := cfg.Machine.Disk(claim.Location); err == nil && slices.ContainsFunc(shortages, func(s Shortage) bool { return s.Device == disk.Device }) {
			usage, _ := cfg.Runtime.FolderUsage(ctx, claim.Location)
			sizes = append(sizes, claimSize{claim.Namespace + "/" + claim.Name, disk.Device, usage})
		}
	}
	return sizes
}
