package agent

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/node"
	"podherd/agent/internal/pods/admission"
	"podherd/agent/internal/pods/eviction"
	"podherd/lifecycle"
	"podherd/runtime"
)

// EvictionSettings are the kubelet's settings of the same names: the Hard and Soft thresholds
// and the SoftGracePeriod by signal, MaxPodGracePeriod and PressureTransitionPeriod. Check says what is wrong with them.
type EvictionSettings = eviction.Settings

// openEviction reads the thresholds, and lowers what the node offers to pods. It comes before all that uses that figure.
func (a *agent) openEviction() error {
	policy := eviction.Standalone
	if c := a.cluster; c != nil {
		c.limitPods(a.node)
		policy = clusterPolicy(c.settings)
	}
	policy, err := a.cfg.reserve(a.node, policy)
	if err != nil {
		return err
	}
	a.evictor = eviction.NewMonitor(policy)
	if c := a.cluster; c != nil { // as under the kubelet, the threshold is room in which to evict before the kernel kills
		thresholds := policy.Reserved(a.node.Status.Capacity)
		c.podMemory = a.node.Status.Allocatable.Memory().Value() + thresholds.Memory().Value()
	} else if most, err := runtime.MaxPodMemory(); err == nil { // else pods get no shared limit either, which the runtime reports
		node.LimitMemory(a.node, most)
	}
	return nil
}

// reserve adds the thresholds to a policy, and takes them and the reservations from what self offers.
func (cfg Config) reserve(self *v1.Node, policy eviction.Policy) (eviction.Policy, error) {
	policy, err := cfg.Eviction.Apply(policy)
	if err != nil {
		return policy, err
	}
	return policy, node.Reserve(self, cfg.SystemReserved, cfg.KubeReserved, policy.Reserved(self.Status.Capacity))
}

func (a *agent) eviction() eviction.Config {
	var machine eviction.Machine = node.Machine{}
	if a.cluster != nil {
		machine = node.ClusterMachine{}
	}
	return eviction.Config{
		StateDir: a.cfg.StateDir, LogDir: a.cfg.LogDir, AllocatableMemory: a.runtime.PodMemoryLimit(), SharedPIDs: a.runtime.SharedPIDLimit(),
		Machine: machine, Runtime: a.runtime, Usage: a.runtime.Usage, Priority: admission.Classes(a.objectsOf).Priority,
		RemovedPods: a.timelines.Removed.All, Claims: a.claims.List, LimitPodMemory: a.runtime.LowerPodMemoryLimit,
		Evict: func(ctx context.Context, pod *v1.Pod, fact lifecycle.Evicted) (*v1.Pod, error) {
			return a.supervisor.Submit(ctx, pod, fact)
		},
		SetCondition: func(condition v1.NodeCondition) {
			a.status.SetCondition(condition)
			a.cluster.recheckNode()
		},
		Count: a.counters.Evicted, Record: a.recordNode, RuleChanged: a.gate.Recheck, Logger: a.cfg.Logger,
	}
}
