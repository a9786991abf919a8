// Package cluster tells an API server what happens on this node: the Node and
// its Lease, the pods' status and their deletion. Only the Run methods block. Read [Pods] first.
package cluster

import (
	"context"
	"log/slog"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"podherd/agent/internal/desired"
	"podherd/internal/apiserver"
)

// podWriters is how many pods are written at once.
const podWriters = 4

// Pods is the status sink that writes to the API server. It is safe for concurrent use.
type Pods struct {
	client *apiserver.Client
	logger *slog.Logger
	queue  workqueue.TypedRateLimitingInterface[types.UID]

	mu   sync.Mutex
	pods map[types.UID]*podPair
}

// podPair is one pod as the node and as the API server have it.
type podPair struct {
	local  desired.Observed // zero for a pod that the node never had
	remote *v1.Pod          // nil until it is seen
}

// NewPods takes calls at once, and writes when it runs.
func NewPods(client *apiserver.Client, logger *slog.Logger) *Pods {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[types.UID](100*time.Millisecond, 5*time.Second)
	return &Pods{client: client, logger: logger, queue: workqueue.NewTypedRateLimitingQueue(backoff), pods: map[types.UID]*podPair{}}
}

func (p *Pods) change(uid types.UID, do func(*podPair)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pods[uid] == nil {
		p.pods[uid] = &podPair{}
	}
	pair := p.pods[uid]
	if do(pair); pair.remote == nil && (pair.local.Pod == nil || pair.local.Gone) {
		delete(p.pods, uid)
	}
	p.queue.Add(uid)
}

// Observe takes a pod's latest status.
func (p *Pods) Observe(observed desired.Observed) {
	if observed.Origin == desired.Cluster {
		p.change(observed.Pod.UID, func(pair *podPair) { pair.local = observed })
	}
}

// Forget does nothing: a pod's last status stays until the API server has it.
func (p *Pods) Forget(*v1.Pod) {}

// Seen takes a pod as the API server has it.
func (p *Pods) Seen(pod *v1.Pod, deleted bool) {
	p.change(pod.UID, func(pair *podPair) {
		if pair.remote = pod; deleted {
			pair.remote = nil
		}
	})
}

// Run writes until ctx ends.
func (p *Pods) Run(ctx context.Context) {
	var writers sync.WaitGroup
	for range podWriters {
		writers.Go(func() {
			for uid, closed := p.queue.Get(); !closed; uid, closed = p.queue.Get() {
				if err := p.write(ctx, uid); err == nil {
					p.queue.Forget(uid)
				} else {
					p.logger.Debug("cannot write a pod's status", "uid", uid, "reason", err)
					p.queue.AddRateLimited(uid)
				}
				p.queue.Done(uid)
			}
		})
	}
	<-ctx.Done()
	p.queue.ShutDown()
	writers.Wait()
}

func (p *Pods) write(ctx context.Context, uid types.UID) error {
	var pair podPair
	p.mu.Lock()
	if known := p.pods[uid]; known != nil {
		pair = *known
	}
	p.mu.Unlock()
	if pair.remote == nil {
		return nil
	}
	pods := p.client.Pods(pair.remote.Namespace)
	patch, err := statusPatch(pair)
	if err == nil && patch != nil {
		_, err = pods.Subresource("status").Patch(ctx, pair.remote.Name, patch)
	}
	if err == nil && pair.mayBeDeleted() {
		err = pods.Delete(ctx, pair.remote.Name, uid)
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// mayBeDeleted is false once the grace period is zero, since only finalizers then keep the object.
func (pair podPair) mayBeDeleted() bool {
	grace := pair.remote.DeletionGracePeriodSeconds
	return grace != nil && *grace > 0 && (pair.local.Pod == nil || pair.local.Gone)
}
