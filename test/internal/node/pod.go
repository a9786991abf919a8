package node

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// A Pod is a manifest that the test wrote, in the default namespace.
type Pod struct {
	Spec *v1.Pod // change it and call Save to edit the file
	node *Node

	source    Source // nil for a manifest
	namespace string // empty for a manifest
}

// A Source holds pods in place of the manifest folder, and reports on them in place of the agent.
type Source interface {
	Save(*v1.Pod)
	Remove(*v1.Pod)
	Find(*v1.Pod) ([]v1.Pod, error) // the pod of that name, or none
	Events(*v1.Pod) []v1.Event
}

// PrepareIn is Prepare for a pod that source holds.
func (n *Node) PrepareIn(source Source, spec *v1.Pod) *Pod {
	n.Helper()
	return n.prepare(&Pod{Spec: spec.DeepCopy(), node: n, source: source, namespace: spec.Namespace})
}

// OnAgent returns the same pod as the agent reports it, whatever its source.
func (p *Pod) OnAgent() *Pod { return &Pod{Spec: p.Spec, node: p.node, namespace: p.namespace} }

func (p *Pod) tryList() ([]v1.Pod, error) {
	if p.source != nil {
		return p.source.Find(p.Spec)
	}
	return p.node.pods()
}

func (p *Pod) list() []v1.Pod {
	p.node.Helper()
	all, err := p.tryList()
	p.node.Must(err)
	return all
}

// Apply writes the pod's manifest, after Prepare.
func (n *Node) Apply(spec *v1.Pod) *Pod {
	n.Helper()
	p := n.Prepare(spec)
	p.Save()
	return p
}

// Prepare gives every container the pod's shared folder at TraceMount. It writes no manifest yet.
func (n *Node) Prepare(spec *v1.Pod) *Pod {
	n.Helper()
	return n.prepare(&Pod{Spec: spec.DeepCopy(), node: n})
}

func (n *Node) prepare(p *Pod) *Pod {
	n.Helper()
	if _, err := os.Stat(p.Dir() + "/" + traceFile); err != nil { // else this is another version of the pod
		p.Set(traceFile)
	}
	n.Must(os.Chmod(p.Dir()+"/"+traceFile, 0o666)) // not every container runs as root
	pod := &p.Spec.Spec
	pod.Volumes = append(pod.Volumes, v1.Volume{
		Name: "trace", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: p.Dir()}},
	})
	for _, containers := range [][]v1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			containers[i].VolumeMounts = append(containers[i].VolumeMounts, v1.VolumeMount{Name: "trace", MountPath: TraceMount})
		}
	}
	return p
}

// File is the path of the pod's manifest.
func (p *Pod) File() string { return ManifestDir + "/" + p.Spec.Name + ".yaml" }

// Save writes Spec to the manifest, atomically.
func (p *Pod) Save() {
	p.node.Helper()
	if p.source != nil {
		p.source.Save(p.Spec)
		return
	}
	text, err := yaml.Marshal(p.Spec)
	p.node.Must(err)
	draft := filepath.Join(filepath.Dir(ManifestDir), p.Spec.Name+".draft")
	p.node.WriteFile(draft, string(text))
	p.node.Must(os.Rename(draft, p.File()))
}

// Remove deletes the manifest.
func (p *Pod) Remove() {
	p.node.Helper()
	if p.source != nil {
		p.source.Remove(p.Spec)
		return
	}
	p.node.Must(os.Remove(p.File()))
}

// RemoveAllPods deletes every manifest, and waits until the agent lists no pod.
func (n *Node) RemoveAllPods() {
	n.Helper()
	files, err := filepath.Glob(ManifestDir + "/*")
	n.Must(err)
	for _, file := range files {
		n.Must(os.RemoveAll(file))
	}
	n.Wait("every pod to go", func() bool { return len(n.Pods()) == 0 })
}

// Get decodes the API's answer to a GET of path.
func Get[T any](path string) (T, error) { return getBelow[T]("", path) }

func getBelow[T any](root, path string) (T, error) {
	return getJSON[T](&http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", root+RunDir+"/podherd.sock")
		},
	}, "http://localhost"+path)
}

func getJSON[T any](transport *http.Transport, url string) (answer T, err error) {
	client := http.Client{Timeout: Timeout, Transport: transport}
	response, err := client.Get(url)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("GET %s: %s", url, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}

func (m *machine) pods() ([]v1.Pod, error) {
	if m.kubelet {
		return staticPods()
	}
	list, err := getBelow[v1.PodList](m.root, "/api/v1/pods")
	return list.Items, err
}

// Pods returns every pod that the agent lists.
func (n *Node) Pods() []v1.Pod {
	n.Helper()
	all, err := n.pods()
	n.Must(err)
	return all
}

// A State is a pod as the agent reported it once.
type State struct{ v1.Pod }

// Container returns a container's status, or an empty one.
func (s State) Container(name string) v1.ContainerStatus {
	for _, status := range slices.Concat(s.Status.InitContainerStatuses, s.Status.ContainerStatuses) {
		if status.Name == name {
			return status
		}
	}
	return v1.ContainerStatus{}
}

// Is reports whether a condition is true.
func (s State) Is(condition v1.PodConditionType) bool {
	return slices.ContainsFunc(s.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == condition && c.Status == v1.ConditionTrue
	})
}

func (p *Pod) isNamed(namespace, name string) bool {
	return name == p.Spec.Name && (p.namespace == "" || namespace == p.namespace)
}

func (p *Pod) find(among []v1.Pod) (State, bool) {
	for _, pod := range among {
		if p.isNamed(pod.Namespace, pod.Name) {
			return State{pod}, true
		}
	}
	return State{}, false
}

// WaitFor returns the first state of the pod that matches. what completes "waiting for".
func (p *Pod) WaitFor(what string, matches func(State) bool) State {
	p.node.Helper()
	var state State
	if !eventually(func() (listed bool) {
		state, listed = p.find(p.list())
		return listed && matches(state)
	}) {
		p.fatalf("gave up waiting for %s", what)
	}
	return state
}

// State returns the pod as it is now, once it is listed.
func (p *Pod) State() State {
	p.node.Helper()
	return p.WaitFor("it to be listed", func(State) bool { return true })
}

// WaitReady waits for the Ready condition.
func (p *Pod) WaitReady() State {
	p.node.Helper()
	return p.WaitFor("Ready", func(s State) bool { return s.Is(v1.PodReady) })
}

// WaitPhase waits for a phase.
func (p *Pod) WaitPhase(phase v1.PodPhase) State {
	p.node.Helper()
	return p.WaitFor(string(phase), func(s State) bool { return s.Status.Phase == phase })
}

// WaitWaiting waits until a container is waiting for one of the reasons.
func (p *Pod) WaitWaiting(container string, reasons ...string) State {
	p.node.Helper()
	return p.WaitFor(fmt.Sprint(container, " to wait with ", reasons), func(s State) bool {
		waiting := s.Container(container).State.Waiting
		return waiting != nil && slices.Contains(reasons, waiting.Reason)
	})
}

// WaitRestarted waits until a container is running after exactly count restarts.
func (p *Pod) WaitRestarted(container string, count int32) State {
	p.node.Helper()
	return p.WaitFor(fmt.Sprintf("%s to run after %d restarts", container, count), func(s State) bool {
		status := s.Container(container)
		return status.RestartCount == count && status.State.Running != nil
	})
}

// WaitGone waits until the agent no longer lists the pod.
func (p *Pod) WaitGone() {
	p.node.Helper()
	if !eventually(func() bool { _, listed := p.find(p.list()); return !listed }) {
		p.fatalf("gave up waiting for it to go")
	}
}

// Events returns the events of every incarnation of the pod.
func (p *Pod) Events() []v1.Event {
	p.node.Helper()
	if p.source != nil {
		return p.source.Events(p.Spec)
	}
	list, err := Get[v1.EventList]("/api/v1/events")
	p.node.Must(err)
	return slices.DeleteFunc(list.Items, func(e v1.Event) bool { return !p.isNamed(e.InvolvedObject.Namespace, e.InvolvedObject.Name) })
}

// WaitEvent waits for an event with the reason, whose message contains text.
func (p *Pod) WaitEvent(reason, text string) (found v1.Event) {
	p.node.Helper()
	if !eventually(func() bool {
		return slices.ContainsFunc(p.Events(), func(e v1.Event) bool {
			found = e
			return e.Reason == reason && strings.Contains(e.Message, text)
		})
	}) {
		p.fatalf("gave up waiting for the event %s with %q", reason, text)
	}
	return found
}

// fatalf ends the test, and shows the pod's trace and status.
func (p *Pod) fatalf(format string, args ...any) {
	p.node.Helper()
	all, _ := p.tryList() // the agent may be down
	state, _ := p.find(all)
	status, _ := yaml.Marshal(state.Status)
	p.node.Fatalf("pod %s: %s\ntrace:\n%sstatus:\n%s", p.Spec.Name, fmt.Sprintf(format, args...),
		lastLines(p.node.ReadFile(p.Dir()+"/"+traceFile), 40), status)
}
