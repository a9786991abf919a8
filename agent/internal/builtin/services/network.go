package services

import (
	"context"
	"time"
)

// NetworkChanged says that the node's links or addresses may have changed.
func (r *Router) NetworkChanged() { signal(r.networkChanges) }

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// followNetwork keeps the name server's address on the node, and the node's address in LoadBalancers' status.
func (r *Router) followNetwork(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-retry:
		case <-r.networkChanges:
		}
		signal(r.addressChanges)
		r.cfg.NetworkProblem("localhost", r.table.RestoreLocalhost())
		if retry = nil; !r.server.worked.Load() { // the address may be another agent's
			continue
		}
		restored, err := r.nameServer.RestoreAddress()
		if r.cfg.NetworkProblem("name server", err); err != nil {
			retry = time.After(retryPeriod)
		} else if restored {
			r.cfg.Repaired("dns-address", "The name server's address "+r.nameServer.Address.String()+" was taken off lo; restored it")
		}
	}
}
