package node

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// TraceMount is where each container sees the folder that it shares with the test.
const TraceMount = "/trace"

const traceFile = "trace"

// A Mark is a line of a pod's trace: something that a container says happened.
type Mark struct {
	At   time.Duration // since boot, to 10 ms
	Text string
}

// Now is the present on the clock of Mark.At.
func (n *Node) Now() time.Duration {
	n.Helper()
	return n.parseMark(n.ReadFile("/proc/uptime")).At
}

func (n *Node) parseMark(line string) Mark {
	n.Helper()
	seconds, text, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
	at, err := time.ParseDuration(seconds + "s")
	n.Must(err)
	return Mark{at, text}
}

// Dir is the node's side of TraceMount.
func (p *Pod) Dir() string { return filepath.Join(traceDir, p.namespace, p.Spec.Name) }

// Set creates files in the shared folder, for a script or a probe to notice.
func (p *Pod) Set(names ...string) {
	p.node.Helper()
	for _, name := range names {
		p.node.WriteFile(p.Dir()+"/"+name, "")
	}
}

// Unset undoes Set.
func (p *Pod) Unset(name string) {
	p.node.Helper()
	p.node.Must(os.Remove(p.Dir() + "/" + name))
}

// Trace returns the marks so far, in order, over all incarnations of the pod.
func (p *Pod) Trace() []Mark {
	p.node.Helper()
	var marks []Mark
	for line := range strings.Lines(p.node.ReadFile(p.Dir() + "/" + traceFile)) {
		marks = append(marks, p.node.parseMark(line))
	}
	return marks
}

// Times returns when text was marked.
func (p *Pod) Times(text string) (times []time.Duration) {
	p.node.Helper()
	for _, mark := range p.Trace() {
		if mark.Text == text {
			times = append(times, mark.At)
		}
	}
	return times
}

// Count returns how often text was marked.
func (p *Pod) Count(text string) int {
	p.node.Helper()
	return len(p.Times(text))
}

// WaitMark waits for text to be marked, and returns when it first was.
func (p *Pod) WaitMark(text string) time.Duration {
	p.node.Helper()
	return p.WaitMarks(text, 1)[0]
}

// WaitMarks waits until text has been marked count times or more.
func (p *Pod) WaitMarks(text string, count int) []time.Duration {
	p.node.Helper()
	if !eventually(func() bool { return p.Count(text) >= count }) {
		p.fatalf("gave up waiting for %d of the mark %q", count, text)
	}
	return p.Times(text)
}

// WaitUp waits until the pod is ready, and each container has marked its start.
func (p *Pod) WaitUp() State {
	p.node.Helper()
	for _, c := range slices.Concat(p.Spec.Spec.InitContainers, p.Spec.Spec.Containers) {
		p.WaitMark(c.Name + " start")
	}
	return p.WaitReady()
}

// WantCount wants text to have been marked exactly count times so far.
func (p *Pod) WantCount(text string, count int) {
	p.node.Helper()
	if got := p.Count(text); got != count {
		p.fatalf("%q was marked %d times, want %d", text, got, count)
	}
}

// WantOrder waits for these marks, and wants exactly them, in this order. It ignores marks with other texts.
func (p *Pod) WantOrder(want ...string) {
	p.node.Helper()
	var got []string
	advanced := func() bool {
		before := len(got)
		got = nil
		for _, mark := range p.Trace() {
			if slices.Contains(want, mark.Text) {
				got = append(got, mark.Text)
			}
		}
		return len(got) > before
	}
	for len(got) < len(want) { // each step of a long story has a Timeout of its own
		if !eventually(advanced) {
			break
		}
	}
	if !slices.Equal(got, want) {
		p.fatalf("wrong order\n got %q\nwant %q", got, want)
	}
}
