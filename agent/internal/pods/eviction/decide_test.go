package eviction

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"podherd/agent/internal/node"
	"podherd/lifecycle"
	"podherd/runtime"
)

const mi = 1 << 20

func specOf(t *testing.T, name, spec string) *v1.Pod {
	t.Helper()
	pod := &v1.Pod{}
	pod.Namespace, pod.Name, pod.UID = "default", name, types.UID(name)
	if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	return pod
}

// using returns a pod that has the same use and request of memory and of its emptyDir.
func using(name string, priority int32, use, request int64) Pod {
	amount := *resource.NewQuantity(request, resource.BinarySI)
	pod := &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{
		Name: "app", Resources: v1.ResourceRequirements{Requests: v1.ResourceList{v1.ResourceMemory: amount, v1.ResourceEphemeralStorage: amount}},
	}}}}
	pod.Namespace, pod.Name, pod.UID = "default", name, types.UID(name)
	return Pod{Pod: pod, Priority: priority, Memory: use, PIDs: use, Storage: runtime.StorageUsage{EmptyDirs: map[string]runtime.DiskUsage{"tmp": {Bytes: use, Inodes: use}}}}
}

func reading(signal Signal, available, capacity int64) Reading {
	return Reading{Signal: signal, Amount: node.Amount{Available: available, Capacity: capacity}, EmptyDirs: true, Layers: true, Logs: true}
}

func evicted(d Decision) string {
	var names []string
	for _, e := range d.Evictions {
		names = append(names, e.Pod.Name)
	}
	return strings.Join(names, " ")
}

func TestDecideKeepsItsPromises(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		policy, signal := rapid.SampledFrom([]Policy{Standalone, Kubernetes}).Draw(t, "policy"), rapid.SampledFrom([]Signal{Memory, NodeFS}).Draw(t, "signal")
		threshold := rapid.Int64Range(1, 500).Draw(t, "threshold")
		policy.Thresholds = []Threshold{{Signal: signal, Quantity: threshold}}
		var pods []Pod
		var byPods int64
		requests := map[string]int64{}
		for i := range rapid.IntRange(0, 8).Draw(t, "pods") {
			name := fmt.Sprint("p", i)
			requests[name] = rapid.SampledFrom([]int64{0, 0, 50, 300}).Draw(t, "request")
			pod := using(name, rapid.SampledFrom([]int32{-5, 0, 0, 1000, criticalPriority}).Draw(t, "priority"), rapid.Int64Range(0, 400).Draw(t, "use"), requests[name])
			pods, byPods = append(pods, pod), byPods+pod.Memory
		}
		available, byOthers := rapid.Int64Range(0, 600).Draw(t, "available"), rapid.Int64Range(1, 5000).Draw(t, "used by others")
		s := Snapshot{Readings: []Reading{reading(signal, available, available+byPods+byOthers)}, Pods: pods}
		d, missing := policy.Decide(Decision{}, s), threshold-available
		excess := func(p Pod) int64 { return p.Memory - requests[p.Name] }
		large := func(p Pod) bool { return p.Memory >= max(missing, threshold/2, (byPods+byOthers)/4) }

		if _, raised := d.Pressure[signal.condition()]; raised != (missing > 0) || len(d.Evictions) > 1 || missing <= 0 && len(d.Evictions) > 0 {
			t.Fatalf("with %d missing: condition %t, evicted %q", missing, raised, evicted(d))
		}
		if s.Pods = rapid.Permutation(pods).Draw(t, "order"); !reflect.DeepEqual(policy.Decide(Decision{}, s), d) {
			t.Fatal("the decision depends on the order of the pods")
		}
		if len(d.Evictions) == 0 {
			for _, p := range pods {
				if missing > 0 && !p.critical() && (!policy.OnlyIfRelieves || excess(p) > 0 && large(p)) {
					t.Fatalf("%s was spared", p.Name)
				}
			}
			return
		}
		victim := &pods[slices.IndexFunc(pods, func(p Pod) bool { return p.Name == evicted(d) })]
		switch {
		case victim.critical() || d.Evictions[0].Final != policy.Final:
			t.Fatalf("got %+v of a pod with priority %d", d.Evictions[0].Evicted, victim.Priority)
		case policy.OnlyIfRelieves && (excess(*victim) <= 0 || victim.Memory < max(missing, (byPods+byOthers)/4) && (byPods < missing || byPods < 3*byOthers)):
			t.Fatalf("%s is not the cause of the shortage", victim.Name)
		}
		for _, p := range pods {
			over, victimOver := excess(p) > 0, excess(*victim) > 0
			before := over && !victimOver || over == victimOver && (p.Priority < victim.Priority || p.Priority == victim.Priority && excess(p) > excess(*victim))
			if before && !p.critical() && (!policy.OnlyIfRelieves || large(*victim) && p.Memory >= victim.Memory) {
				t.Fatalf("%s should go before %s", p.Name, victim.Name)
			}
		}
		victim.Evicted, s.Pods = &d.Evictions[0].Evicted, pods
		if next := policy.Decide(d, s); len(next.Evictions) > 0 {
			t.Fatalf("%s is evicted before %s has been cleaned up", evicted(next), victim.Name)
		}
		s.Now, s.Pods = time.Second, slices.DeleteFunc(pods, Pod.evictedForPressure)
		if next := policy.Decide(d, s); policy.OnlyIfRelieves && len(next.Evictions) > 0 {
			t.Fatalf("%s is evicted a second after %s", evicted(next), evicted(d))
		}
	})
}

func TestWhoIsEvicted(t *testing.T) {
	var replicas []Pod
	for i := range int64(12) {
		replicas = append(replicas, using(fmt.Sprint("r", i), 0, (60+i)*mi, 0))
	}
	small, hog := using("small", -1, 5*mi, 0), using("hog", 0, 300*mi, 0)
	talker := Pod{Pod: using("talker", 0, 0, 0).Pod, Storage: runtime.StorageUsage{Logs: map[string]runtime.DiskUsage{"app": {Bytes: 300 * mi}}}}
	images := reading(ImageFS, 0, 1000*mi)
	images.EmptyDirs = false
	for name, c := range map[string]struct {
		reading                Reading
		pods                   []Pod
		standalone, kubernetes string
	}{
		"a hog":                        {reading(NodeFS, 99*mi, 1000*mi), []Pod{small, hog}, "hog", "small"},
		"something else, by a little":  {reading(NodeFS, 99*mi, 1000*mi), []Pod{small}, "", "small"},
		"something else, to the brim":  {reading(NodeFS, 0, 1000*mi), replicas[:3], "", "r2"},
		"replicas together":            {reading(NodeFS, 0, 1000*mi), replicas, "r11", "r11"},
		"within its request":           {reading(Memory, 0, 1000*mi), []Pod{using("db", 0, 900*mi, 950*mi)}, "", "db"},
		"logs, which would stay":       {reading(NodeFS, 0, 1000*mi), []Pod{talker}, "", "talker"},
		"a hog on another filesystem":  {images, []Pod{hog}, "", "hog"},
		"a large disk with room":       {reading(NodeFS, 50_000*mi, 1_000_000*mi), []Pod{hog}, "", "hog"},
		"a filesystem without inodes":  {reading(NodeInodes, 0, 0), []Pod{hog}, "", ""},
		"inodes":                       {reading(NodeInodes, 10, 10_000), []Pod{using("few", 0, 20, 0), using("many", 0, 9000, 0)}, "many", "many"},
		"processes, unset on clusters": {reading(PIDs, 10, 10_000), []Pod{using("forks", 0, 9000, 0)}, "forks", ""},
	} {
		s := Snapshot{Readings: []Reading{c.reading}, Pods: c.pods}
		if alone, joined := evicted(Standalone.Decide(Decision{}, s)), evicted(Kubernetes.Decide(Decision{}, s)); alone != c.standalone || joined != c.kubernetes {
			t.Errorf("%s: evicted %q and %q, want %q and %q", name, alone, joined, c.standalone, c.kubernetes)
		}
	}
}

func TestSoftThresholdWaitsAndTheConditionLingers(t *testing.T) {
	settings := DefaultSettings()
	settings.Soft, settings.SoftGracePeriod = map[string]string{"memory.available": "50%"}, map[string]string{"memory.available": "1m"}
	policy, err := settings.Apply(Standalone)
	if err != nil {
		t.Fatal(err)
	}
	var d Decision
	for _, step := range []struct {
		second, available int64
		want              string
	}{
		{0, 400, "pressure"}, {50, 400, "pressure"}, {55, 600, "pressure"}, {60, 400, "pressure"}, {110, 400, "pressure"},
		{120, 400, "pressure, grace 30s"}, {130, 50, "pressure, grace 5s"}, {150, 900, "pressure"}, {160, 900, ""},
	} {
		d = policy.Decide(d, Snapshot{Now: time.Duration(step.second) * time.Second, Readings: []Reading{reading(Memory, step.available*mi, 1000*mi)}, Pods: []Pod{using("hog", 0, 300*mi, 0)}})
		got := strings.Repeat("pressure", len(d.Pressure))
		for _, e := range d.Evictions {
			got += fmt.Sprint(", grace ", e.MaxGrace)
		}
		if got != step.want {
			t.Errorf("at %d s: got %q, want %q", step.second, got, step.want)
		}
	}
}

func TestStorageLimits(t *testing.T) {
	spec := specOf(t, "web", `{volumes: [{name: tmp, emptyDir: {sizeLimit: 20Mi}}], containers: [
  {name: app, resources: {limits: {ephemeral-storage: 15Mi}}}, {name: proxy, resources: {limits: {ephemeral-storage: 15Mi}}}]}`)
	for _, c := range []struct {
		tmp, layer, logs int64
		want             string
	}{
		{20, 5, 5, ""},
		{21, 50, 0, `Usage of EmptyDir volume "tmp" exceeds the limit "20Mi". It was using 21Mi.`},
		{20, 6, 5, `Pod ephemeral local storage usage exceeds the total limit of containers 30Mi. It was using 31Mi, with 20Mi in emptyDir "tmp".`},
		{0, 10, 6, `Container app exceeded its local ephemeral storage limit "15Mi". It was using 16Mi, with 6Mi in its logs.`},
	} {
		one := func(name string, size int64) map[string]runtime.DiskUsage {
			return map[string]runtime.DiskUsage{name: {Bytes: size * mi}}
		}
		pod := Pod{Pod: spec, Priority: criticalPriority, Storage: runtime.StorageUsage{EmptyDirs: one("tmp", c.tmp), Layers: one("app", c.layer), Logs: one("app", c.logs)}}
		got := ""
		for _, e := range Standalone.Decide(Decision{}, Snapshot{Pods: []Pod{pod}}).Evictions {
			got += e.Message
		}
		if joined := evicted(Kubernetes.Decide(Decision{}, Snapshot{Pods: []Pod{pod}})); got != c.want || joined != "" {
			t.Errorf("got %q, want %q; Kubernetes evicts %q", got, c.want, joined)
		}
		pod.Priority, got = 0, ""
		for _, e := range Kubernetes.Decide(Decision{}, Snapshot{Pods: []Pod{pod}}).Evictions {
			got += e.Message
		}
		if want, _, _ := strings.Cut(c.want, "It was using"); got != want {
			t.Errorf("Kubernetes says %q, want %q", got, want)
		}
	}
}

func TestAdmissionUnderPressure(t *testing.T) {
	memory, disk := []v1.NodeConditionType{v1.NodeMemoryPressure}, []v1.NodeConditionType{v1.NodeDiskPressure}
	bestEffort := Pod{Pod: specOf(t, "a", "containers: [{name: app}]")}
	tolerant := Pod{Pod: specOf(t, "b", "{containers: [{name: app}], tolerations: [{operator: Exists}]}")}
	for i, c := range []struct {
		pod        Pod
		conditions []v1.NodeConditionType
		admitted   bool
	}{
		{bestEffort, nil, true}, {bestEffort, memory, false}, {tolerant, memory, true}, {using("c", 0, 0, mi), memory, true},
		{tolerant, disk, false}, {using("d", criticalPriority, 0, 0), disk, true},
	} {
		if held := Kubernetes.Admits(c.pod, c.conditions); (held == lifecycle.Held{}) != c.admitted || Standalone.Admits(c.pod, c.conditions) != (lifecycle.Held{}) {
			t.Errorf("case %d: Kubernetes says %+v, and Standalone %+v", i, held, Standalone.Admits(c.pod, c.conditions))
		}
	}
}

func TestSettings(t *testing.T) {
	policy, err := Settings{Hard: map[string]string{"memory.available": "0", "nodefs.available": "20%"}}.Apply(Standalone)
	reserved := policy.Reserved(v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi"), v1.ResourceEphemeralStorage: resource.MustParse("100Gi")})
	if got := fmt.Sprint(len(policy.Thresholds), reserved.Memory(), reserved.StorageEphemeral(), err); got != "6 0 20Gi <nil>" {
		t.Errorf("thresholds, reserved memory and disk, and the error are %s", got)
	}
	for want, settings := range map[string]Settings{
		"none of the signals":            {Hard: map[string]string{"memory": "1Gi"}},
		`not "120%"`:                     {Hard: map[string]string{"nodefs.available": "120%"}},
		`not "-1Gi"`:                     {Soft: map[string]string{"nodefs.available": "-1Gi"}},
		"must give pid.available":        {Soft: map[string]string{"pid.available": "10"}},
		"which --eviction-soft does not": {SoftGracePeriod: map[string]string{"pid.available": "1m"}},
		"cannot be negative":             {MaxPodGracePeriod: -1},
	} {
		if err := settings.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
