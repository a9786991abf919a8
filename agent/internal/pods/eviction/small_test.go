package eviction

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/node"
)

// sizedNode is a fakeNode whose memory the test sets.
type sizedNode struct {
	*fakeNode
	available, capacity, used int64
	limit                     int64 // zero until one is set
}

func (n *sizedNode) Memory() (memory node.Amount, err error) {
	n.locked(func() { memory = node.Amount{Available: n.available * mi, Capacity: n.capacity * mi} })
	return memory, nil
}

func (n *sizedNode) PodMemory(*v1.Pod) (used int64, err error) {
	n.locked(func() { used = n.used * mi })
	return used, nil
}

// runSized lets pods have half of the memory.
func runSized(t *testing.T, policy Policy, capacity int64, story func(*sizedNode)) {
	synctest.Test(t, func(t *testing.T) {
		n := &sizedNode{fakeNode: &fakeNode{T: t, conditions: map[v1.NodeConditionType]v1.NodeCondition{}}, available: capacity, capacity: capacity}
		go NewMonitor(policy).Run(t.Context(), Config{
			AllocatableMemory: capacity * mi / 2, Machine: n, Runtime: n, Logger: slog.New(slog.DiscardHandler),
			LimitPodMemory: func(limit int64) error {
				n.locked(func() { n.limit = limit / mi })
				return nil
			},
			SetCondition: func(c v1.NodeCondition) { n.locked(func() { n.conditions[c.Type] = c }) },
			Record:       func(_, _, _ string) {}, RuleChanged: func() {},
		})
		story(n)
	})
}

// after says how things stand once the node has had that much memory for a minute.
func (n *sizedNode) after(available, used int64) (short bool, limit int64) {
	n.locked(func() { n.available, n.used = available, used })
	time.Sleep(time.Minute)
	synctest.Wait()
	n.locked(func() { short, limit = n.conditions[v1.NodeMemoryPressure].Status == v1.ConditionTrue, n.limit })
	return short, limit
}

func TestASmallMachineIsShortBeforeItStalls(t *testing.T) {
	byUser, err := Settings{Hard: map[string]string{"memory.available": "20Mi"}}.Apply(Standalone)
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		policy                      Policy
		capacity, shortBelow, limit int64
	}{
		"a quarter at most":       {Standalone, 120, 30, 16},
		"256 MiB":                 {Standalone, 224, 56, 16},
		"a tenth is enough":       {Standalone, 600, 60, 0},
		"a large machine":         {Standalone, 8000, 100, 0},
		"the user's own":          {byUser, 218, 20, 109},
		"the kubelet's threshold": {Kubernetes, 218, 100, 109},
	} {
		runSized(t, c.policy, c.capacity, func(n *sizedNode) {
			early, _ := n.after(c.shortBelow, 0)
			if short, limit := n.after(c.shortBelow-1, 0); early || !short || limit != c.limit {
				t.Errorf("%s: short at %d MiB: %v, and below: %v; a limit of %d MiB, want %d", name, c.shortBelow, early, short, limit, c.limit)
			}
		})
	}
}

func TestThePodsLimitFollowsASmallMachine(t *testing.T) {
	runSized(t, Standalone, 224, func(n *sizedNode) {
		for _, step := range []struct {
			what                   string
			available, used, limit int64
		}{
			{"an empty node offers all that is allocatable", 160, 0, 112},
			{"the shims of many pods take some of it", 82, 10, 50},
			{"a pod that grows does not move the limit", 62, 30, 50},
			{"nor when it gets near", 46, 46, 50},
			{"it was killed", 82, 10, 50},
			{"another program gets no pod killed", 5, 10, 26},
			{"nor does a limit that was reset meanwhile", 5, 40, 56},
			{"the room comes back", 150, 10, 112},
		} {
			if _, limit := n.after(step.available, step.used); limit != step.limit {
				t.Errorf("%s: got a limit of %d MiB, want %d", step.what, limit, step.limit)
			}
		}
	})
}

func TestASmallMachineIsCheckedOftenNearItsThreshold(t *testing.T) {
	for _, c := range []struct {
		capacity, available int64
		wantAtOnce          bool
	}{{224, 60, true}, {224, 80, false}, {8000, 104, false}} {
		runSized(t, Standalone, c.capacity, func(n *sizedNode) {
			n.after(c.available, 0)
			n.locked(func() { n.available = 50 })
			time.Sleep(2 * shortPeriod)
			n.locked(func() {
				if got := n.conditions[v1.NodeMemoryPressure].Status == v1.ConditionTrue; got != c.wantAtOnce {
					t.Errorf("from %d of %d MiB: short at once: %v, want %v", c.available, c.capacity, got, c.wantAtOnce)
				}
			})
		})
	}
}
