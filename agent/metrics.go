package agent

import (
	"context"
	"fmt"
	"net"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/pods/worker"
	"podherd/agent/internal/status/metrics"
	"podherd/lifecycle"
)

func (a *agent) meter() metrics.Meter { return metrics.Meter{Self: a.self, Usage: a.runtime.Usage} }

// counted tells the tally what came of each operation.
func (a *agent) counted(do func(context.Context, worker.Job) lifecycle.Fact) func(context.Context, worker.Job) lifecycle.Fact {
	return func(ctx context.Context, job worker.Job) lifecycle.Fact {
		fact := do(ctx, job)
		a.tally.Fact(job.Pod.UID, fact)
		return fact
	}
}

// listenForMetrics returns a nil listener if none was asked for.
func (a *agent) listenForMetrics() (net.Listener, error) {
	if a.cfg.MetricsAddress == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", a.cfg.MetricsAddress)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another --metrics-address", err)
	}
	a.tally = metrics.NewTally()
	return listener, nil
}

func (a *agent) exporter() metrics.Exporter {
	return metrics.Exporter{
		Meter: a.meter(), Tally: a.tally, Ping: a.supervisor.Ping, Logger: a.cfg.Logger,
		Pods: func() []*v1.Pod { pods, _ := a.pods.List(); return pods },
	}
}
