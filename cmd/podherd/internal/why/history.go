package why

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent"
	"podherd/cmd/podherd/internal/timeline"
	"podherd/internal/apitypes"
	"podherd/internal/sorting"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// history answers the questions that the rules ask about one pod.
type history struct {
	agent.PodHistory
	now time.Time
}

// entry is a moment and its place in the timeline.
type entry struct {
	lifecycle.Moment
	index int
	ok    bool
}

// anyRun stands for every run of a container.
const anyRun = -1

// last returns the latest moment of a kind. With names, it must have one of them.
func (f history) last(container string, run int, kind lifecycle.MomentKind, names ...string) entry {
	for i, m := range slices.Backward(f.Moments) {
		if m.Kind == kind && m.Container == container && (run == anyRun || m.Run == run) && (len(names) == 0 || slices.Contains(names, m.Name)) {
			return entry{m, i, true}
		}
	}
	return entry{index: -1}
}

func (f history) ofPod(kind lifecycle.MomentKind, names ...string) entry {
	return f.last("", anyRun, kind, names...)
}

// evidence words the moments that were entry, as the timeline does.
func (f history) evidence(moments ...entry) (lines []string) {
	sorting.Sort(moments, func(a, b entry) int { return a.index - b.index })
	for _, m := range moments {
		if m.ok {
			lines = append(lines, f.clock(m.At)+" "+timeline.Message(f.Moments, m.index))
		}
	}
	return lines
}

func (f history) clock(at time.Time) string {
	if at = at.In(f.now.Location()); at.Format(time.DateOnly) != f.now.Format(time.DateOnly) {
		return at.Format("Jan 2 15:04:05.000")
	}
	return at.Format("15:04:05.000")
}

func roundedSpan(d time.Duration) string {
	if d < time.Second {
		return timeline.Duration(d)
	}
	return timeline.Duration(d.Round(time.Second))
}

// since completes a sentence with " for 5s", if the moment is known.
func (f history) since(m entry) string {
	if !m.ok {
		return ""
	}
	return " for " + roundedSpan(f.now.Sub(m.At))
}

func (f history) status(container string) v1.ContainerStatus {
	for _, s := range slices.Concat(f.Pod.Status.InitContainerStatuses, f.Pod.Status.ContainerStatuses) {
		if s.Name == container {
			return s
		}
	}
	return v1.ContainerStatus{}
}

func (f history) condition(kind v1.PodConditionType) v1.PodCondition {
	for _, c := range f.Pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return v1.PodCondition{}
}

func (f history) is(kind v1.PodConditionType) bool {
	return f.condition(kind).Status == v1.ConditionTrue
}

func (f history) isInit(c *v1.Container) bool {
	return slices.ContainsFunc(f.Pod.Spec.InitContainers, func(init v1.Container) bool { return init.Name == c.Name })
}

// containerName is a container's name in the middle of a sentence.
func (f history) containerName(c *v1.Container) string {
	switch {
	case !f.isInit(c):
		return fmt.Sprintf("container %q", c.Name)
	case podspec.IsSidecar(c):
		return fmt.Sprintf("sidecar %q", c.Name)
	}
	return fmt.Sprintf("init container %q", c.Name)
}

func sentence(format string, args ...any) string {
	text := fmt.Sprintf(format, args...)
	return strings.ToUpper(text[:1]) + text[1:]
}

// finding is a problem with a container, with the last output of one of its runs.
func (f history) finding(reason string, c *v1.Container, run int) Finding {
	finding := Finding{Severity: Problem, Reason: reason, Container: c.Name}
	for _, out := range f.Output {
		if out.Container == c.Name && out.Run == run {
			if finding.Output = out.Lines; out.Withheld {
				finding.Output = []string{"[not shown: it may hold values of a Secret that is gone]"}
			}
		}
	}
	return finding
}

func splitSource(source string) (file string, line int) {
	colon := strings.LastIndexByte(source, ':')
	line, err := strconv.Atoi(source[colon+1:])
	if colon < 0 || err != nil {
		return source, 0
	}
	return source[:colon], line
}

// change points at a field or, if that is not written, at what encloses it.
func (f history) change(field, format string, args ...any) Change {
	if isClusterPod(f.Pod) {
		return Change{Field: field, Advice: fmt.Sprintf(format, args...)}
	}
	file, _ := splitSource(f.Pod.Annotations[apitypes.SourceAnnotation])
	return Change{File: file, Line: lineOf(f.Lines, field), Field: f.Template + field, Advice: fmt.Sprintf(format, args...)}
}

func lineOf(lines map[string]int, field string) int {
	for field != "" && lines[field] == 0 {
		field = field[:max(0, strings.LastIndexAny(field, ".["))]
	}
	return lines[field]
}

// changeIn is change for a field of a container, or with "" the container itself.
func (f history) changeIn(c *v1.Container, field, format string, args ...any) Change {
	return f.change(strings.TrimSuffix(podspec.Place(&f.Pod.Spec, c.Name)+"."+field, "."), format, args...)
}

func advise(format string, args ...any) Change { return Change{Advice: fmt.Sprintf(format, args...)} }

// logsCommand is how to see all of a run's output.
func (f history) logsCommand(c *v1.Container, run int) string {
	command := "podherd logs " + f.Pod.Name + " -c " + c.Name
	if f.Pod.Namespace != "default" {
		command += " -n " + f.Pod.Namespace
	}
	if run < int(f.status(c.Name).RestartCount) {
		command += " --previous"
	}
	return strconv.Quote(command)
}
