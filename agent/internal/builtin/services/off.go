package services

import (
	"context"
	"net/netip"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle"
)

// Off is the part of a [StandIn] that leaves a Router's work to the cluster. Most of its methods do nothing.
type Off struct{ Former *Router }

// Run removes the rules and the name server that the node had before it joined.
func (o Off) Run(ctx context.Context) {
	if err := o.Former.Remove(ctx); err != nil && ctx.Err() == nil {
		o.Former.cfg.Logger.Warn("cannot remove the built-in Services", "reason", err)
	}
}

func (Off) Want(context.Context, []*v1.Service) {}
func (Off) AwaitRules(context.Context)          {}
func (Off) InNamespace(string) []*v1.Service    { return nil }
func (Off) Rule(*v1.Pod) lifecycle.Held         { return lifecycle.Held{} }
func (Off) NameServer() netip.Addr              { return netip.Addr{} }
func (Off) KeepsAddress(v1.ContainerPort) bool  { return false }
