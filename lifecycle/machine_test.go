package lifecycle_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	. "podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// machine plays containerd and the containers. Unless a story says otherwise,
// operations succeed at once, and a process runs until SIGTERM and then exits 0.
type machine struct {
	now   time.Duration
	trace []string

	runs      map[string][]fakeProcess // how a container's first runs end
	afterTerm map[string]time.Duration // from SIGTERM to the exit
	afterKill map[string]time.Duration
	takes     map[step]time.Duration
	answers   map[step]string // one word for each try; the last repeats
	processes map[string]*fakeProcess
	sandboxes int
}

type step struct {
	kind      OpKind
	container string
}

type fakeProcess struct {
	end  time.Duration // from its start in machine.runs, from the story's in machine.processes
	exit Exited
}

func exits(after time.Duration, code int32) fakeProcess {
	return fakeProcess{after, Exited{Code: code}}
}

type operation struct {
	op     Op
	end    time.Duration
	answer string
}

func newMachine() machine {
	return machine{
		runs: map[string][]fakeProcess{}, afterTerm: map[string]time.Duration{}, afterKill: map[string]time.Duration{},
		takes: map[step]time.Duration{}, answers: map[step]string{}, processes: map[string]*fakeProcess{},
	}
}

func (m *machine) addTrace(words ...string) {
	m.trace = append(m.trace, strings.TrimSpace(fmt.Sprintf("%vs %s", m.now.Seconds(), strings.Join(words, " "))))
}

var verbs = map[OpKind]string{
	Allocate: "allocate", Resize: "resize",
	Admit: "admit", CreateSandbox: "sandbox", Pull: "pull", Start: "start", PostStart: "postStart",
	StartupProbe: "startup", LivenessProbe: "liveness", ReadinessProbe: "readiness",
	Withdraw: "withdraw", PreStop: "preStop", Signal: "term", Kill: "kill", Inspect: "inspect",
	Release: "release", RemoveScratch: "unscratch", RemoveSandbox: "unsandbox", RemovePod: "remove",
}

func (m *machine) begin(op Op) *operation {
	key := step{op.Kind, op.Container}
	answer, rest, more := strings.Cut(m.answers[key], " ")
	if more {
		m.answers[key] = rest
	}
	if op.Kind != Await {
		m.addTrace(verbs[op.Kind], op.Container)
	}
	return &operation{op: op, end: m.now + m.takes[key], answer: cmp.Or(answer, "ok")}
}

func (m *machine) due(f *operation) time.Duration {
	if f.op.Kind == Await {
		return m.processes[f.op.Container].end
	}
	return f.end
}

func (m *machine) result(f *operation, wall time.Time) Fact {
	op, process := f.op, m.processes[f.op.Container]
	if outcome, known := probeOutcomes[f.answer]; known && strings.HasSuffix(string(op.Kind), "Probe") {
		return Probed{Op: op, Outcome: outcome, Message: "output"}
	}
	switch f.answer {
	case "ok":
	case "StartFailed":
		return StartFailed{Op: op, ContainerID: idOf(op), Message: "no such file"}
	case "SandboxLost":
		return SandboxLost{Op: op}
	default:
		return Failed{Op: op, Reason: f.answer, Message: "no luck"}
	}
	switch op.Kind {
	case CreateSandbox:
		m.sandboxes++
		return SandboxCreated{PodIP: fmt.Sprintf("10.0.0.%d", m.sandboxes), HostIP: "192.0.2.1"}
	case Start:
		process = &fakeProcess{end: never}
		if planned := m.runs[op.Container]; op.Run < len(planned) {
			process = &fakeProcess{m.now + planned[op.Run].end, planned[op.Run].exit}
		}
		m.processes[op.Container] = process
		return Started{Op: op, ContainerID: idOf(op), ImageID: "sha256:1", CreatedAt: wall, StartedAt: wall}
	case Await:
		exit := process.exit
		exit.Op, exit.FinishedAt = op, wall.Add(process.end-m.now)
		m.addTrace("exit", op.Container)
		return exit
	case Signal:
		return Signalled{Op: op, At: wall, Signal: m.signal(process, "SIGTERM", exits(m.afterTerm[op.Container], 0))}
	case Kill:
		return Signalled{Op: op, At: wall, Signal: m.signal(process, "SIGKILL", exits(m.afterKill[op.Container], 137))}
	case Inspect:
		return Survived{Op: op, Processes: "dd (pid 7)"}
	default:
		return Done{Op: op}
	}
}

var probeOutcomes = map[string]ProbeOutcome{"ok": ProbePassed, "warn": ProbeWarned, "fail": ProbeFailed, "error": ProbeErrored}

func (m *machine) signal(process *fakeProcess, name string, effect fakeProcess) string {
	if process.end <= m.now {
		return ""
	}
	if end := m.now + effect.end; end < process.end {
		*process = fakeProcess{end, effect.exit}
	}
	return name
}

func idOf(op Op) string { return fmt.Sprintf("containerd://%s-%d", op.Container, op.Run) }

// podOf reads a spec and fills in Kubernetes' defaults. An image is named after its container.
func podOf(t *testing.T, text string) *v1.Pod {
	pod := &v1.Pod{}
	pod.Name, pod.Namespace, pod.UID = "shop", "default", "u1"
	pod.Spec = v1.PodSpec{RestartPolicy: v1.RestartPolicyAlways, TerminationGracePeriodSeconds: new(int64(30))}
	if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "\t", "")), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	for _, c := range podspec.Containers(&pod.Spec) {
		c.Image, c.ImagePullPolicy = cmp.Or(c.Image, c.Name), v1.PullIfNotPresent
		for _, probe := range []*v1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
			if probe != nil {
				probe.PeriodSeconds = cmp.Or(probe.PeriodSeconds, 10)
				probe.SuccessThreshold = cmp.Or(probe.SuccessThreshold, 1)
				probe.FailureThreshold = cmp.Or(probe.FailureThreshold, 3)
			}
		}
	}
	return pod
}
