package eviction

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/internal/apitypes"
)

func TestEachPodIsEvictedByItsOwnPolicy(t *testing.T) {
	policy := Kubernetes.WithFiles(Standalone)
	ofCluster := func(pod Pod) Pod {
		pod.Annotations = map[string]string{apitypes.SourceAnnotation: string(desired.Cluster)}
		pod.Spec.Containers[0].Name, pod.ContainerMemory = "app", map[string]int64{"app": pod.Memory}
		return pod
	}
	hog := using("file", 0, 900*mi, 0)
	hog.Storage.EmptyDirs = nil
	const low = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 50Mi. "
	for _, c := range []struct {
		pods []Pod
		want string
	}{
		{[]Pod{using("file", 0, 20*mi, 0)}, ""},
		{[]Pod{ofCluster(using("critical", criticalPriority, 900*mi, 0))}, ""},
		{[]Pod{using("file", 0, 20*mi, 0), ofCluster(using("own", 0, 10*mi, 0))}, "own true " + low + "Container app was using 10Mi, request is 0, has larger consumption of memory. "},
		{[]Pod{hog, ofCluster(using("own", 0, 10*mi, 0))}, "file false " + low + "The pod was using 900Mi, request is 0."},
	} {
		var got string
		for _, e := range policy.Decide(Decision{}, Snapshot{Readings: []Reading{reading(Memory, 50*mi, 1000*mi)}, Pods: c.pods}).Evictions {
			got += fmt.Sprintf("%s %v %s", e.Pod.UID, e.Final, e.Message)
		}
		if got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
	disk, pod := []v1.NodeConditionType{v1.NodeDiskPressure}, using("a", 0, 0, 0)
	if policy.Admits(pod, disk).Reason != "" || policy.Admits(ofCluster(pod), disk).Reason != "Evicted" {
		t.Error("only the cluster's pod should be refused")
	}
}
