package rules_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/source/workloads/rules"
)

// tester is what stories and property tests have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// node plays the supervisor, in virtual time. Its pods do only what the story says.
type node struct {
	tester
	object  catalog.Object
	saved   []byte // each decision starts from the stored form
	now     rules.Timestamp
	stopped bool
	pods    map[types.UID]*v1.Pod
	out     rules.Output
	events  []string
	uids    int
}

func newNode(t tester) *node {
	return &node{tester: t, pods: map[types.UID]*v1.Pod{}, now: rules.Timestamp{Wall: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), Boot: "first"}}
}

// apply sets the workload, an object called "x". spec is the inside of a YAML flow mapping.
func (n *node) apply(kind, image, spec string) {
	n.Helper()
	template := fmt.Sprintf("{metadata: {labels: {app: x}}, spec: {containers: [{name: app, image: %s}]", image)
	group, body := "apps", "selector: {matchLabels: {app: x}}, template: "+template+"}}"
	switch kind {
	case "Job":
		group, body = "batch", "template: "+template+", restartPolicy: Never}}"
	case "CronJob":
		group, body = "batch", "jobTemplate: {spec: {template: "+template+", restartPolicy: Never}}}}"
	}
	text := fmt.Sprintf("{apiVersion: %s/v1, kind: %s, metadata: {name: x}, spec: {%s, %s}}", group, kind, body, spec)
	if objects[text] == nil {
		parsed := manifest.Parse("x.yaml", []byte(text))
		if len(parsed.Objects) != 1 {
			n.Fatalf("%v", parsed.Errors)
		}
		objects[text] = parsed.Objects[0].Value
	}
	n.object = objects[text]
	n.decide()
}

// objects spares the property test from parsing one text again and again. No test here is parallel.
var objects = map[string]catalog.Object{}

func (n *node) newUID() types.UID {
	n.uids++
	return types.UID(fmt.Sprintf("%06d", n.uids))
}

func (n *node) updateRecord(change func(*rules.Record)) {
	r := &rules.Record{Key: rules.KeyOf(n.object)}
	if err := json.Unmarshal(n.saved, r); n.saved != nil && (err != nil || r.Check() != nil) {
		n.Fatalf("the record does not open: %v, %v", err, r.Check())
	}
	change(r)
	n.saved, _ = json.Marshal(r)
}

// decide goes on until the pods are as wanted.
func (n *node) decide() {
	for changed := true; changed; {
		n.updateRecord(func(r *rules.Record) {
			n.out = rules.Decide(n.object, r, rules.Input{
				Now: n.now, Pods: n.pods, Stopped: n.stopped, NewUID: n.newUID,
				Config: func(types.UID) string { return "" }, NodeMismatch: func(*v1.Pod) string { return "" },
			})
		})
		for _, e := range n.out.Events {
			n.events = append(n.events, e.Reason)
		}
		changed = false
		for uid, pod := range n.pods {
			if pod.DeletionTimestamp == nil && !slices.ContainsFunc(n.out.Wanted, func(w *v1.Pod) bool { return w.UID == uid }) {
				pod.DeletionTimestamp, changed = &metav1.Time{Time: n.now.Wall}, true
			}
		}
		for _, w := range n.out.Wanted {
			if !slices.ContainsFunc(n.all(), func(pod *v1.Pod) bool { return pod.Name == w.Name }) {
				pod := w.DeepCopy()
				pod.CreationTimestamp, pod.Status.Phase = metav1.NewTime(n.now.Wall), v1.PodPending
				n.pods[pod.UID], changed = pod, true
			}
		}
	}
}

// advance lets time go by, deciding only when that was asked for.
func (n *node) advance(d time.Duration) {
	for ; d > 0 && n.out.Wait <= d; n.decide() {
		d -= n.out.Wait
		n.now.Wall, n.now.Mono = n.now.Wall.Add(n.out.Wait), n.now.Mono+n.out.Wait
	}
	n.now.Wall, n.now.Mono, n.out.Wait = n.now.Wall.Add(d), n.now.Mono+d, n.out.Wait-d
}

// reboot has the machine off for a while. Its pods come back unready.
func (n *node) reboot(off time.Duration) {
	n.now = rules.Timestamp{Wall: n.now.Wall.Add(off), Boot: string(n.newUID())}
	for _, pod := range n.pods {
		pod.Status.Conditions = nil
	}
	n.updateRecord(func(r *rules.Record) { rules.Resume(r, n.pods, n.newUID) })
	n.decide()
}

func (n *node) all() []*v1.Pod {
	return slices.SortedFunc(maps.Values(n.pods), func(a, b *v1.Pod) int { return strings.Compare(string(a.UID), string(b.UID)) })
}

// live returns the pods that have neither ended nor been told to stop, oldest first.
func (n *node) live() []*v1.Pod {
	return slices.DeleteFunc(n.all(), func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil || desired.Finished(pod) })
}

func imageOf(pod *v1.Pod) string { return pod.Spec.Containers[0].Image }
func isReady(pod *v1.Pod) bool   { return len(pod.Status.Conditions) > 0 }

func (n *node) ready(pods ...*v1.Pod) {
	for _, pod := range pods {
		if !isReady(pod) {
			pod.Status.Phase = v1.PodRunning
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.NewTime(n.now.Wall)}}
		}
	}
	n.decide()
}

func (n *node) exit(pod *v1.Pod, code int32) {
	pod.Status = v1.PodStatus{Phase: v1.PodFailed, ContainerStatuses: []v1.ContainerStatus{{Name: "app"}}}
	if pod.Status.ContainerStatuses[0].State.Terminated = (&v1.ContainerStateTerminated{ExitCode: code}); code == 0 {
		pod.Status.Phase = v1.PodSucceeded
	}
	n.decide()
}

// finishStops lets the pods that were told to stop go.
func (n *node) finishStops() {
	maps.DeleteFunc(n.pods, func(_ types.UID, pod *v1.Pod) bool { return pod.DeletionTimestamp != nil })
	n.decide()
}

// settle lets every pod come up and every stop finish, until nothing changes.
func (n *node) settle() {
	for before := -1; before != len(n.events); {
		before = len(n.events)
		n.finishStops()
		n.ready(n.live()...)
	}
}

// wantPods wants the live pods' images, oldest first, with "+" after those that are ready.
func (n *node) wantPods(want string) {
	n.Helper()
	var got []string
	for _, pod := range n.live() {
		text := imageOf(pod)
		if pod.Spec.Hostname != "" {
			text = pod.Spec.Hostname + ":" + text
		}
		got = append(got, text+map[bool]string{true: "+"}[isReady(pod)])
	}
	wantSame(n, "pods", strings.Join(got, " "), want)
}

func (n *node) count(reason string) int {
	return len(slices.DeleteFunc(slices.Clone(n.events), func(r string) bool { return r != reason }))
}

func wantSame[T comparable](n *node, what string, got, want T) {
	n.Helper()
	if got != want {
		n.Fatalf("%s: got %v, want %v\nevents: %v", what, got, want, n.events)
	}
}

func served[T catalog.Object](n *node) T {
	object, _ := n.out.APIObjects[0].(T)
	return object
}
