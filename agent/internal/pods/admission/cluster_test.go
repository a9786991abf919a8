package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
)

// joined is a machine in a cluster.
type joined struct {
	*machine
	watched, latest *v1.Node
	preempted       []string
}

func joinedStory(t *testing.T, tell func(*joined)) {
	synctest.Test(t, func(t *testing.T) {
		node := decode[v1.Node](t, `{metadata: {labels: {disk: ssd}}, status: {allocatable: {cpu: 2, memory: 1Gi, pods: 5, a.io/x: 1}},
			spec: {taints: [{key: new, effect: NoSchedule}]}}`)
		j := &joined{machine: &machine{Gate: New(), t: t, state: map[string]string{}}, watched: node, latest: node}
		go j.Run(t.Context(), Config{
			Node: testNode(t), WithClasses: Classes(func(*v1.Pod) (c catalog.Catalog) { return c }).Apply,
			Cluster: Cluster{
				Node:     func() (n *v1.Node) { j.locked(func() { n = j.watched }); return n },
				ReadNode: func(context.Context) (n *v1.Node, _ error) { j.locked(func() { n = j.latest }); return n, nil },
				Rejects:  []Rule{OSRule, AppArmorRule(func() bool { return false })},
				Preempt: func(pod *v1.Pod, _ lifecycle.Rejected) {
					j.locked(func() { j.preempted = append(j.preempted, pod.Name) })
				},
			},
		})
		tell(j)
	})
}

func (j *joined) pod(name, spec, container string) *v1.Pod {
	time.Sleep(time.Second)
	pod := newPod(j.t, name, spec, container)
	pod.Annotations = map[string]string{apitypes.SourceAnnotation: string(desired.Cluster)}
	return pod
}

func (j *joined) call(method func(context.Context, *v1.Pod, func(lifecycle.Held)) error, pod *v1.Pod) *v1.Pod {
	say := func(text string) { j.locked(func() { j.state[pod.Name] = text }) }
	go func() {
		if err := method(j.t.Context(), pod, func(held lifecycle.Held) { say(held.Reason + ": " + held.Message) }); err != nil {
			say(err.Error())
		} else {
			say("admitted")
		}
	}()
	synctest.Wait()
	return pod
}

func (j *joined) bind(name, spec, container string) *v1.Pod {
	return j.call(j.Admit, j.pod(name, spec, container))
}

func (j *joined) report(pod *v1.Pod, status v1.PodStatus, idle bool) {
	seen := *pod
	seen.Status = status
	j.Observe(desired.Observed{Pod: &seen, Origin: desired.Cluster, Idle: idle})
	synctest.Wait()
}

func inPhase(phase v1.PodPhase) v1.PodStatus {
	return v1.PodStatus{Phase: phase, StartTime: new(metav1.Now())}
}

func TestAClustersPodIsRejectedAsByTheKubelet(t *testing.T) {
	const port = "ports: [{containerPort: 80, hostPort: 80}]"
	for _, c := range []struct{ spec, container, want string }{
		{"", cpu("1500m"), "OutOfcpu: Pod was rejected: Node didn't have enough resource: cpu, requested: 1500, used: 1000, capacity: 2000"},
		{"", "resources: {requests: {a.io/x: 2}}", "OutOfa.io/x: "},
		{"", "resources: {requests: {hugepages-2Mi: 2Mi}}", "OutOfhugepages-2Mi: "},
		{"nodeSelector: {disk: hdd}", "", "NodeAffinity: Pod was rejected: Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"},
		{"", port, "NodePorts: Pod was rejected: Predicate NodePorts failed: "},
		{"os: {name: windows}", "", "PodOSNotSupported: "},
		{"securityContext: {appArmorProfile: {type: RuntimeDefault}}", "", "AppArmor: "},
		{"", "resources: {requests: {a.io/other: 2}}", "admitted"},
		{"priorityClassName: theirs, runtimeClassName: theirs", "", "admitted"},
		{"affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack}]}}", "", "admitted"},
	} {
		joinedStory(t, func(j *joined) {
			j.bind("first", "", cpu("1")+", "+port)
			j.bind("second", c.spec, c.container)
			j.want("second", c.want)
		})
	}
}

func TestFilePodsCountAgainstAClustersPods(t *testing.T) {
	joinedStory(t, func(j *joined) {
		for i := range 5 {
			j.add(fmt.Sprint("file", i), "", "")
		}
		j.bind("sixth", "", "")
		j.want("sixth", "OutOfpods: ")
	})
}

func TestTheNodeIsReadAgainBeforeARejection(t *testing.T) {
	joinedStory(t, func(j *joined) {
		j.change(func() { j.latest = j.latest.DeepCopy(); j.latest.Labels["disk"] = "hdd" })
		j.bind("web", "nodeSelector: {disk: hdd}", "")
		j.want("web", "admitted")
	})
}

func TestAnAdmittedPodIsNotJudgedAgain(t *testing.T) {
	joinedStory(t, func(j *joined) {
		j.change(func() { j.watched = nil })
		restored := j.pod("restored", "nodeSelector: {gone: away}", "")
		j.report(restored, inPhase(v1.PodPending), true)
		j.call(j.Admit, restored)
		j.want("restored", "admitted")

		j.bind("new", "", "")
		j.want("new", "waiting for the API server")
		j.change(func() { j.latest.Spec.Taints[0].Effect, j.watched = v1.TaintEffectNoExecute, j.latest })
		j.want("new", "TaintToleration: ")
	})
}

func TestABatchIsAdmittedOldestFirst(t *testing.T) {
	joinedStory(t, func(j *joined) {
		deleted, old, young := j.pod("deleted", "", ""), j.pod("old", "", cpu("2")), j.pod("young", "priority: 9", cpu("2"))
		for _, pod := range []*v1.Pod{deleted, old, young} {
			j.report(pod, v1.PodStatus{}, true)
		}
		j.call(j.Admit, young)
		j.call(j.Admit, old)
		j.report(deleted, v1.PodStatus{Phase: v1.PodFailed}, true)
		j.want("old", "admitted")
		j.want("young", "OutOfcpu")
	})
}

func TestAPodWaitsForOneThatTheSchedulerNoLongerCounts(t *testing.T) {
	joinedStory(t, func(j *joined) {
		done := j.bind("done", "", cpu("2"))
		j.report(done, inPhase(v1.PodSucceeded), false)
		j.bind("next", "", cpu("2"))
		j.want("next", "waiting for other pods to stop")
		j.report(done, inPhase(v1.PodSucceeded), true)
		j.want("next", "admitted")
	})
}

func TestAPodWaitsForOneThatTheAPIServerHasEndedBeforeItsWorkerKnows(t *testing.T) {
	const waits = "waiting for other pods to stop"
	for _, c := range []struct{ listed, want string }{
		{"{metadata: {name: another}}", waits},
		{"{metadata: {name: old, deletionGracePeriodSeconds: 0}}", waits},
		{"{metadata: {name: old}, status: {phase: Failed}}", waits},
		{"{metadata: {name: old, deletionGracePeriodSeconds: 30}}", "OutOfcpu"},
		{"{metadata: {name: old}}", "OutOfcpu"},
	} {
		joinedStory(t, func(j *joined) {
			j.add("file", "", cpu("1"))
			old, listed := j.bind("old", "", cpu("1")), decode[v1.Pod](t, c.listed)
			if listed.Name == old.Name {
				listed.UID = old.UID
			}
			j.Bound(desired.Set{Pods: []desired.Pod{{Written: listed, UID: listed.UID}}})
			j.bind("large", "", cpu("2"))
			j.want("large", "OutOfcpu") // no list has a file's pod
			j.bind("next", "", cpu("1"))
			if j.want("next", c.want); c.want == waits {
				j.report(old, inPhase(v1.PodFailed), true)
				j.want("next", "admitted")
			}
		})
	}
}

func TestACriticalPodPreempts(t *testing.T) {
	const urgent = "priority: 2000000000"
	for _, c := range []struct{ spec, cpu, victims, want string }{
		{urgent, "100m", "small", "admitted"},
		{urgent, "300m", "large", "admitted"},
		{urgent, "700m", "large small", "admitted"},
		{urgent, "900m", "guaranteed", "admitted"},
		{urgent, "1100m", "guaranteed small", "admitted"},
		{urgent, "1900m", "", "OutOfcpu"},
		{urgent + ", nodeSelector: {disk: hdd}", "100m", "", "OutOfcpu"},
		{"priority: 1000", "100m", "", "OutOfcpu"},
	} {
		joinedStory(t, func(j *joined) {
			j.add("file", "", cpu("200m"))
			pods := map[string]*v1.Pod{
				"small": j.bind("small", "", cpu("200m")), "large": j.bind("large", "", cpu("600m")),
				"guaranteed": j.bind("guaranteed", "", "resources: {limits: {cpu: 1, memory: 1Mi}}"),
			}
			j.bind("critical", c.spec, cpu(c.cpu))
			for name := range strings.FieldsSeq(c.victims) {
				j.want("critical", "waiting for other pods to stop")
				j.report(pods[name], inPhase(v1.PodFailed), true)
			}
			j.want("critical", c.want)
			j.locked(func() {
				if got := strings.Join(slices.Sorted(slices.Values(j.preempted)), " "); got != c.victims {
					t.Errorf("%s of CPU preempted %q, want %q", c.cpu, got, c.victims)
				}
			})
		})
	}
}

func TestRoomIsKeptForThePodThatWaitsForIt(t *testing.T) {
	for _, c := range []struct {
		rival     func(*joined)
		want, its string
	}{
		{func(j *joined) { j.add("rival", "", cpu("500m")) }, "admitted", "Insufficient cpu"},
		{func(j *joined) { j.bind("rival", "", cpu("500m")) }, "admitted", "OutOfcpu"},
		{func(j *joined) { j.bind("rival", "", cpu("100m")) }, "admitted", "admitted"},
		{func(j *joined) { j.call(j.Resize, j.pod("rival", "", cpu("500m"))) }, "admitted", "Deferred"},
		{func(j *joined) { j.bind("rival", "priority: 2000001000", cpu("2")) }, "OutOfcpu", "admitted"},
	} {
		joinedStory(t, func(j *joined) {
			quick, slow := j.bind("quick", "", cpu("1")), j.bind("slow", "", cpu("1"))
			j.bind("critical", "priority: 2000000000", cpu("1900m"))
			c.rival(j)
			j.report(quick, inPhase(v1.PodFailed), true)
			j.report(slow, inPhase(v1.PodFailed), true)
			time.Sleep(time.Second)
			j.want("critical", c.want)
			j.want("rival", c.its)
		})
	}
}

func TestKeptRoomIsFreedWhenItsPodIsDeleted(t *testing.T) {
	joinedStory(t, func(j *joined) {
		j.report(j.bind("done", "", cpu("1")), inPhase(v1.PodSucceeded), false)
		ctx, remove := context.WithCancel(j.t.Context())
		j.call(func(_ context.Context, pod *v1.Pod, held func(lifecycle.Held)) error { return j.Admit(ctx, pod, held) }, j.pod("next", "", cpu("2")))
		j.add("file", "", cpu("1"))
		j.want("file", "Insufficient cpu")
		remove()
		synctest.Wait()
		j.want("file", "admitted")
	})
}

func TestAResizeWaitsForRoomAndIsThenCounted(t *testing.T) {
	joinedStory(t, func(j *joined) {
		other := j.bind("other", "", cpu("1"))
		j.bind("web", "", cpu("1"))
		j.call(j.Resize, j.pod("web", "", cpu("3")))
		j.want("web", "Infeasible: Node didn't have enough capacity: cpu, requested: 3000, capacity: 2000")
		j.call(j.Resize, j.pod("web", "", cpu("2")))
		j.want("web", "Deferred: Node didn't have enough resource: cpu, requested: 2000, used: 1000")
		j.report(other, inPhase(v1.PodFailed), true)
		j.want("web", "admitted")
		j.bind("late", "", cpu("1"))
		j.want("late", "OutOfcpu")
	})
}
