// Package metrics measures pods and the node, for "top" and for Prometheus.
// Nothing is sampled in the background: counters are read when someone asks.
// Read [Meter], whose calls block for a second, and then [Exporter]. [State] describes objects as
// kube-state-metrics does, and a [Reporter] has the kubelet's pages. A page waits a few seconds at most.
package metrics

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"podherd/internal/apitypes"
	"podherd/runtime"
)

// Version is that of Kubernetes' resource metrics.
var Version = schema.GroupVersion{Group: "metrics.k8s.io", Version: "v1beta1"}

// The kinds of a [apitypes.Metrics].
const (
	PodKind  = "PodMetrics"
	NodeKind = "NodeMetrics"
)

// window is the time over which CPU use is averaged.
const window = time.Second

// Meter reads the kernel's counters.
type Meter struct {
	Self  *v1.Node
	Usage func(runtime.Run) (runtime.Usage, error)
}

type sample struct {
	runtime.Usage
	container string
	at        time.Time
}

func statuses(pod *v1.Pod) []v1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses)
}

// sample leaves out a container that has just ended.
func (m Meter) sample(pod *v1.Pod) (samples []sample) {
	for _, c := range statuses(pod) {
		if c.State.Running == nil {
			continue
		}
		if usage, err := m.Usage(runtime.Run{Pod: pod, Container: c.Name, Number: int(c.RestartCount)}); err == nil {
			samples = append(samples, sample{usage, c.Name, time.Now()})
		}
	}
	return samples
}

// Pods measures those of the pods that have a running container.
func (m Meter) Pods(ctx context.Context, pods []*v1.Pod) []apitypes.Metrics {
	readings, before := []apitypes.Metrics{}, make([][]sample, len(pods))
	for i, pod := range pods {
		before[i] = m.sample(pod)
	}
	if len(pods) > 0 {
		awaitWindow(ctx)
	}
	for i, pod := range pods {
		reading := newReading(PodKind, &pod.ObjectMeta)
		for _, now := range m.sample(pod) {
			if j := slices.IndexFunc(before[i], func(s sample) bool { return s.container == now.container }); j >= 0 {
				reading.Containers = append(reading.Containers, apitypes.ContainerMetrics{Name: now.container, Usage: rate(before[i][j], now)})
			}
		}
		if len(reading.Containers) > 0 {
			readings = append(readings, reading)
		}
	}
	return readings
}

// Node measures the whole machine.
func (m Meter) Node(ctx context.Context) (apitypes.Metrics, error) {
	before, err := sampleNode()
	if err != nil {
		return apitypes.Metrics{}, err
	}
	awaitWindow(ctx)
	now, err := sampleNode()
	reading := newReading(NodeKind, &m.Self.ObjectMeta)
	reading.Usage = rate(before, now)
	return reading, err
}

func awaitWindow(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(window):
	}
}

func newReading(kind string, of *metav1.ObjectMeta) apitypes.Metrics {
	now := metav1.Now()
	return apitypes.Metrics{
		TypeMeta:   metav1.TypeMeta{APIVersion: Version.String(), Kind: kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: of.Namespace, Name: of.Name, Labels: of.Labels, CreationTimestamp: now},
		Timestamp:  now, Window: metav1.Duration{Duration: window},
	}
}

func rate(before, now sample) v1.ResourceList {
	cores := float64(max(0, now.CPU-before.CPU)) / float64(max(1, now.at.Sub(before.at)))
	return v1.ResourceList{
		v1.ResourceCPU:    *resource.NewScaledQuantity(int64(cores*1e9), resource.Nano),
		v1.ResourceMemory: *resource.NewQuantity(now.Memory, resource.BinarySI),
	}
}
