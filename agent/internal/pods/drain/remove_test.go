package drain

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestRemoveGoesByPriorityAndNamesAPodThatStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all []*v1.Pod
		for i, priority := range []int32{9, 0, 5, 0, 7} {
			pod := &v1.Pod{Spec: v1.PodSpec{Priority: &priority, TerminationGracePeriodSeconds: new(int64(30))}}
			pod.Namespace, pod.Name, pod.UID = "shop", fmt.Sprint("p", priority), types.UID(fmt.Sprint(i))
			all = append(all, pod)
		}
		began, asked, trace := time.Now(), map[*v1.Pod]time.Time{}, []string{}
		err := Remove(t.Context(), func() []*v1.Pod {
			return slices.DeleteFunc(slices.Clone(all), func(pod *v1.Pod) bool {
				return pod.Name != "p7" && !asked[pod].IsZero() && time.Since(asked[pod]) >= 2*time.Second
			})
		}, func(_ context.Context, pod *v1.Pod) {
			asked[pod], trace = time.Now(), append(trace, fmt.Sprint(time.Since(began), " ", pod.Name))
		})
		const want = "[0s p0 0s p0 2s p5 4s p7] 1m19s these pods have not stopped: shop/p7"
		if got := fmt.Sprint(trace, " ", time.Since(began), " ", err); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestRemoveWaitsWhilePodsKeepGoing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all []*v1.Pod
		for i := range 21 {
			pod := &v1.Pod{}
			pod.Namespace, pod.Name, pod.UID = "shop", fmt.Sprint("p", i), types.UID(fmt.Sprint(i))
			all = append(all, pod)
		}
		began := time.Now()
		oneEvery7s := func() []*v1.Pod { return all[min(time.Since(began)/(7*time.Second), 20):] }
		err := Remove(t.Context(), oneEvery7s, func(context.Context, *v1.Pod) {})
		const want = "2m30s these pods have not stopped: shop/p20"
		if got := fmt.Sprint(time.Since(began), " ", err); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}
