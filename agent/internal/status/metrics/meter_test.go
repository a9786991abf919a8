package metrics

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/runtime"
)

func running(name string) v1.ContainerStatus {
	return v1.ContainerStatus{Name: name, ContainerID: "id", State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}
}

func waiting(name, reason string) v1.ContainerStatus {
	return v1.ContainerStatus{Name: name, State: v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: reason}}}
}

func completed(name string) v1.ContainerStatus {
	return v1.ContainerStatus{Name: name, ContainerID: "id", State: v1.ContainerState{Terminated: &v1.ContainerStateTerminated{Reason: "Completed"}}}
}

func podWith(name string, apps ...v1.ContainerStatus) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)}, Status: v1.PodStatus{ContainerStatuses: apps}}
}

func TestMeterAveragesCPUOverOneSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		meter := Meter{Usage: func(run runtime.Run) (runtime.Usage, error) {
			elapsed := time.Since(began)
			switch {
			case run.Container == "sidecar":
				return runtime.Usage{CPU: time.Hour + elapsed/4, Memory: 1 << 20}, nil
			case run.Container == "app" && run.Number == 2:
				return runtime.Usage{CPU: 2 * elapsed, Memory: int64(1+elapsed.Seconds()) << 30}, nil
			case run.Container == "reset":
				return runtime.Usage{CPU: time.Minute - elapsed}, nil
			case run.Container == "ends" && elapsed == 0, run.Container == "begins" && elapsed > 0, run.Container == "waits":
				return runtime.Usage{CPU: time.Hour}, nil
			}
			return runtime.Usage{}, errors.New("no such cgroup")
		}}
		web := podWith("web", running("app"), running("ends"), running("begins"))
		web.Status.ContainerStatuses[0].RestartCount = 2
		web.Status.InitContainerStatuses = []v1.ContainerStatus{completed("init"), running("sidecar")}

		var got []string
		for _, pod := range meter.Pods(t.Context(), []*v1.Pod{web, podWith("pending", waiting("waits", "ErrImagePull")), podWith("db", running("reset"))}) {
			got = append(got, fmt.Sprint(pod.APIVersion, " ", pod.Kind, " ", pod.Namespace, "/", pod.Name, " ", pod.Window.Duration))
			for _, c := range pod.Containers {
				got = append(got, fmt.Sprint(c.Name, " ", c.Usage.Cpu(), " ", c.Usage.Memory()))
			}
		}
		want := []string{
			"metrics.k8s.io/v1beta1 PodMetrics shop/web 1s", "sidecar 250m 1Mi", "app 2 2Gi",
			"metrics.k8s.io/v1beta1 PodMetrics shop/db 1s", "reset 0 0",
		}
		if !slices.Equal(got, want) || time.Since(began) != time.Second {
			t.Errorf("after %v, got %q, want %q", time.Since(began), got, want)
		}
	})
}

func TestMeterDoesNotWaitForNoPodsOrAClientThatLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		if none := (Meter{}).Pods(t.Context(), nil); none == nil || len(none) > 0 {
			t.Errorf("got %#v, want a list that is [] in JSON", none)
		}
		left, cancel := context.WithCancel(t.Context())
		cancel()
		if (Meter{}).Pods(left, []*v1.Pod{podWith("web")}); time.Since(began) > 0 {
			t.Errorf("it waited for %v", time.Since(began))
		}
	})
}

func TestMeterReadsThisMachine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, err := Meter{Self: &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "edge"}}}.Node(t.Context())
		if err != nil || node.Kind != "NodeMetrics" || node.Name != "edge" || node.Usage.Memory().Value() < 1<<20 {
			t.Errorf("got %+v, %v", node, err)
		}
	})
}
