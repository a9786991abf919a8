package agent

import (
	"context"
	"fmt"
	"net"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/metrics"
	"podherd/agent/internal/worker"
	"podherd/lifecycle"
)

func (n *node) meter() metrics.Meter { return metrics.Meter{Self: n.self, Usage: n.runtime.Usage} }

// counted tells the tally what came of each operation.
func (n *node) counted(do func(context.Context, worker.Job) lifecycle.Fact) func(context.Context, worker.Job) lifecycle.Fact {
	return func(ctx context.Context, job worker.Job) lifecycle.Fact {
		fact := do(ctx, job)
		n.tally.Fact(job.Pod.UID, fact)
		return fact
	}
}

// listenForMetrics returns a nil listener if none was asked for.
func (n *node) listenForMetrics() (net.Listener, error) {
	if n.cfg.MetricsAddress == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", n.cfg.MetricsAddress)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another --metrics-address", err)
	}
	n.tally = metrics.NewTally()
	return listener, nil
}

func (n *node) exporter() metrics.Exporter {
	return metrics.Exporter{
		Meter: n.meter(), Tally: n.tally, Ping: n.supervisor.Ping, Logger: n.cfg.Logger,
		Pods: func() []*v1.Pod { pods, _ := n.pods.List(); return pods },
	}
}
