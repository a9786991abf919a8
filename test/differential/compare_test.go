package differential

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/differential/internal/script"
)

func newContainer(k kind, name string, endings ...ending) *container {
	return &container{kind: k, endings: endings, Script: script.Script{Name: name, Runs: make([]script.Run, len(endings))}}
}

// trace is a record of one step, from marks with commas between them.
func trace(t *testing.T, text string) record {
	t.Helper()
	var s stepRecord
	for line := range strings.SplitSeq(text, ", ") {
		m, err := parseMark(line)
		if err != nil {
			t.Fatal(err)
		}
		s.Marks = append(s.Marks, m)
	}
	return record{s}
}

// sum is "same", "differs" or the subject of a rule.
func sum(v verdict) string {
	switch {
	case len(v.unexplained) > 0:
		return "differs"
	case len(v.deliberate) > 0:
		return strings.Join(slices.Sorted(maps.Keys(v.deliberate)), "; ")
	}
	return "same"
}

func TestComparingTraces(t *testing.T) {
	gate, hooked, slow := newContainer(sidecar, "gate"), newContainer(app, "hooked", byItsHook), newContainer(app, "slow", byAProbe)
	gate.Startup, hooked.PostStart = true, true
	slow.spec.StartupProbe = &v1.Probe{FailureThreshold: 1}
	containers := []*container{newContainer(sidecar, "log"), gate, newContainer(plainInit, "setup"), hooked, newContainer(app, "web"), newContainer(app, "job"), slow}
	const fails = "slow 0 startup fails, "

	for _, c := range []struct {
		name             string
		grace            int64
		podherd, kubelet string // with no kubelet, podherd's in reverse
		want             string
	}{
		{"apps start together", longGrace, "job 0 start, web 0 start", "", "same"},
		{"nothing waits for a bare sidecar", longGrace, "web 0 start, log 0 start", "", "same"},
		{"a startup probe is waited for", longGrace, "web 0 start, gate 0 startup passes", "", "differs"},
		{"postStart is waited for", longGrace, "web 0 start, hooked 0 postStart ends", "", "differs"},
		{"apps stop together", longGrace, "job 0 exit, web 0 term", "", "same"},
		{"sidecars stop in order", longGrace, "log 0 term, gate 0 exit", "", "differs"},
		{"but not at a deadline", shortGrace, "log 0 term, gate 0 exit", "", "same"},
		{"sidecars outlast apps", shortGrace, "gate 0 term, web 0 exit", "", "differs"},
		{"their hooks do not wait", longGrace, "web 0 exit, gate 0 preStop begins", "", "differs"},
		{"one container's order", 0, "web 0 term, web 0 preStop ends", "", "differs"},
		{"a missing mark", 0, "web 0 term", "web 0 term, web 0 survives", "differs"},
		{"a repeated mark", 0, "web 0 term, web 0 term", "web 0 term", "differs"},

		{"waits for a plain init", longGrace, "setup 0 exit, log 0 term", "", "A plain init container running at a stop"},
		{"does not wait for it", longGrace, "log 0 term, setup 0 exit", "", "differs"},
		{"goes on after a failed hook", longGrace, "web 0 start, hooked 0 exit", "", "A hook, pull or probe kill in progress"},
		{"kills the last app alone", longGrace, "slow 0 exit, log 0 preStop begins", "", "A probe kill of the last app, which will not restart"},
		{"which does not excuse a signal", longGrace, "slow 0 exit, log 0 term", "", "differs"},
		{"one free failure", longGrace, fails + fails + "slow 0 term", fails + "slow 0 term", "The first probe"},
		{"two free failures", longGrace, fails + fails + fails + "slow 0 term", fails + "slow 0 term", "differs"},
		{"the kubelet's stale probe", 0, "web 1 start", "web 1 start, web 1 readiness probe out of turn", "Probes just after a restart"},
		{"the same from podherd", 0, "web 1 start, web 1 readiness probe out of turn", "web 1 start", "differs"},
	} {
		podherd, kubelet := trace(t, c.podherd), trace(t, c.podherd)
		if slices.Reverse(kubelet[0].Marks); c.kubelet != "" {
			kubelet = trace(t, c.kubelet)
		}
		if v := compare(&scenario{grace: c.grace, containers: containers}, podherd, kubelet); sum(v) != c.want {
			t.Errorf("%s: got %q, want %q: %q", c.name, sum(v), c.want, v.unexplained)
		}
	}
}

func TestComparingStatuses(t *testing.T) {
	s := &scenario{containers: []*container{newContainer(app, "web")}, steps: []step{{name: "begin"}}}
	status := func(change func(*v1.PodStatus, *v1.ContainerStatus)) record {
		pod := v1.PodStatus{
			Phase:      v1.PodFailed,
			Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionFalse}},
			ContainerStatuses: []v1.ContainerStatus{{
				Name: "web", RestartCount: 2, State: v1.ContainerState{Terminated: &v1.ContainerStateTerminated{ExitCode: 1, Reason: "Error"}},
			}},
		}
		change(&pod, &pod.ContainerStatuses[0])
		return record{{Status: statusFields(pod)}}
	}
	endOf := func(run string) v1.ContainerState {
		return v1.ContainerState{Terminated: &v1.ContainerStateTerminated{Message: run}}
	}
	kubelet := status(func(*v1.PodStatus, *v1.ContainerStatus) {})
	for i, c := range []struct {
		want   string
		change func(*v1.PodStatus, *v1.ContainerStatus)
	}{
		{"same", func(p *v1.PodStatus, c *v1.ContainerStatus) { p.PodIP, c.ContainerID = "10.0.0.2", "other" }},
		{"differs", func(p *v1.PodStatus, _ *v1.ContainerStatus) { p.Phase = v1.PodSucceeded }},
		{"differs", func(p *v1.PodStatus, _ *v1.ContainerStatus) { p.Conditions[0].Reason = "PodFailed" }},
		{"differs", func(p *v1.PodStatus, _ *v1.ContainerStatus) {
			p.Conditions = append(p.Conditions, v1.PodCondition{Type: "More"})
		}},
		{"differs", func(_ *v1.PodStatus, c *v1.ContainerStatus) { c.RestartCount++ }},
		{"differs", func(_ *v1.PodStatus, c *v1.ContainerStatus) { c.State.Terminated.ExitCode++ }},
		{"A container's `lastState`", func(_ *v1.PodStatus, c *v1.ContainerStatus) { c.LastTerminationState = endOf("run 1") }},
		{"differs", func(_ *v1.PodStatus, c *v1.ContainerStatus) { c.LastTerminationState = endOf("run 0") }},
	} {
		if v := compare(s, status(c.change), kubelet); sum(v) != c.want {
			t.Errorf("case %d: got %q, want %q: %q", i, sum(v), c.want, v.unexplained)
		}
	}
	if text := kubelet.format(s); !strings.Contains(text, "= web terminated 1 Error") {
		t.Errorf("the report lacks the container's state:\n%s", text)
	}
	if stuck := (record{{Stuck: true}}); sum(compare(s, stuck, stuck)) != "differs" {
		t.Error("a scenario that both agents cut short passed")
	}
}

func TestEveryRuleHasItsRowInTheDocs(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/pods.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "## Differences from Kubernetes")
	for _, r := range rules {
		if !strings.Contains(table, "\n| "+r.subject+" |") {
			t.Errorf("the table of differences has no row %q", r.subject)
		}
	}
}
