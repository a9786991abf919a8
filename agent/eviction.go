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
		if policy = eviction.Kubernetes.WithFiles(eviction.Standalone); c.settings.EvictionHard != nil && !c.settings.MergeDefaultEvictionSettings {
			policy.Thresholds = nil
		}
	}
	policy, err := a.cfg.Eviction.Apply(policy)
	if err != nil {
		return err
	}
	a.evictor = eviction.NewMonitor(policy)
	if err := node.Reserve(a.node, a.cfg.SystemReserved, a.cfg.KubeReserved, policy.Reserved(a.node.Status.Capacity)); err != nil {
		return err
	}
	if most, err := runtime.MaxPodMemory(); err == nil { // else pods get no shared limit either, which the runtime reports
		node.LimitMemory(a.node, most)
	}
	return nil
}

func (a *agent) eviction() eviction.Config {
	return eviction.Config{
		StateDir: a.cfg.StateDir, LogDir: a.cfg.LogDir, AllocatableMemory: a.runtime.PodMemoryLimit(), SharedPIDs: a.runtime.SharedPIDLimit(),
		Machine: node.Machine{}, Runtime: a.runtime, Usage: a.runtime.Usage, Priority: admission.Classes(a.objectsOf).Priority,
		RemovedPods: a.timelines.Removed.All, Claims: a.claims.List,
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
