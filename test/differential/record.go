package differential

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// A record is what one agent made of one scenario: a stepRecord for each step.
type record []stepRecord

// A stepRecord is what followed from one step.
type stepRecord struct {
	Marks  []mark
	Status []statusField // once steady; none after the removal
	Stuck  bool          // the pod did not reach the expected steady state, and the scenario was cut short
}

// A mark is a line that a recorder added to the trace.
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

// A statusField is one comparable part of a status.
type statusField struct{ Of, Field, Value string }

// statusFields leaves out times, IDs and addresses.
func statusFields(status v1.PodStatus) []statusField {
	all := []statusField{
		{"pod", "phase", string(status.Phase)},
		{"pod", "reason", status.Reason},
		{"pod", "qosClass", string(status.QOSClass)},
	}
	var conditions, containers []string
	for _, c := range status.Conditions {
		conditions = append(conditions, string(c.Type))
		all = append(all, statusField{"pod", string(c.Type), strings.TrimSpace(fmt.Sprint(c.Status, " ", c.Reason, " ", c.Message))})
	}
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		containers = append(containers, c.Name)
		all = append(all,
			statusField{c.Name, "state", describe(c.State)},
			statusField{c.Name, "lastState", describe(c.LastTerminationState)},
			statusField{c.Name, "restartCount", fmt.Sprint(c.RestartCount)},
			statusField{c.Name, "started", fmt.Sprint(c.Started != nil && *c.Started)},
			statusField{c.Name, "ready", fmt.Sprint(c.Ready)})
	}
	return append(all, statusField{"pod", "conditions", fmt.Sprint(conditions)}, statusField{"pod", "containers", fmt.Sprint(containers)})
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

// format shows a record as a trace, with the states after each step.
func (r record) format(s *scenario) string {
	var text strings.Builder
	for i, stepRecord := range r {
		fmt.Fprintf(&text, "  step %d: %s\n", i, s.steps[i].name)
		for _, m := range stepRecord.Marks {
			fmt.Fprintf(&text, "    %s\n", m)
		}
		for _, f := range stepRecord.Status {
			if f.Field == "phase" || f.Field == "state" {
				fmt.Fprintf(&text, "    = %s %s\n", f.Of, f.Value)
			}
		}
	}
	return text.String()
}
