package agent

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/pods/admission"
	"podherd/lifecycle"
)

// flushTimeout is how long an API server that is away holds up a shutdown, before the pods stop and again after.
const flushTimeout = 5 * time.Second

// drainForExit turns the Node NotReady first, so that the pods' successors go elsewhere, and then reports how the pods ended.
func (a *agent) drainForExit(ctx context.Context, why string) error {
	c := a.cluster
	if c == nil {
		return a.drainer.DrainForExit(why)
	}
	flush := func(what string, write func(context.Context) error) (written bool) {
		ctx, cancel := context.WithTimeout(ctx, flushTimeout)
		defer cancel()
		err := write(ctx)
		if err != nil {
			a.cfg.Logger.Warn("the cluster has not been told of the shutdown", "unwritten", what, "reason", err)
		}
		return err == nil
	}
	c.shuttingDown.Store(true)
	told := flush("the Node", c.node.Flush) // a link that drops packets fails this long before it fails the pods' watch
	_, cutOff := c.objects.CutOff()
	c.shutdownKnown.Store(told && cutOff == nil)
	if cutOff == nil { // else statuses wait for a list
		defer flush("the pods", c.pods.Flush)
	}
	return a.drainer.DrainForExit(why)
}

// drainFact ends a cluster's pod for good at a shutdown, if the cluster has periods for that. Otherwise it starts again after the boot,
// as it does on a node that is cut off, which could get no successor for it.
func (a *agent) drainFact(pod *v1.Pod, why string) lifecycle.Fact {
	if c := a.cluster; c != nil && c.shutdownKnown.Load() && desired.OriginOf(pod) == desired.Cluster {
		if grace, set := c.settings.ShutdownGrace(admission.Classes(a.objectsOf).Priority(pod)); set {
			return lifecycle.ShutDown{Why: why, MaxGrace: grace}
		}
	}
	return nil
}
