package cluster

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/internal/apiserver"
)

const (
	leaseSeconds = 40
	leasePeriod  = 10 * time.Second
	// quietLeaseFailures are not reported: the next try mends a conflict.
	quietLeaseFailures = 2
)

// keepLease waits for nothing else, since a late Lease has the Node's pods replaced.
func (n *Node) keepLease(ctx context.Context) {
	var last *coordinationv1.Lease
	for delay, failures := apiserver.Backoff(), 0; ; {
		next := time.Now().Add(leasePeriod)
		if !n.absent.Load() || last == nil {
			var err error
			if last, err = n.renewLease(ctx, last); err == nil {
				delay, failures = apiserver.Backoff(), 0
			} else {
				if failures == quietLeaseFailures && ctx.Err() == nil {
					n.cfg.Logger.Warn("cannot renew the Node's Lease; without it the cluster takes the node for lost", "reason", err)
				}
				last, next, failures = nil, time.Now().Add(delay()), failures+1
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(next)):
		}
	}
}

// renewLease reads the Lease only if it is not given the last one.
func (n *Node) renewLease(ctx context.Context, lease *coordinationv1.Lease) (_ *coordinationv1.Lease, err error) {
	leases, node := n.cfg.Client.NodeLeases(), n.Current()
	write := leases.Update
	if lease == nil {
		if lease, err = leases.Get(ctx, node.Name); apierrors.IsNotFound(err) {
			lease, write = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}, leases.Create
		} else if err != nil {
			return nil, err
		}
	}
	lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: new(node.Name), LeaseDurationSeconds: new(int32(leaseSeconds)), RenewTime: new(metav1.NowMicro())}
	return write(ctx, lease)
}
