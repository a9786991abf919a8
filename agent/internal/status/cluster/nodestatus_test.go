package cluster

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"
)

func nodeWithStatus(t *testing.T, status string) *v1.Node {
	t.Helper()
	var node v1.Node
	if err := yaml.UnmarshalStrict([]byte(status), &node.Status); err != nil {
		t.Fatal(err)
	}
	return &node
}

func TestNodeStatusKeepsWhatOthersWroteAndSettles(t *testing.T) {
	self := nodeWithStatus(t, `
capacity: {cpu: 2}
allocatable: {cpu: 1}
addresses: [{type: InternalIP, address: 192.0.2.1}, {type: InternalIP, address: "2001:db8::1"}]
conditions: [{type: NetworkUnavailable, status: "True"}, {type: DiskPressure, status: "False"}, {type: Ready, status: "True", reason: KubeletReady}]`)
	remote := nodeWithStatus(t, `
capacity: {cpu: 4, hugepages-2Mi: 2Mi, example.com/new: 3}
allocatable: {cpu: 4, hugepages-2Mi: 2Mi, example.com/old: 1}
addresses: [{type: InternalIP, address: 192.0.2.9}]
images: [{names: [app]}]
conditions:
- {type: NetworkUnavailable, status: "False"}
- {type: DiskPressure, status: "False", lastTransitionTime: "2020-01-01T00:00:00Z"}
- {type: Ready, status: Unknown, reason: NodeStatusUnknown}`)
	want := nodeWithStatus(t, `
capacity: {cpu: 2, example.com/new: 3}
allocatable: {cpu: 1, example.com/new: 3}
addresses: [{type: InternalIP, address: 192.0.2.1}, {type: InternalIP, address: "2001:db8::1"}]
images: [{names: [app]}]
conditions:
- {type: NetworkUnavailable, status: "False"}
- {type: DiskPressure, status: "False", lastTransitionTime: "2020-01-01T00:00:00Z", lastHeartbeatTime: "2030-01-01T00:00:00Z"}
- {type: Ready, status: "True", reason: KubeletReady, lastTransitionTime: "2030-01-01T00:00:00Z", lastHeartbeatTime: "2030-01-01T00:00:00Z"}`)

	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	status, changed := nodeStatusFor(self, remote, now)
	patch, patchErr := status.patch()
	before, _ := json.Marshal(remote)
	after, err := strategicpatch.StrategicMergePatch(before, patch, remote)
	var got v1.Node
	if !changed || patchErr != nil || err != nil || json.Unmarshal(after, &got) != nil || !equality.Semantic.DeepEqual(got.Status, want.Status) {
		t.Fatalf("changed: %v, errors: %v and %v, result: %s", changed, patchErr, err, after)
	}
	if _, changed := nodeStatusFor(self, &got, now.Add(time.Minute)); changed {
		t.Error("the status would be written again")
	}
}

func TestLabelsThatANodeMayNotSet(t *testing.T) {
	allowed, refused := splitLabels(map[string]string{
		"disk": "", "kubernetes.io": "", "example.com/a": "", "notkubernetes.io/a": "", "a.node.kubernetes.io/b": "", v1.LabelTopologyZone: "",
		"node-role.kubernetes.io/worker": "", "k8s.io/a": "", "kubernetes.io/role": "",
	})
	if got := fmt.Sprint(len(allowed), refused); got != "6 [k8s.io/a kubernetes.io/role node-role.kubernetes.io/worker]" {
		t.Errorf("got %s", got)
	}
}
