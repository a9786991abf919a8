package admission

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/desired/defaults"
	"podherd/lifecycle"
)

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

// newPod takes fields of the spec, and of its one container, as YAML. Its name is also its label "app".
func newPod(t *testing.T, name, spec, container string) *v1.Pod {
	t.Helper()
	pod := defaults.Pod(decode[v1.Pod](t, fmt.Sprintf("{metadata: {name: %s, labels: {app: %[1]s}}, spec: {containers: [{name: main, %s}], %s}}", name, container, spec)))
	pod.UID, pod.CreationTimestamp = types.UID(name), metav1.Now()
	return pod
}

func cpu(amount string) string { return "resources: {requests: {cpu: " + amount + "}}" }

func testNode(t *testing.T) *v1.Node {
	return decode[v1.Node](t, `{metadata: {name: box, labels: {kubernetes.io/hostname: box, disk: ssd}}, status: {allocatable: {cpu: 2, memory: 1Gi}}}`)
}

// machine is a running gate, in virtual time.
type machine struct {
	*Gate
	t *testing.T

	mu        sync.Mutex
	objects   []catalog.Entry[catalog.Object]
	listeners []v1.ContainerPort
	closed    string            // the reason of the first rule
	state     map[string]string // by pod: "admitted", or why it waits
	judged    int
	told      int
	looks     int
}

func story(t *testing.T, tell func(*machine)) {
	synctest.Test(t, func(t *testing.T) {
		m := &machine{Gate: New(), t: t, state: map[string]string{}}
		classes := Classes(func(*v1.Pod) (c catalog.Catalog) { m.locked(func() { c = catalog.New(m.objects) }); return c })
		first := func(*v1.Pod) (held lifecycle.Held) {
			m.locked(func() { m.judged, held.Reason = m.judged+1, m.closed })
			return held
		}
		go m.Run(t.Context(), Config{
			Node: testNode(t), WithClasses: classes.Apply, Rules: []Rule{first, classes.Rule, SchedulingGatesRule},
			KeepsAddress: func(port v1.ContainerPort) bool { return port.HostIP == "127.0.0.53" },
			Listeners: func() (ports []v1.ContainerPort) {
				m.locked(func() { m.looks, ports = m.looks+1, m.listeners })
				return ports
			},
		})
		tell(m)
	})
}

func (m *machine) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (m *machine) ask(pod *v1.Pod) (cancel func()) {
	ctx, cancel := context.WithCancel(m.t.Context())
	go func() {
		err := m.Admit(ctx, pod, func(held lifecycle.Held) {
			m.locked(func() { m.told, m.state[pod.Name] = m.told+1, held.Reason+": "+held.Message })
		})
		if err == nil {
			m.locked(func() { m.state[pod.Name] = "admitted" })
		}
	}()
	synctest.Wait()
	return cancel
}

func (m *machine) add(name, spec, container string) *v1.Pod {
	time.Sleep(time.Second)
	pod := newPod(m.t, name, spec, container)
	m.ask(pod)
	return pod
}

func (m *machine) observe(pod *v1.Pod, phase v1.PodPhase, idle bool) {
	seen := *pod
	seen.Status = v1.PodStatus{Phase: phase, StartTime: new(metav1.Now())}
	m.Observe(desired.Observed{Pod: &seen, Idle: idle})
	synctest.Wait()
}

func (m *machine) finish(pod *v1.Pod) { m.observe(pod, v1.PodSucceeded, true) }

func (m *machine) change(do func()) {
	m.locked(do)
	m.Recheck()
	synctest.Wait()
}

func (m *machine) want(name, text string) {
	m.t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if got := m.state[name]; !strings.Contains(got, text) {
		m.t.Errorf("%s: got %q, want %q", name, got, text)
	}
}

func TestRoomGoesToTheHighestPriorityAndThenTheOldest(t *testing.T) {
	story(t, func(m *machine) {
		first := m.add("first", "", cpu("1500m"))
		old, _, high := m.add("old", "", cpu("2")), m.add("young", "", cpu("2")), m.add("high", "priority: 5", cpu("2"))
		m.want("old", "Unschedulable: Insufficient cpu: it requests 2, and other pods' requests leave 500m of this node's 2")
		m.finish(first)
		m.want("high", "admitted")
		m.want("old", "leave 0 of")
		m.finish(high)
		m.want("old", "admitted")
		m.want("young", "Insufficient cpu")
		m.finish(old)
		m.want("young", "admitted")
	})
}

func TestSmallPodPassesALargeOneThatWaits(t *testing.T) {
	story(t, func(m *machine) {
		m.add("large", "priority: 5", cpu("3"))
		m.add("small", "", cpu("2"))
		m.want("small", "admitted")
	})
}

func TestPodThatStopsAskingTakesNoRoom(t *testing.T) {
	story(t, func(m *machine) {
		first := m.add("first", "", cpu("2"))
		m.ask(newPod(m.t, "removed", "priority: 5", cpu("2")))()
		m.add("next", "", cpu("2"))
		m.finish(first)
		m.want("next", "admitted")
	})
}

func TestAdmittedPodKeepsItsPlaceUntilItIsIdleAndOver(t *testing.T) {
	story(t, func(m *machine) {
		restored := newPod(m.t, "restored", "", cpu("2"))
		m.observe(restored, v1.PodRunning, true) // drained
		m.add("new", "priority: 5", cpu("1"))
		m.ask(restored)
		m.want("restored", "admitted")
		m.observe(restored, v1.PodFailed, false) // still cleaning up
		m.want("new", "Insufficient cpu")
		m.finish(restored)
		m.want("new", "admitted")
	})
}

func TestFirstRuleThatObjectsGivesTheReason(t *testing.T) {
	story(t, func(m *machine) {
		m.change(func() { m.closed = "Drained" })
		m.add("web", "priorityClassName: urgent", cpu("3"))
		m.want("web", "Drained")
		m.change(func() { m.closed = "" })
		m.want("web", "MissingPriorityClass")
		m.change(func() {
			m.objects = []catalog.Entry[catalog.Object]{{Object: decode[schedulingv1.PriorityClass](m.t, "{metadata: {name: urgent}, value: 1}")}}
		})
		m.want("web", "Insufficient cpu")
	})
}

func TestOverheadOfAClassThatIsReadLaterCounts(t *testing.T) {
	story(t, func(m *machine) {
		m.observe(newPod(m.t, "vm", "runtimeClassName: kata", cpu("1")), v1.PodRunning, false)
		m.change(func() {
			m.objects = []catalog.Entry[catalog.Object]{{Object: decode[nodev1.RuntimeClass](m.t, "{metadata: {name: kata}, overhead: {podFixed: {cpu: 250m}}}")}}
		})
		m.add("web", "", cpu("1"))
		m.want("web", "leave 750m")
	})
}

func TestHostPorts(t *testing.T) {
	story(t, func(m *machine) {
		const port = "ports: [{containerPort: 1, hostPort: 80}]"
		m.change(func() { m.listeners = []v1.ContainerPort{{HostIP: "::", HostPort: 80, Protocol: v1.ProtocolTCP}} })
		owner := m.add("owner", "", port)
		m.want("owner", "a program on this node listens on it at ::")
		m.locked(func() { m.listeners = nil })
		time.Sleep(listenerPeriod + time.Second)
		m.want("owner", "admitted")
		m.add("second", "", "ports: [{containerPort: 1, hostPort: 80, hostIP: 10.0.0.1}]")
		m.add("udp", "", "ports: [{containerPort: 1, hostPort: 80, protocol: UDP}]")
		m.want("second", "host port 80/TCP is taken by pod default/owner")
		m.want("udp", "admitted")
		m.finish(owner)
		m.add("other-address", "", "ports: [{containerPort: 1, hostPort: 80, hostIP: 10.0.0.2}]")
		m.want("second", "admitted")
		m.want("other-address", "admitted")

		m.change(func() {
			m.listeners = []v1.ContainerPort{{HostIP: "127.0.0.53", HostPort: 53, Protocol: v1.ProtocolTCP}}
		})
		m.add("same-address", "", "ports: [{containerPort: 1, hostPort: 53, hostIP: 127.0.0.53}]")
		m.want("same-address", "HostPortTaken: host port 53/TCP is taken: a program")
		m.add("beside", "", "ports: [{containerPort: 1, hostPort: 53}]")
		m.want("beside", "admitted")
	})
}

func affinity(kind, term string) string {
	return fmt.Sprintf("affinity: {%s: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, %s}]}}", kind, term)
}

func TestPodAffinity(t *testing.T) {
	story(t, func(m *machine) {
		const toDB = "labelSelector: {matchLabels: {app: db}}"
		m.add("web", "priority: 5, "+affinity("podAffinity", toDB), "")
		m.want("web", "waits for a pod with the labels app=db")
		db := m.add("db", affinity("podAntiAffinity", "labelSelector: {matchLabels: {app: noisy}}"), "")
		m.want("web", "admitted")
		m.add("noisy", "", "")
		m.want("noisy", "the required pod anti-affinity of pod default/db forbids")
		m.add("shy", affinity("podAntiAffinity", toDB), "")
		m.want("shy", "its required pod anti-affinity forbids running beside pod default/db")
		m.add("elsewhere", affinity("podAntiAffinity", toDB+", namespaces: [other]"), "")
		m.want("elsewhere", "admitted")
		m.add("everywhere", affinity("podAntiAffinity", toDB+", namespaces: [other], namespaceSelector: {}"), "")
		m.want("everywhere", "beside pod default/db")

		relabelled := *db
		relabelled.Labels = nil
		m.observe(&relabelled, v1.PodRunning, false)
		m.want("shy", "admitted")
	})
}

// The counts here are what a waiting crowd costs the other pods.
func TestManyWaitingPodsCostLittle(t *testing.T) {
	story(t, func(m *machine) {
		const crowd = 500
		template := newPod(m.t, "big", "", cpu("1000")+", ports: [{containerPort: 1, hostPort: 80}]")
		for i := range crowd {
			pod := *template
			pod.Name, pod.UID = fmt.Sprint("big", i), types.UID(fmt.Sprint(i))
			m.ask(&pod)
		}
		spent := func(what string, judged, told, looks int) {
			m.t.Helper()
			m.locked(func() {
				if m.judged > judged || m.told > told || m.looks > looks {
					m.t.Errorf("%s: %d judged, %d told, %d looks at the ports; want at most %d, %d, %d", what, m.judged, m.told, m.looks, judged, told, looks)
				}
				m.judged, m.told, m.looks = 0, 0, 0
			})
		}
		spent("arriving", crowd, crowd, crowd)
		time.Sleep(10*listenerPeriod - time.Second)
		spent("waiting", 0, 0, 10)

		web := newPod(m.t, "web", "", cpu("1"))
		m.ask(web)
		m.want("web", "admitted")
		spent("another pod's start", crowd+1, messagesPerSecond, 0)
		for range 10 {
			m.observe(web, v1.PodRunning, false)
		}
		spent("its changes of status", 0, 0, 0)
		time.Sleep(crowd / messagesPerSecond * time.Second)
		for i := range crowd {
			m.want(fmt.Sprint("big", i), "leave 1 of")
		}
	})
}

func TestOnlyAdmitWaitsForTheJudging(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, pod := New(), newPod(t, "web", "", "")
		stuck := func(*v1.Pod) lifecycle.Held { <-t.Context().Done(); return admit }
		go g.Run(t.Context(), Config{Node: testNode(t), Rules: []Rule{stuck}, WithClasses: Classes(func(*v1.Pod) catalog.Catalog { return catalog.Catalog{} }).Apply})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := g.Admit(ctx, pod, func(lifecycle.Held) {}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		g.Observe(desired.Observed{Pod: pod}) // a wait here fails the test as a deadlock
		g.Recheck()
	})
}
