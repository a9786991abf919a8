//go:build root

package bench

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/bench/report"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

var sampleCount = flag.Int("samples", 7, "how often each time is taken")

// An agent is a program under measurement, already started in its node.
type agent struct {
	name, version, note string
	joined              bool

	// pid is 0 for a program that does not stay running. Such a one runs no sidecars or probes either.
	pid int
	// start and remove return when they began.
	start  func(...*pod) time.Time
	remove func(*pod) time.Time
}

// watcher is an agent that follows the manifest folder.
func watcher(n *node.Node, name, program string, pid int) agent {
	return agent{
		name: name, version: version(n, program), pid: pid,
		start: func(pods ...*pod) time.Time { return putAll(pods) },
		remove: func(p *pod) time.Time {
			began := time.Now()
			n.Must(os.Remove(manifestFile(p.Name)))
			return began
		},
	}
}

func TestPodherd(t *testing.T) {
	onDisk(t, func(n *node.Node) {
		a := watcher(n, report.Podherd, podherd, startPodherd(n))
		a.note = "podherd's time for a removal includes the 250 ms for which it waits for the file to come back."
		if *ociRuntime == "crun" {
			a.name, a.note = report.Crun, ""
		}
		compare(n, a)
		n.Kill(n.Agent) // the pods end with the node, which is quicker
	})
}

func TestKubelet(t *testing.T) {
	onDisk(t, func(n *node.Node) {
		n.Setenv("PATH", os.Getenv("PATH")+":"+cluster.Programs)
		n.StartKubelet()
		compare(n, watcher(n, report.Kubelet, "kubelet", n.OnlyProcess("kubelet --config").PID))
	})
}

// compare puts an agent through the work that all share, and stores its result.
func compare(n *node.Node, a agent) {
	m := newMeasurement(n, a)
	time.Sleep(*window / 6)
	if a.pid != 0 {
		m.record(report.EmptyRSS, rss(a.pid))
	}
	m.warmUp()

	m.sample(report.Start, m.plainStart)
	m.sample(report.PlainChain, m.plainChain)
	m.sample(report.Restart, m.restart)
	if a.pid != 0 {
		m.sample(report.Chain, m.chain)
		m.sample(report.Stop, m.stop)
	}
	m.many()
	m.store(a.name)
}

type measurement struct {
	node    *node.Node
	agent   agent
	samples map[report.Figure][]float64
}

func newMeasurement(n *node.Node, a agent) measurement {
	if *sampleCount < 1 {
		n.Fatal("SAMPLES must be 1 or more")
	}
	if *ociRuntime != "runc" && (a.joined || a.name != report.Podherd && a.name != report.Crun) {
		n.Fatal("only a standalone podherd takes -oci-runtime: use AGENTS=podherd")
	}
	return measurement{n, a, map[report.Figure][]float64{}}
}

// store writes the result to name.json under benchDir.
func (m measurement) store(name string) {
	n, a := m.node, m.agent
	text, err := json.MarshalIndent(report.Result{
		Agent: a.name, Version: a.version, Machine: machine(n), Runtime: runtimeVersion(n),
		Pods: *podCount, Joined: a.joined, Samples: m.samples, Note: a.note,
	}, "", "  ")
	n.Must(err)
	n.WriteFile(benchDir+"/"+name+".json", string(text)+"\n")
}

// warmUp runs the node's first pod, which also makes the bridge and fills caches.
func (m measurement) warmUp() {
	first := newPod(m.node, "first", container("app", polite))
	m.timeStart(first)
	m.discard(first)
}

func (m measurement) record(figure report.Figure, value float64) {
	m.samples[figure] = append(m.samples[figure], value)
}

// sample times an action again and again. The action waits for offset before the
// event that it times.
func (m measurement) sample(figure report.Figure, action func(name string, offset time.Duration) time.Duration) {
	for i, offset := range offsets(*sampleCount) {
		time.Sleep(time.Second) // for the last pod to be cleared away
		m.record(figure, milliseconds(action(fmt.Sprintf("sample-%d-%d", len(m.samples), i), offset)))
	}
}

// offsets are random and spread evenly over a second, so that even a few
// samples meet all phases of the kubelet's polling.
func offsets(count int) (all []time.Duration) {
	for _, slot := range rand.Perm(count) {
		all = append(all, (time.Duration(slot)*time.Second+rand.N(time.Second))/time.Duration(count))
	}
	return all
}

func (m measurement) timeStart(p *pod) time.Duration {
	began := m.agent.start(p)
	return p.at("app start", 1).Sub(began)
}

// discard removes a pod, and returns how long it took until its last container made its last mark.
func (m measurement) discard(p *pod) (took time.Duration) {
	began := m.agent.remove(p)
	took = p.at("app exit", 1).Sub(began)
	for _, c := range p.Spec.InitContainers {
		if c.RestartPolicy != nil {
			took = max(took, p.at(c.Name+" exit", 1).Sub(began))
		}
	}
	return took
}

func (m measurement) startAfter(offset time.Duration, p *pod) time.Duration {
	time.Sleep(offset)
	took := m.timeStart(p)
	m.discard(p)
	return took
}

func (m measurement) plainStart(name string, offset time.Duration) time.Duration {
	return m.startAfter(offset, newPod(m.node, name, container("app", polite)))
}

func (m measurement) plainChain(name string, offset time.Duration) time.Duration {
	return m.startAfter(offset, newPod(m.node, name, container("app", polite), initSteps(5)...))
}

func (m measurement) chain(name string, offset time.Duration) time.Duration {
	return m.startAfter(offset, newPod(m.node, name, container("app", polite), append(initSteps(5), sidecars(2)...)...))
}

// steady is long enough for any agent to have finished with a pod's start. The kubelet takes a few polls.
const steady = 3 * time.Second

// restart times the first crash, after which no agent backs off.
func (m measurement) restart(name string, offset time.Duration) time.Duration {
	script := fmt.Sprintf("if mkdir /marks/crashed 2>/dev/null; then sleep %.3f; say crash; exit 1; fi; ", (steady + offset).Seconds())
	p := newPod(m.node, name, container("app", script+polite))
	m.agent.start(p)
	took := p.at("app start", 1).Sub(p.at("app crash", 1))
	m.discard(p)
	return took
}

func (m measurement) stop(name string, offset time.Duration) time.Duration {
	p := newPod(m.node, name, container("app", polite), sidecars(3)...)
	m.timeStart(p)
	time.Sleep(steady + offset)
	return m.discard(p)
}

func (m measurement) manyStart(app v1.Container) []*pod {
	pods := newPods(m.node, app)
	time.Sleep(*window / 3)
	began := m.agent.start(pods...)
	m.record(report.ManyStart, lastStart(m.node, pods).Sub(began).Seconds())
	return pods
}

func (m measurement) many() {
	n, app := m.node, probedServer()
	if m.agent.pid == 0 {
		app = container("app", serves)
	}
	pods := m.manyStart(app)
	settle()
	if m.agent.pid != 0 {
		load := watchCPU(n)
		time.Sleep(*window)
		m.record(report.ManyCPU, load())
		m.record(report.ManyRSS, rss(m.agent.pid))
	}
	m.record(report.ManyPSS, supervisionPSS(n))
	if count := restarts(pods); count > 0 {
		n.Fatalf("%d containers were restarted for no reason", count)
	}
}
