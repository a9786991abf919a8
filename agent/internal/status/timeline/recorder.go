package timeline

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/redact"
	"podherd/agent/internal/state/store"
	"podherd/agent/internal/status/cache"
	"podherd/agent/internal/status/events"
	"podherd/internal/sorting"
	"podherd/lifecycle"
	"podherd/runtime"
)

const (
	outputLines = 10
	outputBytes = 256 << 10
	lineBytes   = 300
)

// Logs is the containers' output.
type Logs interface {
	ReadLog(context.Context, runtime.Run, *v1.PodLogOptions, io.Writer) error
	RemoveLogs(*v1.Pod) error
}

// Recorder keeps what happened to each pod, also for a while after it was removed. It is safe for concurrent use.
type Recorder struct {
	Store   Store
	Removed *store.Removed
	Events  *cache.Store[*events.Entry]
	Logs    Logs
	// OOMKills counts the processes that a run has lost for lack of memory.
	OOMKills func(runtime.Run) int
	// Secret finds the values to hide.
	Secret redact.Secrets
	// Locate returns a pod's [History.Lines] and [History.Template].
	Locate func(*v1.Pod) (lines map[string]int, template string)
	Logger *slog.Logger
}

// Add hides secrets before they are written, since a Secret may go before the timeline does.
func (r *Recorder) Add(pod *v1.Pod, moments []lifecycle.Moment) {
	for i, m := range moments {
		if quotesContainer(m) {
			moments[i].Detail = redact.New(pod, r.Secret).HideOrWithhold(m.Detail)
		}
	}
	if err := r.Store.Add(pod.UID, moments); err != nil {
		// The pod's state is on the same disk, and the worker warns of that.
		r.Logger.Debug("cannot add to a pod's timeline", "pod", desired.NameOf(pod), "reason", err)
	}
}

// quotesContainer reports whether a moment's detail may be a container's own words.
func quotesContainer(m lifecycle.Moment) bool {
	return m.Detail != "" && m.Container != "" && slices.Contains([]lifecycle.MomentKind{
		lifecycle.MomentHookEnded, lifecycle.MomentProbeFailed, lifecycle.MomentStop, lifecycle.MomentExited,
	}, m.Kind)
}

// KeepRemoved keeps the last status, timeline and logs of a pod that is gone, and deletes those of the pods that it pushes out.
func (r *Recorder) KeepRemoved(pod *v1.Pod) {
	r.Removed.Add(pod, func(old *v1.Pod) {
		r.Store.Remove(old.UID)
		if err := r.Logs.RemoveLogs(old); err != nil {
			r.Logger.Warn("cannot delete a pod's logs", "pod", desired.NameOf(old), "reason", err)
		}
	})
}

// Sweep deletes what a crash left between the removal of a pod and that of its timeline.
func (r *Recorder) Sweep(exists func(types.UID) bool) {
	r.Store.Sweep(func(uid types.UID) bool { return exists(uid) || r.Removed.Has(uid) })
}

// History gathers what is known of a pod, which may have gone.
func (r *Recorder) History(ctx context.Context, pod *v1.Pod) (h History, err error) {
	h.Pod, h.OOMKills = pod.DeepCopy(), map[string]int{}
	if h.Moments, err = r.Store.Read(pod.UID); err != nil {
		return h, err
	}
	secrets := redact.New(pod, r.Secret)
	entries, _ := r.Events.List()
	for _, entry := range entries {
		if entry.About.UID != pod.UID {
			continue
		}
		event := entry.Event()
		if slices.Contains([]string{"Unhealthy", "ProbeWarning", "FailedPostStartHook", "FailedPreStopHook"}, event.Reason) {
			event.Message = secrets.HideOrWithhold(event.Message)
		}
		h.Events = append(h.Events, *event)
	}
	sorting.Sort(h.Events, func(a, b v1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	for _, status := range slices.Concat(h.Pod.Status.InitContainerStatuses, h.Pod.Status.ContainerStatuses) {
		for _, end := range []*v1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
			if end != nil {
				end.Message = secrets.HideOrWithhold(end.Message)
			}
		}
		if kills := r.OOMKills(runtime.Run{Pod: pod, Container: status.Name, Number: int(status.RestartCount)}); kills > 0 && status.State.Running != nil {
			h.OOMKills[status.Name] = kills
		}
		for number := max(0, int(status.RestartCount)-1); number <= int(status.RestartCount); number++ {
			h.Output = append(h.Output, r.lastOutput(ctx, runtime.Run{Pod: pod, Container: status.Name, Number: number}, secrets))
		}
	}
	h.Lines, h.Template = r.Locate(pod)
	return h, nil
}

func (r *Recorder) lastOutput(ctx context.Context, run runtime.Run, secrets redact.Redactor) Output {
	var read strings.Builder
	// A run that never began has no log.
	_ = r.Logs.ReadLog(ctx, run, &v1.PodLogOptions{TailLines: new(int64(outputLines)), LimitBytes: new(int64(outputBytes))}, &read)
	text := read.String()
	if len(text) >= outputBytes { // the cut may run through a secret
		text = text[:strings.LastIndexByte(text, '\n')+1] + "[the rest is too long to show]"
	}
	out := Output{Container: run.Container, Run: run.Number, Withheld: secrets.Incomplete && text != ""}
	if !out.Withheld {
		for line := range strings.Lines(secrets.Hide(text)) {
			out.Lines = append(out.Lines, truncateMiddle(strings.TrimRight(line, "\r\n"), lineBytes))
		}
	}
	return out
}
