package eviction

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/node"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
	"podherd/runtime"
)

// fakeNode has one disk of 1000Mi, as much memory, and 1000 PIDs.
type fakeNode struct {
	*testing.T
	monitor *Monitor
	began   time.Time

	mu           sync.Mutex
	files        map[string]int64 // mebibytes, by owner: a pod's name, "images", "rotated", "claim" or any other
	walks        map[string]int
	slow         map[string]time.Duration // how long a pod's walk takes
	memory, pids map[string]int64         // by pod; a pod named "killed" loses its memory when pods are measured
	evictions    []string
	conditions   map[v1.NodeConditionType]v1.NodeCondition
}

func runNode(t *testing.T, story func(*fakeNode)) {
	synctest.Test(t, func(t *testing.T) {
		n := &fakeNode{T: t, monitor: NewMonitor(Standalone), began: time.Now(), files: map[string]int64{}, walks: map[string]int{}, conditions: map[v1.NodeConditionType]v1.NodeCondition{}}
		go n.monitor.Run(t.Context(), Config{
			StateDir: "/state", LogDir: "/logs", AllocatableMemory: 900 * mi, SharedPIDs: 750, Machine: n, Runtime: n, Logger: slog.New(slog.DiscardHandler),
			Priority: func(*v1.Pod) int32 { return 0 }, RemovedPods: func() []*v1.Pod { return nil }, Evict: n.evict,
			Claims: func() []apitypes.Claim {
				return []apitypes.Claim{{Namespace: "default", Name: "db", Location: "/claim"}}
			},
			SetCondition: func(c v1.NodeCondition) { n.locked(func() { n.conditions[c.Type] = c }) },
			Count:        func(string) {}, Record: func(_, _, _ string) {}, RuleChanged: func() {},
		})
		synctest.Wait()
		story(n)
	})
}

func (n *fakeNode) locked(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

func (n *fakeNode) write(owner string, size int64) { n.locked(func() { n.files[owner] = size }) }

func (n *fakeNode) size(owner string) (usage runtime.DiskUsage) {
	n.locked(func() { usage.Bytes = n.files[owner] * mi })
	return usage
}

func (n *fakeNode) add(name, emptyDir string, phase v1.PodPhase, size int64) {
	pod := specOf(n.T, name, "{containers: [{name: app}], volumes: [{name: tmp, emptyDir: {"+emptyDir+"}}]}")
	pod.Status = v1.PodStatus{Phase: phase, StartTime: new(metav1.Now())}
	n.write(name, size)
	n.monitor.Observe(desired.Observed{Pod: pod, Idle: desired.Finished(pod)})
}

// evict takes 4.5 s.
func (n *fakeNode) evict(_ context.Context, pod *v1.Pod, _ lifecycle.Evicted) (*v1.Pod, error) {
	n.locked(func() { n.evictions = append(n.evictions, fmt.Sprint(time.Since(n.began), " ", pod.Name)) })
	time.AfterFunc(4500*time.Millisecond, func() {
		n.write(pod.Name, 0)
		n.monitor.Observe(desired.Observed{Pod: pod, Idle: true})
	})
	return &v1.Pod{Status: v1.PodStatus{Reason: lifecycle.ReasonEvicted}}, nil
}

func (n *fakeNode) wantAfter(wait time.Duration, evictions string, pressure v1.ConditionStatus, phrases ...string) {
	n.Helper()
	time.Sleep(wait)
	synctest.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	disk := n.conditions[v1.NodeDiskPressure]
	if got := strings.Join(n.evictions, ", "); got != evictions || disk.Status != pressure {
		n.Errorf("got evictions %q and pressure %s, want %q and %s", got, disk.Status, evictions, pressure)
	}
	for _, phrase := range phrases {
		if !strings.Contains(disk.Message, phrase) {
			n.Errorf("%q lacks %q", disk.Message, phrase)
		}
	}
}

func (n *fakeNode) wantWalks(pod string, want int) {
	n.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	if got := n.walks[pod]; got != want {
		n.Errorf("%s was walked %d times, want %d", pod, got, want)
	}
}

// sum returns one pod's amount or, given nil, that of all.
func (n *fakeNode) sum(amounts *map[string]int64, pod *v1.Pod) (sum int64) {
	n.locked(func() {
		for name, amount := range *amounts {
			if pod == nil || pod.Name == name {
				sum += amount
			}
		}
	})
	return sum
}

func (n *fakeNode) Memory() (node.Amount, error) {
	return node.Amount{Available: (950 - n.sum(&n.memory, nil)) * mi, Capacity: 1000 * mi}, nil
}

func (n *fakeNode) PIDs() (node.Amount, error) {
	return node.Amount{Available: 900 - n.sum(&n.pids, nil), Capacity: 1000}, nil
}

func (n *fakeNode) PodMemory(pod *v1.Pod) (int64, error) {
	if pod != nil {
		n.locked(func() { delete(n.memory, "killed") })
	}
	return n.sum(&n.memory, pod) * mi, nil
}

func (n *fakeNode) PodPIDs(pod *v1.Pod) (int64, error)        { return n.sum(&n.pids, pod), nil }
func (*fakeNode) ImageFolder(context.Context) (string, error) { return "/images", nil }
func (n *fakeNode) RemoveScratch(pod *v1.Pod) error           { n.write(pod.Name, 0); return nil }
func (n *fakeNode) ShortenLogs(pod *v1.Pod) error             { n.write(pod.Name, 0); return nil }
func (n *fakeNode) RemoveRotatedLogs(*v1.Pod) error           { n.write("rotated", 0); return nil }

func (n *fakeNode) Disk(string) (node.Disk, error) {
	disk := node.Disk{Device: 1, Bytes: node.Amount{Available: 1000 * mi, Capacity: 1000 * mi}}
	n.locked(func() {
		for _, size := range n.files {
			disk.Bytes.Available -= size * mi
		}
	})
	return disk, nil
}

// PodStorage counts a tenth of the files in each tenth of its time.
func (n *fakeNode) PodStorage(ctx context.Context, pod *v1.Pod, _ bool, counted func(runtime.StorageUsage)) error {
	var takes time.Duration
	n.locked(func() { n.walks[pod.Name], takes = n.walks[pod.Name]+1, n.slow[pod.Name] })
	size := n.size(pod.Name)
	for tenths := range int64(10) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(takes / 10):
		}
		counted(runtime.StorageUsage{EmptyDirs: map[string]runtime.DiskUsage{"tmp": {Bytes: size.Bytes * (tenths + 1) / 10}}})
	}
	return nil
}

func (n *fakeNode) FolderUsage(context.Context, string) (runtime.DiskUsage, error) {
	return n.size("claim"), nil
}

func (n *fakeNode) ReclaimImages(context.Context, func() bool) ([]runtime.Image, error) {
	n.write("images", 0)
	return nil, nil
}

func TestOnlyPodsWithALimitAreWalked(t *testing.T) {
	runNode(t, func(n *fakeNode) {
		n.add("free", "", v1.PodRunning, 5)
		n.add("limited", "sizeLimit: 10Mi", v1.PodRunning, 5)
		n.wantAfter(21*time.Second, "", v1.ConditionFalse)
		n.write("limited", 11)
		n.wantAfter(time.Minute, "30s limited", v1.ConditionFalse)
		n.locked(func() {
			if n.walks["free"] > 0 {
				n.Errorf("walks: %v", n.walks)
			}
		})
	})
}

func TestIdlePodsAreWalkedOnlyOnce(t *testing.T) {
	runNode(t, func(n *fakeNode) {
		n.add("idle", "", v1.PodRunning, 300)
		n.wantAfter(time.Hour, "", v1.ConditionFalse)
		n.wantWalks("idle", 1)
	})
}

func TestALongWalkDelaysNoOtherPod(t *testing.T) {
	runNode(t, func(n *fakeNode) {
		n.locked(func() { n.slow = map[string]time.Duration{"a": time.Minute, "b": time.Minute, "c": time.Minute} })
		for _, name := range []string{"a", "b", "c", "small"} {
			n.add(name, "sizeLimit: 10Mi", v1.PodRunning, 1)
		}
		time.Sleep(15 * time.Second)
		n.write("small", 11)
		n.wantAfter(100*time.Second, "20s small", v1.ConditionFalse)
		n.wantWalks("a", 1)
	})
}

func TestALongWalkGoesOnUntilItFindsTheLimitPassed(t *testing.T) {
	runNode(t, func(n *fakeNode) {
		n.locked(func() { n.slow = map[string]time.Duration{"huge": 70 * time.Second} })
		n.add("huge", "sizeLimit: 10Mi", v1.PodRunning, 18)
		n.wantAfter(52*time.Second, "52s huge", v1.ConditionFalse) // six tenths of the way
		n.wantWalks("huge", 1)
	})
}

func TestACountThatRisesIsNoGrowth(t *testing.T) {
	runNode(t, func(n *fakeNode) {
		n.locked(func() { n.slow = map[string]time.Duration{"steady": 30 * time.Second} })
		n.add("steady", "", v1.PodRunning, 400)
		time.Sleep(5*time.Minute + time.Second)
		n.write("another program", 550)
		n.wantAfter(5*time.Minute, "", v1.ConditionTrue, "pod default/steady uses 400Mi")
	})
}

func TestASmallWriteNearALimitRepeatsAWalk(t *testing.T) {
	pod := watched{Observed: desired.Observed{Pod: specOf(t, "web", "volumes: [{name: tmp, emptyDir: {sizeLimit: 100Ki}}]")}, emptyDirLimit: true}
	last := &walk{pod: pod.Pod, readings: []Reading{reading(NodeFS, 500*mi, 1000*mi)}, began: time.Now(), took: 2 * slowWalk}
	last.add(runtime.StorageUsage{EmptyDirs: map[string]runtime.DiskUsage{"tmp": {Bytes: 60 << 10}}})
	for written, want := range map[int64]bool{0: true, 40 << 10: true, 44 << 10: false} {
		if got := last.holdsFor(pod, false, noNeed, []Reading{reading(NodeFS, 500*mi-written, 1000*mi)}); got != want {
			t.Errorf("after a write of %d bytes the last walk holds: %t, want %t", written, got, want)
		}
	}
}

func TestReclaimComesFirstAndStopsWhenThereIsRoom(t *testing.T) {
	runNode(t, func(n *fakeNode) {
		n.add("web", "", v1.PodRunning, 700)
		n.add("done", "", v1.PodSucceeded, 100)
		n.write("images", 100)
		n.write("rotated", 100)
		n.wantAfter(time.Minute, "", v1.ConditionFalse)
		n.locked(func() {
			if got := fmt.Sprint(n.files); got != "map[done:0 images:0 rotated:100 web:700]" {
				n.Errorf("left: %s", got)
			}
		})
	})
}

func TestOneEvictionIsEnough(t *testing.T) {
	runNode(t, func(n *fakeNode) {
		n.add("large", "", v1.PodRunning, 500)
		n.add("medium", "", v1.PodRunning, 450)
		n.wantAfter(12*time.Second, "10s large", v1.ConditionTrue, "nodefs.available is 50Mi of 1000Mi on the filesystem of /state", "pod default/large uses 500Mi")
		n.wantAfter(time.Minute, "10s large", v1.ConditionFalse)
	})
}

func TestAFullClaimIsOnlyReported(t *testing.T) {
	runNode(t, func(n *fakeNode) {
		n.add("db", "", v1.PodRunning, 20)
		n.write("claim", 970)
		n.wantAfter(5*time.Minute, "", v1.ConditionTrue, "claim default/db uses 970Mi, which podherd never deletes", "Running pods use only 20Mi")
		n.locked(func() {
			if n.walks["db"] > 5 {
				n.Errorf("a disk that does not change was walked %d times", n.walks["db"])
			}
		})
	})
}

func TestFastGrowthIsCaughtBetweenPeriods(t *testing.T) {
	runNode(t, func(n *fakeNode) {
		n.add("filler", "", v1.PodRunning, 0)
		time.Sleep(time.Second / 2)
		for second := range int64(15) {
			n.write("filler", 60*(second+1))
			time.Sleep(time.Second)
		}
		n.wantAfter(10*time.Second, "15s filler", v1.ConditionTrue)
	})
}

func TestNobodyIsEvictedForAHogThatTheKernelKilled(t *testing.T) {
	runNode(t, func(n *fakeNode) {
		n.add("web", "", v1.PodRunning, 0)
		n.add("killed", "", v1.PodRunning, 0)
		n.locked(func() { n.memory = map[string]int64{"web": 300, "killed": 590} })
		n.wantAfter(time.Minute, "", v1.ConditionFalse)
	})
}

func TestPodsThatFillTheirSharedProcessLimit(t *testing.T) {
	runNode(t, func(n *fakeNode) {
		for _, name := range []string{"a", "b", "c"} {
			n.add(name, "", v1.PodRunning, 0)
		}
		n.locked(func() { n.pids = map[string]int64{"a": 245, "b": 250, "c": 245} })
		n.wantAfter(12*time.Second, "10s b", v1.ConditionFalse)
		n.locked(func() {
			if got := n.conditions[v1.NodePIDPressure].Message; !strings.Contains(got, "pid.available is 10 of 750") {
				n.Errorf("the condition says %q", got)
			}
		})
	})
}

func TestAStoppedPodIsNamedAndKeepsItsData(t *testing.T) {
	runNode(t, func(n *fakeNode) {
		pod := specOf(t, "paused", "containers: [{name: app}]")
		pod.Status = v1.PodStatus{Phase: v1.PodPending, StartTime: new(metav1.Now())}
		n.monitor.Observe(desired.Observed{Pod: pod, Idle: true, Drained: true})
		n.write("paused", 950)
		n.wantAfter(time.Minute, "", v1.ConditionTrue, "The stopped pod default/paused uses 950Mi")
	})
}
