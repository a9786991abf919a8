package agent

import (
	"context"
	"net/netip"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/builtin/services"
	"podherd/agent/internal/pods/executor"
	"podherd/agent/internal/pods/supervisor"
	"podherd/lifecycle"
)

// serviceRouter is a [services.Router], or a [services.StandIn] on a joined node.
type serviceRouter interface {
	supervisor.Sink
	executor.Services
	Run(context.Context)
	Want(context.Context, []*v1.Service)
	AwaitRules(context.Context)
	InNamespace(string) []*v1.Service
	Rule(*v1.Pod) lifecycle.Held
	NameServer() netip.Addr
	KeepsAddress(v1.ContainerPort) bool
	NetworkChanged()
	Remove(context.Context) error
}

func (a *agent) routerOrOff(router *services.Router) serviceRouter {
	if a.cluster != nil {
		return a.openStandIn(router)
	}
	return router
}
