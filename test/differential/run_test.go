//go:build root

package differential

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first pod; the others follow it")
	podCount  = flag.Uint64("pods", 300, "how many pods to run")
	atOnce    = flag.Int("at-once", 14, "how many pods each agent has at a time")
)

// workDir, below the checkout, holds the programs that make built and the records.
const workDir = "/.cache/differential/"

const (
	tick = 500 * time.Millisecond
	// steadyAfter is how long a pod must stay as it is before it counts as steady.
	steadyAfter = 900 * time.Millisecond
	// stuckAfter bounds the time in which nothing at all happens to a pod.
	stuckAfter = 75 * time.Second
)

func TestMain(m *testing.M) { node.Main(m) }

func TestRunOnPodherd(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		addRecorder(n)
		n.Agent.Program = node.Checkout + workDir + "podherd"
		n.Agent.Flags = []string{"--max-restart-backoff=1s"}
		n.Start()
		runAll(n, "podherd")
	})
}

func TestRunOnKubelet(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		addRecorder(n)
		n.Agent.Flags = []string{"--feature-gates=KubeletCrashLoopBackOffMax=true"}
		// Some of its changes of status wait for the next periodic sync.
		n.StartKubelet("crashLoopBackOff: {maxContainerRestartPeriod: 1s}", "syncFrequency: 10s")
		runAll(n, "kubelet")
	})
}

func addRecorder(n *node.Node) {
	program := n.ReadFile(node.Checkout + workDir + "recorder")
	n.AddImages(n.Busybox().With(recorderImage, image.File{Path: "bin/recorder", Mode: 0o755, Data: []byte(program)}))
}

// runAll keeps several scenarios going from one loop, so that one listing serves them all.
func runAll(n *node.Node, agent string) {
	var underWay []*execution
	for begun := uint64(0); begun < *podCount || len(underWay) > 0; time.Sleep(tick) {
		if begun < *podCount && len(underWay) < *atOnce {
			s := generate(*firstSeed + begun)
			underWay = append(underWay, &execution{scenario: s, node: n, pod: n.Apply(s.manifest()), changed: time.Now()})
			begun++
		}
		statuses := map[string]*v1.PodStatus{}
		for _, pod := range n.Pods() {
			statuses[pod.Name] = &pod.Status
		}
		underWay = slices.DeleteFunc(underWay, func(p *execution) bool {
			done := p.advance(statuses[p.podName()])
			if done {
				text, err := json.Marshal(p.record)
				n.Must(err)
				n.WriteFile(node.Checkout+recordFile(agent, p.seed), string(text))
			}
			return done
		})
	}
}

func recordFile(agent string, seed uint64) string {
	return fmt.Sprint(workDir, "records/", agent, "-", seed, ".json")
}

// An execution is a scenario under way.
type execution struct {
	*scenario
	node   *node.Node
	pod    *node.Pod
	record record

	recorded int        // how many marks the record holds
	current  stepRecord // as last seen
	changed  time.Time
}

// advance takes the next step if the last has had its effect, and reports whether the scenario is over.
func (p *execution) advance(status *v1.PodStatus) bool {
	st, marks := p.steps[len(p.record)], p.marks()
	now := stepRecord{Marks: marks[p.recorded:]}
	var steady bool
	if st.want == nil {
		// The kubelet stops listing a pod before it has stopped it.
		steady = status == nil && !p.hasProcesses()
	} else if status != nil {
		now.Status, steady = statusFields(*status), p.isSteady(st, *status, marks)
	}
	if len(now.Marks) != len(p.current.Marks) || !slices.Equal(now.Status, p.current.Status) {
		p.current, p.changed = now, time.Now()
	}
	// A probe that is never acted on would go on marking for ever.
	now.Stuck = !steady && (time.Since(p.changed) > stuckAfter || len(now.Marks) > 150)
	if !now.Stuck && (!steady || time.Since(p.changed) < steadyAfter) {
		return false
	}
	if st.want == nil {
		now.Marks = p.marks()[p.recorded:] // the last may have come after the first reading
	}
	p.record, p.recorded, p.changed = append(p.record, now), len(marks), time.Now()
	if st.want == nil {
		return true
	}
	if next := p.steps[len(p.record)]; now.Stuck || next.to == nil {
		p.pod.Remove()
	} else if err := request(fmt.Sprint("http://", status.PodIP, ":", next.to.Port, next.request)); err != nil {
		p.node.Errorf("seed %d: %s: %v", p.seed, next.name, err)
	}
	return now.Stuck
}

func (p *execution) marks() (marks []mark) {
	for _, line := range p.pod.Trace() {
		m, err := parseMark(line.Text)
		p.node.Must(err)
		marks = append(marks, m)
	}
	return marks
}

// hasProcesses asks whether any recorder still holds its lock on the pod's folder.
func (p *execution) hasProcesses() bool {
	folder, err := os.Open(p.pod.Dir())
	p.node.Must(err)
	defer folder.Close()
	return syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil
}

func request(url string) error {
	client := http.Client{Timeout: node.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// TestSameBehaviour compares the records that the two tests above left.
func TestSameBehaviour(t *testing.T) {
	var total verdict
	var same, steps, failed int
	deliberate := map[string]int{}
	for i := range *podCount {
		s := generate(*firstSeed + i)
		ours, theirs := readRecord(t, "podherd", s.seed), readRecord(t, "kubelet", s.seed)
		v := compare(s, ours, theirs)
		steps, total.marks, total.pairs, total.statusFields = steps+len(theirs), total.marks+v.marks, total.pairs+v.pairs, total.statusFields+v.statusFields
		for subject := range v.deliberate {
			deliberate[subject]++
		}
		if len(v.unexplained) > 0 {
			failed++
			manifest, _ := yaml.Marshal(s.manifest()) // plain data
			t.Errorf("seed %d differs; replay it with: make differential SEED=%[1]d PODS=1\n%s\npodherd:\n%sthe kubelet:\n%smanifest:\n%s",
				s.seed, strings.Join(v.unexplained, "\n"), ours.format(s), theirs.format(s), manifest)
		} else if len(v.deliberate) == 0 {
			same++
		}
	}
	t.Logf("%d pods from seed %d: %d the same, %d with only deliberate differences, %d different",
		*podCount, *firstSeed, same, int(*podCount)-same-failed, failed)
	t.Logf("compared %d steps, %d marks, the order of %d pairs across containers and %d status fields",
		steps, total.marks, total.pairs, total.statusFields)
	for _, r := range rules {
		t.Logf("%4d pods: %s", deliberate[r.subject], r.subject)
	}
}

func readRecord(t *testing.T, agent string, seed uint64) (r record) {
	text, err := os.ReadFile(flag.Lookup("checkout").Value.String() + recordFile(agent, seed))
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}
