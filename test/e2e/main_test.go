//go:build root

package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func TestMain(m *testing.M) { node.Main(m) }

// start applies a pod and waits for it with waitUp.
func start(n *node.Node, spec *v1.Pod) *node.Pod {
	n.Helper()
	p := n.Apply(spec)
	waitUp(p)
	return p
}

// waitUp waits until the pod is ready and each script has set its traps.
func waitUp(p *node.Pod) node.State {
	for _, c := range slices.Concat(p.Spec.Spec.InitContainers, p.Spec.Spec.Containers) {
		p.WaitMark(c.Name + " start")
	}
	return p.WaitReady()
}

// finish runs a pod once, and wants it to succeed.
func finish(n *node.Node, spec *v1.Pod) *node.Pod {
	n.Helper()
	spec.Spec.RestartPolicy = v1.RestartPolicyNever
	p := n.Apply(spec)
	p.WaitPhase(v1.PodSucceeded)
	return p
}

// letPass is for stories in which the passing of time is itself the event.
func letPass(n *node.Node, d time.Duration) {
	n.Helper()
	end := n.Now() + d
	n.Wait("time to pass", func() bool { return n.Now() >= end })
}

// A bystander is a healthy pod that must not notice what a story does around it.
type bystander struct {
	*node.Pod
	node  *node.Node
	began node.State
}

func startBystander(n *node.Node, name string) bystander {
	n.Helper()
	p := start(n, pod(name,
		initStep("setup", exitsAtOnce),
		sidecar("proxy", exitsOnTerm),
		app("web", exitsOnTerm, postStart(execHook("mark web hook")), liveness(execProbe("mark web probe", 1))),
	))
	return bystander{p, n, p.State()}
}

// wantUndisturbed also waits for two probes, which show that the agent still manages the pod.
func (b bystander) wantUndisturbed() {
	b.node.Helper()
	b.WaitMarks("web probe", b.Count("web probe")+2)
	for text, count := range map[string]int{
		"setup start": 1, "proxy start": 1, "web start": 1, "web hook": 1, "proxy term": 0, "web term": 0,
	} {
		b.WantCount(text, count)
	}
	now := b.State()
	wantEqual(b.node, "the bystander's UID", now.UID, b.began.UID)
	wantEqual(b.node, "the bystander's status", now.Status, b.began.Status)
}

func wantEqual[T any](n *node.Node, what string, got, want T) {
	n.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		n.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// wantMatch wants each of the regular expressions to match. ^ and $ match at each line.
func wantMatch(n *node.Node, text string, patterns ...string) {
	n.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			n.Fatalf("nothing matches %q in:\n%s", pattern, text)
		}
	}
}

func wantAtLeast(n *node.Node, what string, got, want time.Duration) {
	n.Helper()
	const tick = 20 * time.Millisecond // of two readings of the trace's clock
	if got+tick < want {
		n.Fatalf("%s: %v, want at least %v", what, got, want)
	}
}

func wantExit(n *node.Node, state v1.ContainerState, code int32, reason string) {
	n.Helper()
	if end := state.Terminated; end == nil || end.ExitCode != code || end.Reason != reason {
		n.Fatalf("got %s, want terminated with code %d and reason %s", &state, code, reason)
	}
}

// wantLogs wants a container's whole output, which may lag a little behind its marks.
func wantLogs(n *node.Node, want string, argv ...string) {
	n.Helper()
	var got string
	n.Wait("the output of "+strings.Join(argv, " "), func() bool {
		got = n.CLI(append([]string{"logs"}, argv...)...)
		return len(got) >= len(want) || !strings.HasPrefix(want, got)
	})
	wantEqual(n, "the output", got, want)
}
