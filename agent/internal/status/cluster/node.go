package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"podherd/internal/apiserver"
)

const (
	// nodePeriod is how often the status is worked out, and heartbeatPeriod how often one that has not changed is written.
	nodePeriod      = 10 * time.Second
	heartbeatPeriod = 5 * time.Minute
)

// NodeConfig connects the Node to the rest of the agent.
type NodeConfig struct {
	Client *apiserver.Client
	Name   string
	// Describe returns the Node as the machine is now. With nil for its images, they stay as they are.
	Describe func(context.Context) *v1.Node
	// Changed is called when the Node is first seen, and when its UID, labels, taints, subnets, addresses, allocatable resources or volumes change. It must not block.
	Changed func()
	// Warn is told of what the Node cannot have.
	Warn   func(reason, message string)
	Logger *slog.Logger
}

// Node registers this machine, and keeps its status and Lease fresh. It is safe for concurrent use.
type Node struct {
	cfg     NodeConfig
	current atomic.Pointer[v1.Node]
	// listed is set once the API server has answered, and absent while it has no such Node.
	listed, absent atomic.Bool
	wake           chan struct{}
	flushes        chan chan error

	// These belong to Run.
	registered bool
	// written is the answer to the last write. It is newer than current for as long as that is still writtenOver.
	written, writtenOver *v1.Node
	writtenAt            time.Time
}

// NewNode takes calls at once, and writes when it runs.
func NewNode(cfg NodeConfig) *Node {
	return &Node{cfg: cfg, wake: make(chan struct{}, 1), flushes: make(chan chan error)}
}

// Current returns the Node as the API server has it, or nil until it is seen. The caller must not change it.
func (n *Node) Current() *v1.Node { return n.current.Load() }

// Recheck has the status worked out before its time. It does not block.
func (n *Node) Recheck() {
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

// Flush works out the status, and returns once the API server has it or one try has failed.
func (n *Node) Flush(ctx context.Context) error {
	result := make(chan error, 1)
	select {
	case n.flushes <- result:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Heartbeat renews the time of the Ready condition, and returns the resource version that the write got.
func (n *Node) Heartbeat(ctx context.Context) (version string, _ error) {
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":%q,"lastHeartbeatTime":%q}]}}`, v1.NodeReady, time.Now().UTC().Format(time.RFC3339))
	written, err := n.cfg.Client.Nodes().Subresource("status").Patch(ctx, n.cfg.Name, patch)
	if err != nil {
		return "", err
	}
	return written.ResourceVersion, nil
}

// Run writes until ctx ends.
func (n *Node) Run(ctx context.Context) {
	var parts sync.WaitGroup
	defer parts.Wait()
	parts.Go(func() { n.follow(ctx) })
	startLease := sync.OnceFunc(func() { parts.Go(func() { n.keepLease(ctx) }) })
	var flushed chan error
	for delay, failing := apiserver.Backoff(), false; ; {
		pause, err := nodePeriod, n.write(ctx)
		if flushed != nil {
			flushed <- err
		}
		if n.Current() != nil {
			startLease()
		}
		switch {
		case err == nil:
			delay, failing = apiserver.Backoff(), false
		case errors.Is(err, errNotListed) || ctx.Err() != nil:
		case !failing:
			n.cfg.Logger.Warn("cannot write the Node", "reason", err)
			fallthrough
		default:
			pause, failing = delay(), true
		}
		select {
		case <-ctx.Done():
			return
		case flushed = <-n.flushes:
			continue
		case <-n.wake:
		case <-time.After(pause):
		}
		flushed = nil
	}
}

func (n *Node) follow(ctx context.Context) {
	n.cfg.Client.Nodes().Follow(ctx, apiserver.Named(n.cfg.Name), apiserver.Follower[*v1.Node]{
		Changed: n.seen,
		Listed: func(all []*v1.Node) {
			if n.absent.Store(len(all) == 0); len(all) > 0 {
				n.seen(all[0], false)
			}
			n.listed.Store(true)
			n.Recheck()
		},
	})
}

func (n *Node) seen(node *v1.Node, deleted bool) {
	before := n.current.Swap(node)
	n.absent.Store(deleted)
	same := equality.Semantic.DeepEqual
	if before == nil || before.UID != node.UID || !maps.Equal(before.Labels, node.Labels) ||
		!same(before.Spec.Taints, node.Spec.Taints) || !same(before.Spec.PodCIDRs, node.Spec.PodCIDRs) || !same(before.Status.Allocatable, node.Status.Allocatable) ||
		!slices.Equal(before.Status.VolumesAttached, node.Status.VolumesAttached) || !slices.Equal(before.Status.VolumesInUse, node.Status.VolumesInUse) ||
		!slices.Equal(before.Status.Addresses, node.Status.Addresses) {
		n.cfg.Changed()
	}
	// The control plane turns the conditions of a silent Node to Unknown, and others add resources to its capacity.
	if before == nil || deleted || nodeCondition(node, v1.NodeReady).Status == v1.ConditionUnknown && nodeCondition(before, v1.NodeReady).Status != v1.ConditionUnknown ||
		!same(before.Status.Capacity, node.Status.Capacity) {
		n.Recheck()
	}
}

var errNotListed = errors.New("the API server has not answered yet")

func (n *Node) write(ctx context.Context) error {
	if !n.listed.Load() {
		return errNotListed
	}
	self := n.cfg.Describe(ctx)
	if !n.registered {
		if err := n.register(ctx, self); err != nil {
			return fmt.Errorf("register: %w", err)
		}
		n.registered = true
		return n.writeStatus(ctx, self)
	} else if n.absent.Load() && n.Current() != n.writtenOver {
		return errors.New("it was deleted; restart the agent to register it again")
	}
	return errors.Join(n.writeStatus(ctx, self), n.restorePlatform(ctx, self))
}

func (n *Node) writeStatus(ctx context.Context, self *v1.Node) error {
	watched := n.Current()
	remote := watched
	if n.written != nil && watched == n.writtenOver {
		remote = n.written
	}
	status, changed := nodeStatusFor(self, remote, time.Now())
	if !changed && time.Since(n.writtenAt) < heartbeatPeriod {
		return nil
	}
	patch, err := status.patch()
	if err != nil {
		return err
	}
	written, err := n.cfg.Client.Nodes().Subresource("status").Patch(ctx, n.cfg.Name, patch)
	if err == nil {
		n.written, n.writtenOver, n.writtenAt = written, watched, time.Now()
	}
	return err
}
