package agent

import (
	"cmp"
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	clusterstatus "podherd/agent/internal/status/cluster"
)

const defaultMaxPods = 110

func (a *agent) clusterNode(c *cluster) *clusterstatus.Node {
	return &clusterstatus.Node{Client: c.client, Logger: a.cfg.Logger, Changed: a.gate.Recheck, Describe: func(ctx context.Context) *v1.Node {
		self := a.describeNode(ctx)
		pods := *resource.NewQuantity(cmp.Or(c.settings.MaxPods, defaultMaxPods), resource.DecimalSI)
		self.Status.Capacity[v1.ResourcePods], self.Status.Allocatable[v1.ResourcePods] = pods, pods
		self.Status.DaemonEndpoints.KubeletEndpoint.Port = 10250
		return self
	}}
}
