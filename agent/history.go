package agent

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/pods/worker"
	"podherd/agent/internal/source/files"
	"podherd/agent/internal/state/store"
	"podherd/agent/internal/status/timeline"
	"podherd/lifecycle"
	"podherd/runtime"
)

// PodHistory is what the agent knows of one incarnation of a pod: the Pod, whether it
// is Gone, its Moments, Events and last Output, and the Lines of its fields.
type PodHistory = timeline.History

// RunOutput is the last Lines that one Run of a Container wrote.
type RunOutput = timeline.Output

const (
	outputLines = 10
	outputBytes = 256 << 10
	// locatePatience is how long a history waits for a manifest folder on a dead file server.
	locatePatience = 2 * time.Second
)

func (a *agent) timelines() timeline.Book {
	return timeline.Book{Dir: filepath.Join(a.cfg.StateDir, "timelines")}
}

// sweepTimelines deletes what a crash left between a pod's going and its timeline's.
func (a *agent) sweepTimelines(saved []store.Saved) {
	a.timelines().Sweep(func(uid types.UID) bool {
		return a.departed.Has(uid) || slices.ContainsFunc(saved, func(pod store.Saved) bool { return pod.UID == uid })
	})
}

// note hides secrets before they are written, since a Secret may go before the timeline does.
func (a *agent) note(pod *v1.Pod, moments []lifecycle.Moment) {
	for i, m := range moments {
		if timeline.Quotes(m) {
			moments[i].Detail = timeline.NewVeil(pod, a.objects().Secret).Quote(m.Detail)
		}
	}
	if err := a.timelines().Add(pod.UID, moments); err != nil {
		// The pod's state is on the same disk, and the worker warns of that.
		a.cfg.Logger.Debug("cannot add to a pod's timeline", "pod", pod.Namespace+"/"+pod.Name, "reason", err)
	}
}

func (a *agent) history(ctx context.Context, pod *v1.Pod) (h timeline.History, err error) {
	h.Pod = pod.DeepCopy()
	if h.Moments, err = a.timelines().Read(pod.UID); err != nil {
		return h, err
	}
	veil := timeline.NewVeil(pod, a.objects().Secret)
	entries, _ := a.events.Store().List()
	for _, entry := range entries {
		if event := entry.Event(); event.InvolvedObject.UID == pod.UID {
			if slices.Contains([]string{"Unhealthy", "ProbeWarning", "FailedPostStartHook", "FailedPreStopHook"}, event.Reason) {
				event.Message = veil.Quote(event.Message)
			}
			h.Events = append(h.Events, *event)
		}
	}
	slices.SortStableFunc(h.Events, func(a, b v1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	for _, status := range slices.Concat(h.Pod.Status.InitContainerStatuses, h.Pod.Status.ContainerStatuses) {
		for _, end := range []*v1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
			if end != nil {
				end.Message = veil.Quote(end.Message)
			}
		}
		for number := max(0, int(status.RestartCount)-1); number <= int(status.RestartCount); number++ {
			h.Output = append(h.Output, a.lastOutput(ctx, runtime.Run{Pod: pod, Container: status.Name, Number: number}, veil))
		}
	}
	h.Lines, h.Template = a.locate(pod)
	return h, nil
}

func (a *agent) lastOutput(ctx context.Context, run runtime.Run, veil timeline.Veil) timeline.Output {
	var read strings.Builder
	// A run that never began has no log.
	_ = a.runtime.ReadLog(ctx, run, &v1.PodLogOptions{TailLines: new(int64(outputLines)), LimitBytes: new(int64(outputBytes))}, &read)
	text := read.String()
	if len(text) >= outputBytes { // the cut may run through a secret
		text = text[:strings.LastIndexByte(text, '\n')+1] + "[the rest is too long to show]"
	}
	out := timeline.Output{Container: run.Container, Run: run.Number, Withheld: veil.Torn && text != ""}
	if !out.Withheld {
		out.Lines = veil.Lines(text)
	}
	return out
}

func (a *agent) locate(pod *v1.Pod) (lines map[string]int, template string) {
	found := make(chan timeline.History, 1)
	go func() {
		lines, template := files.Locate(a.cfg.ManifestDir, pod.Annotations[worker.SourceAnnotation], pod.Name)
		found <- timeline.History{Lines: lines, Template: template}
	}()
	select {
	case h := <-found:
		return h.Lines, h.Template
	case <-time.After(locatePatience):
		return nil, ""
	}
}
