package devices

import (
	"os"
	"reflect"
	"testing"
	"testing/synctest"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/state"
	"podherd/runtime"
)

// testdata/format1 has a plugin's devices, a CDI spec's, and a pod whose record was lost.
// Every later release must open it, so never edit it: add a sample for a new format.

var sampleGrants = map[types.UID][]grant{
	"trainer": {{Container: "app", Resource: gpu, Devices: []device{{ID: "a", NUMANodes: []int64{1}}}, PreStart: true, Edits: runtime.DeviceEdits{
		Env: map[string]string{"GPUS": "a"}, Annotations: map[string]string{"vendor.com/mode": "fast"}, CDINames: []string{"vendor.com/gpu=a"},
		Mounts: []runtime.DeviceMount{{HostPath: "/opt/vendor", ContainerPath: "/vendor", ReadOnly: true}},
		Nodes:  []runtime.DeviceNode{{HostPath: "/dev/gpu1", ContainerPath: "/dev/gpu0", Permissions: "rw"}},
	}}},
	"camera": {{
		Container: "app", Resource: "vendor.com/video", Devices: []device{{ID: "front", Aliases: []string{"0", "front"}}},
		Edits: runtime.DeviceEdits{CDINames: []string{"vendor.com/video=front"}},
	}},
}

func TestSampleKeepsItsDevices(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/format1")); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		m := open(t, dir, user("trainer"))
		if got, all := m.snapshot(), (saved{
			Format: state.Format, Plugins: map[v1.ResourceName]bool{gpu: true, "vendor.com/old": false}, Pods: sampleGrants, Lost: map[types.UID]bool{"forgotten": true},
		}); !reflect.DeepEqual(got, all) {
			t.Errorf("got %+v, want %+v", got, all)
		}
		m.plugIn("a", "b")
		want(t, "the next pod's device", m.ask(user("next"))(), "b")
	})
}
