package agent

import (
	"context"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"podherd/agent/internal/node"
	"podherd/agent/internal/serve/api"
	"podherd/agent/internal/source/workloads/cron"
	"podherd/agent/internal/status/metrics"
	"podherd/internal/apitypes"
)

// newExporter connects what the API and --metrics-address serve to Prometheus. Its walks end with ctx.
func (a *agent) newExporter(ctx context.Context) metrics.Exporter {
	machine := a.newReporter(ctx)
	machine.Claims = &metrics.ClaimFolders{List: a.folderClaims, Walk: a.runtime.FolderUsage}
	return metrics.Exporter{
		Meter: a.meter(), Counters: a.counters, Pods: a.cache.Pods.All, Ping: a.supervisor.Ping, Logger: a.cfg.Logger, Reporter: machine,
		State: metrics.State{Objects: a.cache, Claims: a.claims.List, Files: a.manifestFiles, NextRun: nextRun, Node: func(ctx context.Context) *v1.Node {
			self := a.describeNodeOften(ctx)
			self.Status.NodeInfo.KubeletVersion = api.KubeletVersion
			return self
		}},
	}
}

// newReporter names pods as the agent's own API does.
func (a *agent) newReporter(ctx context.Context) *metrics.Reporter {
	return &metrics.Reporter{
		NodeName: a.cfg.NodeName, Pods: a.cache.Pods.All, Runtime: a.runtime, Counters: a.counters, DriverStats: a.csi.Stats,
		Disk: node.Machine{}.Disk, StateDir: a.cfg.StateDir, LogDir: a.cfg.LogDir, Health: metrics.NewHealth(a.supervisor.Ping), Stopped: ctx.Done(),
		InCluster:        func(pod *v1.Pod) (string, types.UID) { return pod.Name, pod.UID },
		Version:          func() string { return api.KubeletVersion },
		CredentialExpiry: func() time.Time { return time.Time{} },
	}
}

func (a *agent) metricsRoutes() api.Metrics {
	return api.Metrics{Objects: a.exporter.ObjectsPage(), NodeName: a.cfg.NodeName, NodePages: a.exporter.Reporter.Pages()}
}

func (a *agent) folderClaims() []apitypes.Claim {
	return slices.DeleteFunc(a.claims.List(), func(entry apitypes.Claim) bool {
		claim, wanted := a.cache.Claims.Get(entry.Namespace, entry.Name)
		return wanted && ptr.Deref(claim.Spec.VolumeMode, "") == v1.PersistentVolumeBlock
	})
}

func nextRun(spec *batchv1.CronJobSpec, after time.Time) time.Time {
	zone, err := cron.Zone(spec.TimeZone)
	if err != nil {
		return time.Time{}
	}
	slots, err := cron.Parse(spec.Schedule, zone)
	if err != nil {
		return time.Time{}
	}
	return slots.Next(after)
}
