package devices

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/node/plugins"
	"podherd/internal/apitypes"
	"podherd/internal/cdispec"
	"podherd/lifecycle"
)

const gpu = "vendor.com/gpu"

// machine runs an allocator. Its sockets are never wanted in virtual time.
type machine struct {
	*testing.T
	*Allocator
	unadopted atomic.Bool
}

func open(t *testing.T, stateDir string, running ...*v1.Pod) *machine {
	t.Helper()
	m := &machine{T: t}
	var err error
	if m.Allocator, err = Open(Config{
		StateDir: stateDir, KubeletDir: filepath.Join(stateDir, "k"), Logger: slog.New(slog.DiscardHandler), Unadopted: func(types.UID) bool { return m.unadopted.Load() },
		Changed: func() {}, SetCondition: func(v1.NodeCondition) {}, RecordNode: func(_, _, _ string) {}, RecordPod: func(*v1.Pod, lifecycle.Event) {},
	}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.end)
	for _, pod := range running {
		m.Observe(desired.Observed{Pod: pod, Origin: desired.OriginOf(pod)})
	}
	m.Restored()
	return m
}

type fakePlugin struct {
	api.DevicePluginClient
	grpc.ClientStream
	life  context.Context
	lists chan *api.ListAndWatchResponse
}

func (p *fakePlugin) ListAndWatch(context.Context, *api.Empty, ...grpc.CallOption) (grpc.ServerStreamingClient[api.ListAndWatchResponse], error) {
	return p, nil
}

func (p *fakePlugin) Recv() (*api.ListAndWatchResponse, error) {
	select {
	case list := <-p.lists:
		return list, nil
	case <-p.life.Done():
		return nil, p.life.Err()
	}
}

func (p *fakePlugin) Allocate(context.Context, *api.AllocateRequest, ...grpc.CallOption) (*api.AllocateResponse, error) {
	time.Sleep(time.Second)
	return &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{{}}}, p.life.Err()
}

func (m *machine) plugIn(ids ...string) (stop func()) { return m.plugInFor(gpu, ids...) }

func (m *machine) plugInFor(name v1.ResourceName, ids ...string) (stop func()) {
	life, stop := context.WithCancel(m.life)
	p, list := &fakePlugin{life: life, lists: make(chan *api.ListAndWatchResponse, 1)}, &api.ListAndWatchResponse{}
	for _, id := range ids {
		list.Devices = append(list.Devices, &api.Device{ID: id, Health: api.Healthy})
	}
	p.lists <- list
	m.attach(&plugin{resource: name, client: p, options: &api.DevicePluginOptions{}, turn: make(chan struct{}, 1), close: stop})
	synctest.Wait()
	return stop
}

func container(name string, count int) v1.Container {
	return v1.Container{Name: name, Resources: v1.ResourceRequirements{Limits: v1.ResourceList{gpu: quantity(count)}}}
}

func user(name string) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name)}, Spec: v1.PodSpec{Containers: []v1.Container{container("app", 1)}}}
}

func ofCluster(pod *v1.Pod) *v1.Pod {
	pod.Annotations = map[string]string{apitypes.SourceAnnotation: string(desired.Cluster)}
	return pod
}

// ask returns a function that says what the pod has or waits for, a while later.
func (m *machine) ask(pod *v1.Pod) func() string {
	var state atomic.Value
	go func() {
		if err := m.Admit(m.life, pod, func(held lifecycle.Held) { state.Store(held.Message) }); err != nil {
			state.Store(err.Error())
			return
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		var given []string
		for _, g := range m.holders[pod.UID].grants {
			given = append(given, strings.Join(idsOf(g.Devices), ","))
		}
		state.Store(strings.Join(given, " "))
	}()
	return func() string {
		time.Sleep(20 * time.Second)
		return fmt.Sprint(state.Load())
	}
}

func (m *machine) offered() string {
	status := v1.NodeStatus{Capacity: v1.ResourceList{}, Allocatable: v1.ResourceList{}}
	m.Describe(m.life, &status)
	return fmt.Sprint(status.Capacity.Name(gpu, "").Value(), "/", status.Allocatable.Name(gpu, "").Value())
}

func (m *machine) damage(files ...string) {
	for _, name := range files {
		if err := os.WriteFile(filepath.Join(m.cfg.StateDir, name), []byte("{"), 0o600); err != nil {
			m.Fatal(err)
		}
	}
}

func want(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %q, want %q", what, got, want)
	}
}

func specs(t *testing.T, devices string) (map[v1.ResourceName]*offer, []string) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/gpu.yaml", []byte("{cdiVersion: 0.5.0, kind: vendor.com/gpu, devices: ["+devices+"]}"), 0o600); err != nil {
		t.Fatal(err)
	}
	return offersIn(cdispec.Read([]string{dir}), func(string) bool { return true })
}

func entry(name string, files ...string) string {
	return fmt.Sprintf("{name: %q, containerEdits: {deviceNodes: [{path: /dev/%s}]}},", name, strings.Join(files, "}, {path: /dev/"))
}

func TestWhichEntriesOfASpecAreDevices(t *testing.T) {
	for text, ids := range map[string]string{
		entry("0", "a") + entry("1", "b") + entry("GPU-a", "a") + entry("GPU-b", "b") + entry("all", "a", "b"): "GPU-a GPU-b",
		entry("0", "a") + entry("all", "a"):                                                "0",
		entry("all", "a"):                                                                  "all",
		entry("0", "a") + entry("1", "b") + entry("pair", "b", "a"):                        "0 1",
		entry("0:0", "a", "part0") + entry("0:1", "a", "part1"):                            "0:0 0:1",
		"{name: a, containerEdits: {env: [A=1]}}, {name: b, containerEdits: {env: [A=2]}}": "a b",
	} {
		offers, _ := specs(t, text)
		want(t, text, strings.Join(idsOf(offers[gpu].devices), " "), ids)
	}
	for _, text := range []string{"{", "{name: a, containerEdits: {hooks: [null]}}", entry("a", "a") + entry("a", "b")} {
		if offers, broken := specs(t, text); len(offers) > 0 || len(broken) != 1 {
			t.Errorf("%s: offers %v, broken %q", text, offers, broken)
		}
	}
}

func TestAppsReuseOnlyThePlainInitContainersDevices(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, pod := open(t, t.TempDir()), user("p")
		m.plugIn("a", "b", "c", "d", "d")
		pod.Spec.InitContainers = []v1.Container{container("sidecar", 1), container("init", 2)}
		pod.Spec.InitContainers[0].RestartPolicy = new(v1.ContainerRestartPolicyAlways)
		pod.Spec.Containers = append(pod.Spec.Containers, container("other", 2))
		want(t, "the containers' devices", m.ask(pod)(), "a b,c b c,d")
		want(t, "the offer", m.offered(), "4/4")
	})
}

func TestPodsThatAskAtOnceShareNoDevice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, got := open(t, t.TempDir()), map[string]int{}
		m.plugIn("a", "b", "c")
		var answers []func() string
		for i := range 5 {
			answers = append(answers, m.ask(user(fmt.Sprint(i))))
		}
		for _, answer := range answers {
			got[answer()]++
		}
		want(t, "the answers", fmt.Sprint(got), "map[a:1 a container needs 1 of vendor.com/gpu, and 0 are healthy and free:2 b:1 c:1]")
	})
}

func TestAPluginWinsOverASpecUntilFiveMinutesAfterItWent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := open(t, t.TempDir())
		m.setSpecs(specs(t, entry("0", "a")+entry("GPU-a", "a")+entry("1", "b")))
		want(t, "from the spec", m.ask(user("first"))(), "GPU-a")
		m.setSpecs(specs(t, entry("renamed", "a")+entry("x", "b")))
		want(t, "after a renaming", m.ask(user("second"))(), "x")
		stop := m.plugIn("0", "x", "other")
		want(t, "from the plugin", m.ask(user("third"))(), "other")

		stop()
		time.Sleep(gracePeriod - time.Second)
		want(t, "within the grace period", m.offered(), "3/0")
		time.Sleep(2 * time.Second)
		want(t, "after it", m.offered(), "2/2")
		m.setSpecs(nil, nil)
		want(t, "without the spec", m.offered(), "0/0")
	})
}

func TestADeviceIsNotGivenWhileAPodMayHaveIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		m := open(t, dir)
		m.plugIn("a")
		want(t, "the first pod", m.ask(user("first"))(), "a")

		m = open(t, dir) // which has not adopted the pod
		m.unadopted.Store(true)
		m.plugIn("a")
		second := m.ask(user("second"))
		want(t, "beside an orphan", second(), "a container needs 1 of vendor.com/gpu, and 0 are healthy and free")
		m.unadopted.Store(false)
		m.Recheck()
		want(t, "once that has gone", second(), "a")

		m.damage("devices.json")
		m = open(t, dir, user("second"))
		m.plugIn("a", "b")
		want(t, "by the record's copy", m.ask(user("beside"))(), "b")

		m.damage("devices.json", "devices.json.copy")
		m = open(t, dir, user("second"))
		m.plugIn("a", "b")
		third := m.ask(user("third"))
		want(t, "with the record damaged", third(), "the record of which vendor.com/gpu pod default/second has is lost; delete that pod")
		if _, err := m.Edits(user("third"), "app"); err == nil {
			t.Fatal("a container could start without its device")
		}
		m.Forget(user("second"))
		want(t, "once that pod has gone", third(), "a")

		if os.Remove(m.statePath()) != nil || os.Remove(m.statePath()+".copy") != nil || os.Symlink("devices.json", m.statePath()) != nil {
			t.Fatal("cannot make the record unreadable")
		}
		m = open(t, dir)
		m.plugIn("a", "b")
		if got := m.ask(user("fourth"))(); !strings.HasPrefix(got, "Insufficient vendor.com/gpu: the devices that pods have are not known") {
			t.Fatalf("with the record unreadable: %q", got)
		}
	})
}

func TestADeletedRecordComesBackFromItsCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, running := t.TempDir(), ofCluster(user("running"))
		m := open(t, dir)
		m.plugIn("a", "b")
		want(t, "the first pod", m.ask(running)(), "a")
		if err := os.Remove(m.statePath()); err != nil {
			t.Fatal(err)
		}
		m = open(t, dir, running)
		m.plugIn("a", "b")
		want(t, "the next pod", m.ask(ofCluster(user("next")))(), "b")
	})
}

func TestALostRecordIsStillLostAfterTheNextRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, running := t.TempDir(), ofCluster(user("running"))
		open(t, dir).damage("devices.json")
		if err := open(t, dir, running).save(); err != nil {
			t.Fatal(err)
		}
		m := open(t, dir, running)
		if _, err := m.Edits(running, "app"); err == nil {
			t.Fatal("a container could start again without its device")
		}
		m.plugIn("a", "b")
		next := m.ask(ofCluster(user("next")))
		want(t, "while the pod runs", next(), "the record of which vendor.com/gpu pod default/running has is lost; delete that pod")
		m.Observe(desired.Observed{Pod: running, Idle: true})
		want(t, "once it has stopped", next(), "a")
	})
}

func TestNoDeviceIsGivenWhileOneIsInUseUnderAnUnknownName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const doubt = "the plugin and the CDI spec of vendor.com/gpu name its devices differently, so pod default/%s may have any of them; delete that pod"
		m := open(t, t.TempDir())
		m.setSpecs(specs(t, entry("0", "a")+entry("1", "b")))
		want(t, "from the spec", m.ask(user("first"))(), "0")
		stop := m.plugIn("a", "b")
		second := m.ask(user("second"))
		want(t, "from the plugin", second(), fmt.Sprintf(doubt, "first"))
		m.Observe(desired.Observed{Pod: user("first"), Idle: true})
		want(t, "once the first has stopped", second(), "a")

		stop()
		time.Sleep(gracePeriod + time.Second)
		want(t, "from the spec again", m.ask(user("first"))(), fmt.Sprintf(doubt, "second"))
	})
}

func TestAPluginThatIsReplacedWhileItAllocatesRejectsNoPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := open(t, t.TempDir())
		m.plugIn("a")
		answer := m.ask(ofCluster(user("p")))
		synctest.Wait()
		m.plugIn("a")
		want(t, "from the new plugin", answer(), "a")
	})
}

func TestAMountOfAllOfAKubeletsFolderCountsOnceADeviceIsAskedFor(t *testing.T) {
	mounting := func(path string) desired.Observed {
		return desired.Observed{Pod: &v1.Pod{Spec: v1.PodSpec{Volumes: []v1.Volume{{VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: path}}}}}}}
	}
	wanted := func(m *machine, pod desired.Observed) string {
		m.Observe(pod)
		select {
		case <-m.sockets.wanted:
			return "served"
		default:
			return "left alone"
		}
	}
	m := open(t, t.TempDir())
	want(t, "the folder above", wanted(m, mounting(m.path(".."))), "left alone")
	want(t, "with no kubelet", wanted(m, mounting(m.path())), "served")

	m = open(t, t.TempDir())
	if err := os.MkdirAll(m.path("pods"), 0o700); err != nil {
		t.Fatal(err)
	}
	want(t, "with a kubelet", wanted(m, mounting(m.path())), "left alone")
	want(t, "and a pod that asks", wanted(m, desired.Observed{Pod: user("p")}), "served")
}

func TestAPluginThatComesLateChangesNoDeviceInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const camera = "vendor.com/camera"
		m, pod := open(t, t.TempDir()), ofCluster(user("p"))
		pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{Name: "late", Resources: v1.ResourceRequirements{Limits: v1.ResourceList{camera: quantity(1)}}})
		m.plugIn("a")
		want(t, "with one plugin", m.ask(pod)(), "a")
		m.plugIn("b")
		m.plugInFor(camera, "front")
		if err := m.Prepare(m.life, pod, "late"); err != nil {
			t.Fatal(err)
		}
		grants := m.allGrants(pod)
		want(t, "with both", fmt.Sprint(idsOf(devicesIn(grants, gpu)), idsOf(devicesIn(grants, camera))), "[a] [front]")
	})
}

func TestAPodWaitsUntilItsDevicesAreSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := open(t, t.TempDir())
		m.plugIn("a")
		if err := os.Mkdir(m.statePath()+".draft", 0o700); err != nil {
			t.Fatal(err)
		}
		answer := m.ask(user("p"))
		if got := answer(); !strings.HasPrefix(got, errNotSaved.Error()) {
			t.Fatalf("got %q", got)
		}
		if err := os.Remove(m.statePath() + ".draft"); err != nil {
			t.Fatal(err)
		}
		want(t, "once the disk works", answer(), "a")
		time.Sleep(time.Minute)
	})
}

func TestTheSocketsAreLeftToWhoeverHasThem(t *testing.T) {
	dir, err := os.MkdirTemp("", "d") //nolint:usetesting // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	first, second := open(t, dir), open(t, t.TempDir())
	second.cfg.KubeletDir = first.cfg.KubeletDir
	ended := make(chan struct{})
	go func() { first.keepServing(first.life); close(ended) }()
	first.sockets.await(t.Context())
	if err := second.claim(); err == nil || !strings.Contains(err.Error(), "listens on") {
		t.Fatalf("beside an agent that runs: %v", err)
	}
	for _, bad := range []plugins.Plugin{{Name: "gpu", Versions: []string{api.Version}}, {Name: gpu, Versions: []string{"v2"}}} {
		if _, err := first.Register(t.Context(), bad); err == nil {
			t.Errorf("%v was registered", bad)
		}
	}

	first.change(func() { first.plugins[gpu] = &offer{} })
	socket := first.path(pluginsDir, socketName)
	kubelet, err := net.Listen("unix", socket+".new")
	if err != nil || os.Rename(socket+".new", socket) != nil {
		t.Fatal(err)
	}
	<-ended
	if conn, err := net.Dial("unix", socket); err != nil || conn.Close() != nil || kubelet.Close() != nil {
		t.Fatalf("the socket of a kubelet that came later: %v", err)
	}
	if err := second.claim(); err == nil || !strings.Contains(err.Error(), "whose state is in "+dir) {
		t.Fatalf("beside an agent that is down: %v", err)
	}
}
