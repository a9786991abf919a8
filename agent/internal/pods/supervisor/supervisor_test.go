package supervisor_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

func TestReplacementWaitsForItsPredecessor(t *testing.T) {
	story(t, func(n *node) {
		db := pod("db", "1", 0)
		n.running(pod("web", "1", 0), db)
		before := n.status("web").UID
		n.want(pod("web", "2", 0), db)
		n.wantTrace("0s signal web:1", "4s gone web:1", "4s start web:2")
		if n.status("web").UID == before {
			n.t.Error("the replacement has its predecessor's UID")
		}
	})
}

func TestVersionSupersededWhileWaitingNeverRuns(t *testing.T) {
	story(t, func(n *node) {
		n.running(pod("web", "1", 0))
		n.want(pod("web", "2", 0))
		time.Sleep(time.Second)
		n.want(pod("web", "3", 0))
		time.Sleep(2500 * time.Millisecond)
		n.want(pod("web", "4", 0))
		n.wantTrace("0s signal web:1", "4s gone web:1", "4s start web:4")
	})
}

func TestStopIsNeverCalledOff(t *testing.T) {
	story(t, func(n *node) {
		web := pod("web", "1", 0)
		n.running(web)
		n.want()
		time.Sleep(time.Second)
		n.want(web)
		n.wantTrace("0s signal web:1", "4s gone web:1", "4s start web:1")
	})
}

func TestLabelsAndSpelledOutDefaultsRestartNothing(t *testing.T) {
	story(t, func(n *node) {
		n.running(pod("web", "1", 0))
		edited := pod("web", "1", 0)
		edited.Labels, edited.Spec.RestartPolicy = map[string]string{"tier": "front"}, v1.RestartPolicyAlways
		n.want(edited)
		n.wantTrace()
		n.restart()
		if labels := n.status("web").Labels; labels["tier"] != "front" {
			n.t.Errorf("the saved labels are %v", labels)
		}
	})
}

func TestRestartStopsOnlyWhatChangedMeanwhile(t *testing.T) {
	story(t, func(n *node) {
		n.running(pod("kept", "1", 0), pod("edited", "1", 0), pod("removed", "1", 0))
		n.restart()
		time.Sleep(2 * firstSetTimeout) // slow manifests are not empty ones
		n.want(pod("kept", "1", 0), pod("edited", "2", 0))
		n.wantTrace("20s signal edited:1", "20s signal removed:1", "24s gone edited:1", "24s gone removed:1", "24s start edited:2")
	})
}

func TestDrainGoesByPriority(t *testing.T) {
	story(t, func(n *node) {
		n.running(pod("db", "1", 100), pod("web", "1", 0), pod("api", "1", 0), pod("batch", "1", -5))
		n.drain()
		n.wantTrace("0s signal batch:1", "3s signal api:1", "3s signal web:1", "6s signal db:1", "9s drained: <nil>")
	})
}

func TestStuckPodDoesNotHoldADrain(t *testing.T) {
	story(t, func(n *node) {
		n.running(pod("db", "1", 100), pod("nfs", unkillable, 0))
		n.drain()
		n.wantTrace("0s signal nfs:unkillable", "40s signal db:1",
			"43s drained: these pods have not stopped: default/nfs (a process survived SIGKILL)")
	})
}

func TestSilentContainerdDoesNotHoldADrain(t *testing.T) {
	story(t, func(n *node) {
		n.running(pod("db", "1", 100), pod("web", unanswered, 0))
		n.drain()
		n.wantTrace("0s signal web:unanswered", "1m15s signal db:1",
			"1m18s drained: these pods have not stopped: default/web (no progress; is containerd answering?)")
	})
}

func TestDrainWaitsWhilePodsKeepStopping(t *testing.T) {
	story(t, func(n *node) {
		pods, want := []*v1.Pod{pod("db", "1", 100), pod("web", unanswered, 0)}, []string{"0s signal web:unanswered"}
		for i := range 20 {
			pods = append(pods, pod(fmt.Sprint("p", i), slowToGo, 0))
			want = append(want, fmt.Sprintf("0s signal p%d:slow-to-go", i))
		}
		n.running(pods...)
		n.drain()
		n.wantTrace(append(want, "2m33s signal db:1",
			"2m36s drained: these pods have not stopped: default/web (no progress; is containerd answering?)")...)
	})
}

func TestUncordonStartsDrainedAndNewPods(t *testing.T) {
	story(t, func(n *node) {
		web := pod("web", "1", 0)
		n.running(web)
		before := n.status("web").UID
		n.drain()
		n.want(web, pod("new", "1", 0))
		n.wantTrace("0s signal web:1", "3s drained: <nil>")
		n.uncordon()
		n.wantTrace("5m0s start new:1", "5m0s start web:1")
		if after := n.status("web"); after.UID != before || after.Status.Phase != v1.PodRunning {
			n.t.Errorf("web was %s, and is %s and %s", before, after.UID, after.Status.Phase)
		}
	})
}

func TestUncordonSparesPodsWhoseTurnHasNotCome(t *testing.T) {
	story(t, func(n *node) {
		n.running(pod("db", "1", 100), pod("web", "1", 0))
		n.drain()
		time.Sleep(time.Second)
		n.uncordon()
		n.wantTrace("0s signal web:1", "1s drained: the drain was called off by an uncordon", "3s start web:1")
	})
}

func TestDrainEndsWithTheAgent(t *testing.T) {
	story(t, func(n *node) {
		n.running(pod("web", unkillable, 0))
		n.drain()
		time.Sleep(time.Second)
		n.stop()
		n.wantTrace("0s signal web:unkillable", "1s drained: the agent ended before the drain did")
	})
}

func TestNewPodDoesNotQueueBehindThousands(t *testing.T) {
	story(t, func(n *node) {
		pods := []*v1.Pod{pod("urgent", "1", 5)}
		for i := range 500 {
			pods = append(pods, pod(fmt.Sprint("many", i), "1", 0))
		}
		n.want(pods...)
		n.want(append(pods, pod("web", "1", 0))...)
		time.Sleep(time.Minute)
		n.locked(func() {
			if len(n.trace) != 502 || !slices.Contains(n.trace, "0s start urgent:1") || !slices.Contains(n.trace[100:], "200ms start web:1") {
				n.t.Errorf("got %q", n.trace)
			}
		})
	})
}

func TestResumedDrainWaitsForThePriorities(t *testing.T) {
	story(t, func(n *node) {
		db, web := pod("db", "1", 100), pod("web", "1", 0)
		n.running(db, web)
		n.restart()
		n.classesUnknown.Store(true)
		n.drain()
		time.Sleep(time.Second)
		n.classesUnknown.Store(false)
		n.want(db, web)
		n.wantTrace("1s signal web:1", "4s signal db:1", "7s drained: <nil>")
	})
}
