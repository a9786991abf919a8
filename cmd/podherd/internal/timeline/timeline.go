// Package timeline shows pods' moments as lanes on one time axis and as a
// list, in text, JSON and SVG. Nothing here blocks but on its writer, and
// whatever a container said is escaped. Read [New] first.
package timeline

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent"
	"podherd/internal/sorting"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// Timeline is also the JSON output.
type Timeline struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Subject    string `json:"subject"` // as in "pod/web"
	Pods       []Pod  `json:"pods"`
	Items      []Step `json:"items"` // oldest first

	lanes []lane
	end   time.Time // now, unless every pod is over
	zone  *time.Location
}

// Pod is one incarnation.
type Pod struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	Gone      bool      `json:"gone"`
}

// Step is a moment, with its message.
type Step struct {
	lifecycle.Moment
	Pod     string    `json:"pod"`
	UID     types.UID `json:"uid"`
	Message string    `json:"message"`

	lane   int
	hidden bool // left out of the list
}

// lane is a container, or with none the pod itself.
type lane struct {
	name, role string
	container  *v1.Container
}

// New merges the histories of pods. Times are shown in now's zone.
func New(subject string, histories []agent.PodHistory, now time.Time) Timeline {
	t := Timeline{APIVersion: "podherd/v1", Kind: "Timeline", Subject: subject, Pods: []Pod{}, Items: []Step{}, zone: now.Location()}
	for _, h := range histories {
		t.add(h)
		if phase := h.Pod.Status.Phase; !h.Gone && phase != v1.PodSucceeded && phase != v1.PodFailed {
			t.end = now
		}
	}
	sorting.Sort(t.Items, func(a, b Step) int { return a.At.Compare(b.At) })
	if n := len(t.Items); n > 0 && t.end.Before(t.Items[n-1].At) {
		t.end = t.Items[n-1].At
	}
	return t
}

func (t *Timeline) add(h agent.PodHistory) {
	t.Pods = append(t.Pods, Pod{h.Pod.Namespace, h.Pod.Name, h.Pod.UID, h.Gone})
	index := map[string]int{"": len(t.lanes)}
	t.lanes = append(t.lanes, lane{name: h.Pod.Name, role: "pod"})
	for i, c := range append(podspec.Containers(&h.Pod.Spec), podspec.Ephemerals(&h.Pod.Spec)...) {
		role := "app"
		if init := i < len(h.Pod.Spec.InitContainers); init && podspec.IsSidecar(c) {
			role = "sidecar"
		} else if init {
			role = "init"
		} else if podspec.Ephemeral(&h.Pod.Spec, c.Name) != nil {
			role = "ephemeral"
		}
		index[c.Name] = len(t.lanes)
		t.lanes = append(t.lanes, lane{c.Name, role, c})
	}
	for i, m := range h.Moments {
		t.Items = append(t.Items, Step{
			Moment: m, Pod: h.Pod.Name, UID: h.Pod.UID, Message: Message(h.Moments, i), lane: index[m.Container], hidden: hidden(h.Moments, i),
		})
	}
}

// hidden reports whether a moment would only clutter the list: the beginning of a
// pull that ended at once, or a removal from Services that took no time.
func hidden(moments []lifecycle.Moment, i int) bool {
	const instant = 250 * time.Millisecond
	m := moments[i]
	soon := func(kind lifecycle.MomentKind) bool {
		next := slices.IndexFunc(moments[i+1:], func(n lifecycle.Moment) bool { return n.Container == m.Container })
		return next >= 0 && moments[i+1+next].Kind == kind && moments[i+1+next].At.Sub(m.At) < instant
	}
	switch before, _ := earlier(moments, i, lifecycle.MomentStop); {
	case m.Skipped > 0:
		return false
	case m.Kind == lifecycle.MomentPull:
		return soon(lifecycle.MomentPulled)
	case m.Kind == lifecycle.MomentWithdrawn:
		return m.At.Sub(before.At) < instant
	}
	return false
}

// offset counts from the first moment or, for a lone pod that is stopping, from the beginning of that stop.
func (t *Timeline) offset(i int) string {
	at := t.Items[i].At
	for j := i; j >= 0 && len(t.Pods) == 1; j-- {
		s := t.Items[j]
		if s.Container != "" {
			continue
		}
		if s.Kind == lifecycle.MomentStop {
			return "stop" + plus(at.Sub(s.At))
		} else if s.Kind == lifecycle.MomentQueued {
			break
		}
	}
	return plus(at.Sub(t.Items[0].At))
}

func plus(d time.Duration) string {
	if d < time.Minute {
		return fmt.Sprintf("+%.3fs", d.Seconds())
	}
	return fmt.Sprintf("+%s%06.3fs", trimSeconds(d.Truncate(time.Minute)), (d % time.Minute).Seconds())
}

func trimSeconds(d time.Duration) string { s := d.String(); return s[:len(s)-len("0s")] }

func (t *Timeline) title() string {
	title := t.Subject
	if len(t.Pods) == 1 && t.Pods[0].Gone {
		title += " (gone)"
	}
	if len(t.Items) > 0 {
		title += ", from " + t.Items[0].At.In(t.zone).Format("2006-01-02 15:04:05.000 MST")
	}
	return title
}

// who names the lane of a step in the list.
func (t *Timeline) who(s Step) string {
	switch {
	case len(t.Pods) == 1 && s.Container == "":
		return "(pod)"
	case len(t.Pods) == 1:
		return s.Container
	case s.Container == "":
		return s.Pod
	}
	return s.Pod + "/" + s.Container
}

// rows lists the steps: time, offset, lane and message. A change of date and a gap in the record get a row each.
func (t *Timeline) rows() (rows [][4]string) {
	day := t.Items[0].At.In(t.zone).Format(time.DateOnly)
	for i, s := range t.Items {
		if s.hidden {
			continue
		}
		at := s.At.In(t.zone)
		if s.Skipped > 0 {
			rows = append(rows, [4]string{"...", "", t.who(s), fmt.Sprintf("steps that were not kept: %d", s.Skipped)})
		}
		if today := at.Format(time.DateOnly); today != day {
			day, rows = today, append(rows, [4]string{today})
		}
		rows = append(rows, [4]string{at.Format("15:04:05.000"), t.offset(i), t.who(s), s.Message})
	}
	return rows
}
