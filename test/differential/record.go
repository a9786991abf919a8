package differential

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// A record is what one agent made of one story: a scene for each step.
type record []scene

// A scene is what followed from one step.
type scene struct {
	Marks  []mark
	Status []fact // at rest; none after the removal
	Stuck  bool   // the pod did not come to the rest that was foreseen, and the story was cut short
}

// A mark is a line that an actor added to the trace.
type mark struct {
	Who   string
	Run   int
	Words string
}

func (m mark) String() string { return fmt.Sprintf("%s#%d %s", m.Who, m.Run, m.Words) }

func parseMark(text string) (mark, error) {
	fields := strings.SplitN(text, " ", 3)
	if len(fields) != 3 {
		return mark{}, fmt.Errorf("mark %q: want a name, a run and words", text)
	}
	run, err := strconv.Atoi(fields[1])
	return mark{fields[0], run, fields[2]}, err
}

// A fact is one comparable part of a status.
type fact struct{ Of, Field, Value string }

// facts leaves out times, IDs and addresses.
func facts(status v1.PodStatus) []fact {
	all := []fact{
		{"pod", "phase", string(status.Phase)},
		{"pod", "reason", status.Reason},
		{"pod", "qosClass", string(status.QOSClass)},
	}
	var conditions, containers []string
	for _, c := range status.Conditions {
		conditions = append(conditions, string(c.Type))
		all = append(all, fact{"pod", string(c.Type), strings.TrimSpace(fmt.Sprint(c.Status, " ", c.Reason, " ", c.Message))})
	}
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		containers = append(containers, c.Name)
		all = append(all,
			fact{c.Name, "state", describe(c.State)},
			fact{c.Name, "lastState", describe(c.LastTerminationState)},
			fact{c.Name, "restartCount", fmt.Sprint(c.RestartCount)},
			fact{c.Name, "started", fmt.Sprint(c.Started != nil && *c.Started)},
			fact{c.Name, "ready", fmt.Sprint(c.Ready)})
	}
	return append(all, fact{"pod", "conditions", fmt.Sprint(conditions)}, fact{"pod", "containers", fmt.Sprint(containers)})
}

func describe(state v1.ContainerState) string {
	switch end := state.Terminated; {
	case state.Running != nil:
		return "running"
	case state.Waiting != nil:
		return "waiting " + state.Waiting.Reason
	case end == nil:
		return "none"
	case end.Reason == "StartError": // the message is the runtime's
		return fmt.Sprintf("terminated %d %s", end.ExitCode, end.Reason)
	default:
		return fmt.Sprintf("terminated %d %s %q", end.ExitCode, end.Reason, end.Message)
	}
}

// format shows a record as a trace, with the states at each rest.
func (r record) format(s *story) string {
	var text strings.Builder
	for i, scene := range r {
		fmt.Fprintf(&text, "  step %d: %s\n", i, s.steps[i].name)
		for _, m := range scene.Marks {
			fmt.Fprintf(&text, "    %s\n", m)
		}
		for _, f := range scene.Status {
			if f.Field == "phase" || f.Field == "state" {
				fmt.Fprintf(&text, "    = %s %s\n", f.Of, f.Value)
			}
		}
	}
	return text.String()
}
