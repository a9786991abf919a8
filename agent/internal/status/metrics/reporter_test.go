package metrics

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/node"
	"podherd/internal/apitypes"
	"podherd/runtime"
)

// measured is a runtime in which every container uses a quarter of a core.
type measured struct {
	began    time.Time
	walks    atomic.Int32
	walkTime time.Duration
}

func (m *measured) RunStats(run runtime.Run) (s runtime.Stats, err error) {
	if run.Container == "ended" {
		return s, errors.New("no such cgroup")
	}
	s.Path, s.CPU, s.Memory, s.RSS = "/pod/"+run.Container, time.Since(m.began)/4, 700, 500
	return s, nil
}

func (m *measured) PodStats(*v1.Pod) (s runtime.Stats, err error) {
	s.Path, s.CPU, s.Memory = "/pod", time.Since(m.began)/2, 900
	return s, nil
}

func (m *measured) PodStorage(ctx context.Context, _ *v1.Pod, _ bool, counted func(runtime.StorageUsage)) error {
	m.walks.Add(1)
	select {
	case <-time.After(m.walkTime):
	case <-ctx.Done():
	}
	counted(runtime.StorageUsage{EmptyDirs: map[string]runtime.DiskUsage{"scratch": {Bytes: 1}}})
	counted(runtime.StorageUsage{Layers: map[string]runtime.DiskUsage{"app": {Bytes: 20}}, Logs: map[string]runtime.DiskUsage{"app": {Bytes: 300}}})
	return nil
}

func (*measured) VolumeMounts(pod *v1.Pod) map[string]string {
	return map[string]string{"data": "/data/" + pod.Name}
}

func (*measured) ImageFolder(context.Context) (string, error) { return "", errors.New("away") }

func (*measured) SocketTable(*v1.Pod, string) ([]byte, error) {
	return []byte(`Inter-|   Receive                                                |  Transmit
 face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo colls carrier compressed
    lo: 9 9 9 9 0 0 0 0 9 9 9 9 0 0 0 0
  eth0:1000 10 1 2 0 0 0 0 2000 20 3 4 0 0 0 0
  net1: 5000 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
`), nil
}

// reporterOf has two pods that began 8 s ago and share a claim, and one that waits.
func reporterOf(t *testing.T) (*Reporter, *measured) {
	m := &measured{began: time.Now().Add(-8 * time.Second)}
	pods := []*v1.Pod{podWith("web", running("app"), running("ended")), podWith("twin", running("app")), podWith("pending", waiting("app", "x"))}
	for _, pod := range pods[:2] {
		app := &pod.Status.ContainerStatuses[0]
		pod.Status.StartTime, app.State.Running.StartedAt = new(metav1.NewTime(m.began)), metav1.NewTime(m.began)
		app.Image, app.ContainerID = "shop:1", "containerd://abc"
		pod.Spec.Containers = []v1.Container{{Name: "app", Image: "shop:1", ReadinessProbe: &v1.Probe{}}}
		pod.Spec.Containers[0].Resources.Limits = v1.ResourceList{v1.ResourceMemory: resource.MustParse("1000")}
		pod.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "orders"}}}}
	}
	return &Reporter{
		NodeName: "n1", Version: func() string { return "v1.34.0+x" }, Runtime: m, Counters: NewCounters(), Health: NewHealth(func() {}), Stopped: t.Context().Done(),
		Pods:      func() []*v1.Pod { return pods },
		InCluster: func(pod *v1.Pod) (string, types.UID) { return pod.Name + "-n1", "mirror" },
		Disk: func(string) (node.Disk, error) {
			return node.Disk{Bytes: node.Amount{Available: 60, Capacity: 100}}, nil
		},
		CredentialExpiry: func() time.Time { return time.Now().Add(time.Hour) },
	}, m
}

func TestPagesHaveTheKubeletsSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := reporterOf(t)
		const web, app = `namespace="shop",pod="web-n1"`, `container="app",id="/pod/app",image="shop:1",name="abc",`
		for path, want := range map[string][]string{
			"/metrics/resource": {
				`container_cpu_usage_seconds_total{container="app",` + web + `} 2 946684800000`,
				`container_memory_working_set_bytes{container="app",` + web + `} 700 946684800000`,
				`container_start_time_seconds{container="app",` + web + `} 946684792`,
				`pod_cpu_usage_seconds_total{` + web + `} 4 946684800000`,
			},
			"/metrics/cadvisor": {
				`container_memory_rss{` + app + web + `} 500`, `container_spec_memory_limit_bytes{` + app + web + `} 1000`, `container_fs_usage_bytes{` + app + web + `} 20`,
				`container_memory_working_set_bytes{container="",id="/pod",image="",name="",` + web + `} 900`,
				`container_network_transmit_packets_dropped_total{container="",id="/pod",image="shop:1",name="mirror",` + web + `,interface="eth0"} 4`,
			},
			"/metrics/probes": {`prober_probe_total{container="app",` + web + `,pod_uid="mirror",probe_type="Readiness",result="successful"} 0`},
			"/metrics/slis":   {`kubernetes_healthcheck{name="syncloop",type="healthz"} 1`},
			"/metrics": {
				`kubelet_node_name{node="n1"} 1`, `kubelet_running_pods 2`, `kubelet_running_containers{container_state="running"} 3`,
				`kubelet_certificate_manager_client_ttl_seconds 3600`, `kubelet_volume_stats_used_bytes{namespace="shop",persistentvolumeclaim="orders"} 40`,
			},
		} {
			text := get(t, r.Pages()[path], path).Body.String()
			parser := expfmt.NewTextParser(model.LegacyValidation)
			if _, err := parser.TextToMetricFamilies(strings.NewReader(text)); err != nil || strings.Contains(text, `"ended"`) || strings.Contains(text, `"lo"`) {
				t.Errorf("%s: %v in:\n%s", path, err, text)
			}
			for _, line := range want {
				if strings.Count(text, "\n"+line+"\n") != 1 {
					t.Errorf("%s should have %s once:\n%s", path, line, text)
				}
			}
		}
	})
}

func TestNoPageHasASeriesTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := reporterOf(t)
		// Beside two file pods that share the claim "orders", a cluster's pod has a claim of that name, the name of a mirror, and a successor.
		pods := r.Pods()
		pods[0].Status.ContainerStatuses[1].Name = "local"
		for _, uid := range []types.UID{"deleted", "successor"} {
			pod := pods[1].DeepCopy()
			pod.Name, pod.UID, pod.Annotations = "web-n1", uid, map[string]string{apitypes.SourceAnnotation: apitypes.ClusterSource}
			pods = append(pods, pod)
		}
		r.Pods = func() []*v1.Pod { return pods }
		r.InCluster = func(pod *v1.Pod) (string, types.UID) { return strings.TrimSuffix(pod.Name, "-n1") + "-n1", pod.UID }
		r.Disk = func(dir string) (disk node.Disk, _ error) {
			if dir == "/data/web-n1" {
				disk.Bytes.Capacity = 7
			}
			return disk, nil
		}
		texts := map[string]string{}
		for path, page := range r.Pages() {
			texts[path] = get(t, page, path).Body.String()
			parser, seen := expfmt.NewTextParser(model.LegacyValidation), map[string]bool{}
			families, err := parser.TextToMetricFamilies(strings.NewReader(texts[path]))
			if err != nil || len(families) == 0 {
				t.Fatalf("%s: %v in:\n%s", path, err, texts[path])
			}
			for name, family := range families {
				for _, metric := range family.GetMetric() {
					series := fmt.Sprint(name, metric.GetLabel())
					if seen[series] {
						t.Errorf("%s repeats %s", path, series)
					}
					seen[series] = true
				}
			}
		}
		if text := texts["/metrics"]; !strings.Contains(text, `_capacity_bytes{namespace="shop",persistentvolumeclaim="orders"} 7`) {
			t.Errorf("the claim is not the cluster's:\n%s", text)
		}
		if text := texts["/metrics/resource"]; strings.Contains(text, `container="local"`) {
			t.Errorf("the cluster's pod has a file pod's container:\n%s", text)
		}
	})
}

func TestAnEphemeralVolumeIsReportedAsItsClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := reporterOf(t)
		r.Pods()[0].Spec.Volumes[0].VolumeSource = v1.VolumeSource{Ephemeral: &v1.EphemeralVolumeSource{}}
		const want = `kubelet_volume_stats_used_bytes{namespace="shop",persistentvolumeclaim="web-data"} 40`
		if text := get(t, r.Pages()["/metrics"], "/metrics").Body.String(); !strings.Contains(text, want) {
			t.Errorf("%s is not in:\n%s", want, text)
		}
	})
}

func TestSummaryOfAPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, m := reporterOf(t)
		brief, err := r.Summary(t.Context(), true)
		if err != nil || len(brief.Pods) != 2 || brief.Pods[0].Network != nil || m.walks.Load() != 0 {
			t.Fatalf("a brief summary: %+v, %v", brief, err)
		}
		time.Sleep(4 * time.Second)
		s, _ := r.Summary(t.Context(), false)
		pod, app := s.Pods[0], s.Pods[0].Containers[0]
		for what, pair := range map[string][2]uint64{
			"the first rate": {*brief.Pods[0].Containers[0].CPU.UsageNanoCores, 250e6}, "the next rate": {*app.CPU.UsageNanoCores, 250e6},
			"available memory": {*app.Memory.AvailableBytes, 300}, "rootfs": {*app.Rootfs.UsedBytes, 20}, "logs": {*app.Logs.UsedBytes, 300},
			"ephemeral storage": {*pod.EphemeralStorage.UsedBytes, 321}, "received on eth0": {*pod.Network.RxBytes, 1000},
			"the emptyDir": {*pod.VolumeStats[0].UsedBytes, 1}, "the claim": {*pod.VolumeStats[1].UsedBytes, 40},
		} {
			if pair[0] != pair[1] {
				t.Errorf("%s: got %d, want %d", what, pair[0], pair[1])
			}
		}
		if pod.PodRef.Name != "web-n1" || len(pod.Containers) != 1 || pod.VolumeStats[1].PVCRef.Name != "orders" || s.Node.Runtime.ImageFs != nil {
			t.Errorf("got %+v", s)
		}
	})
}

func TestSlowWalksHoldUpNoRequestAndAreReused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, m := reporterOf(t)
		m.walkTime = 10 * time.Second
		ask := func(wantKnown bool, wantWalks int32) {
			t.Helper()
			began := time.Now()
			s, _ := r.Summary(t.Context(), false)
			if known := s.Pods[0].EphemeralStorage != nil; known != wantKnown || m.walks.Load() != wantWalks || time.Since(began) > walkPatience {
				t.Errorf("known: %v, after %d walks and %v", known, m.walks.Load(), time.Since(began))
			}
		}
		ask(false, 1)
		ask(false, 1)
		time.Sleep(30 * time.Second)
		ask(true, 2)
		time.Sleep(walkPeriod)
		ask(true, 3)
	})
}
