package cluster

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/internal/apiserver"
)

const (
	nodePeriod   = 10 * time.Second
	leaseSeconds = 40
)

// Node registers this machine, and keeps its status and Lease fresh.
type Node struct {
	Client *apiserver.Client
	// Describe returns the Node as the machine is now.
	Describe func(context.Context) *v1.Node
	// Changed, if set, is called when the Node is first seen, and when its UID, labels, taints or allocatable resources change. It must not block.
	Changed func()
	Logger  *slog.Logger

	current atomic.Pointer[v1.Node]
}

// Current returns the Node as the API server has it, or nil until it is seen. The caller must not change it.
func (n *Node) Current() *v1.Node { return n.current.Load() }

// Run writes until ctx ends.
func (n *Node) Run(ctx context.Context) {
	for {
		if err := n.write(ctx); err != nil && ctx.Err() == nil {
			n.Logger.Warn("cannot write the Node", "reason", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(nodePeriod):
		}
	}
}

func (n *Node) write(ctx context.Context) error {
	self := n.Describe(ctx)
	remote, err := n.Client.Nodes().Get(ctx, self.Name)
	if apierrors.IsNotFound(err) {
		remote, err = n.Client.Nodes().Create(ctx, self)
	}
	if err != nil {
		return err
	}
	if n.current.Store(remote); n.Changed != nil {
		n.Changed()
	}
	patch, err := diff(&v1.Node{Status: remote.Status}, &v1.Node{Status: self.Status})
	if err == nil {
		_, err = n.Client.Nodes().Subresource("status").Patch(ctx, self.Name, patch)
	}
	if err != nil {
		return err
	}
	return n.renewLease(ctx, remote)
}

func (n *Node) renewLease(ctx context.Context, node *v1.Node) error {
	spec := coordinationv1.LeaseSpec{HolderIdentity: &node.Name, LeaseDurationSeconds: new(int32(leaseSeconds)), RenewTime: new(metav1.NowMicro())}
	lease, err := n.Client.NodeLeases().Get(ctx, node.Name)
	if apierrors.IsNotFound(err) {
		owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
		_, err = n.Client.NodeLeases().Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: []metav1.OwnerReference{owner}}, Spec: spec})
	} else if err == nil {
		lease.Spec = spec
		_, err = n.Client.NodeLeases().Update(ctx, lease)
	}
	return err
}
