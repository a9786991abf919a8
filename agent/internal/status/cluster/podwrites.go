package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/agent/internal/desired"
	"podherd/lifecycle"
)

const (
	// podWriters is how many pods are written at once.
	podWriters = 4

	firstRetry            = 100 * time.Millisecond
	slowestRetry          = 5 * time.Second
	slowestRetryOfRefusal = time.Minute
	// quietRefusals are not reported: the authorizer and the watch take a moment to catch up.
	quietRefusals = 4
	// lookAgain is the wait for what tells nobody when it is ready.
	lookAgain = 500 * time.Millisecond
	// lastWrites is how long an agent that exits goes on writing.
	lastWrites = 2 * time.Second
)

// afterEnd returns a context that ends lastWrites after ctx.
func afterEnd(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(lastWrites, cancel) })
	return later, cancel
}

// refused reports whether the API server is there, and will likely give the same answer again.
func refused(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) ||
		apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) || apierrors.IsRequestEntityTooLargeError(err)
}

// Run writes until ctx ends, and then what is left, such as the end of pods that were stopped for a shutdown.
func (p *Pods) Run(ctx context.Context) {
	requests, cancel := afterEnd(ctx)
	defer cancel()
	var writers sync.WaitGroup
	for range podWriters {
		writers.Go(func() {
			for key, closed := p.queue.Get(); !closed; key, closed = p.queue.Get() {
				p.finish(key, p.write(requests, key, ctx.Err() != nil))
			}
		})
	}
	<-ctx.Done()
	p.mu.Lock()
	keys := slices.Collect(maps.Keys(p.pods))
	p.mu.Unlock()
	for _, key := range keys {
		p.queue.Add(key)
	}
	p.queue.ShutDown()
	writers.Wait()
}

func (p *Pods) finish(key podKey, err error) {
	defer p.queue.Done(key)
	p.checkEnd(key)
	switch {
	case err == nil:
		p.queue.Forget(key)
		p.refusals.Forget(key)
	case !refused(err):
		p.queue.AddRateLimited(key)
	default:
		if p.refusals.NumRequeues(key) == quietRefusals {
			p.reportRefusal(key, err)
		}
		p.queue.AddAfter(key, p.refusals.When(key))
	}
}

func (p *Pods) reportRefusal(key podKey, err error) {
	if pair := p.pair(key); key.mirror && pair.onNode() && pair.remote == nil {
		p.cfg.Record(pair.local.Pod, lifecycle.Event{
			Type: v1.EventTypeWarning, Reason: "FailedCreateMirror", Message: "The cluster and its scheduler do not know of this pod: " + err.Error(),
		})
	} else {
		p.cfg.Logger.Warn("the API server refuses a change to a pod", "pod", key.String(), "reason", err)
	}
}

// write takes one pod a step towards what the API server should have.
func (p *Pods) write(ctx context.Context, key podKey, hurry bool) error {
	var pair podPair
	p.update(key, func(known *podPair) {
		if p.listed && !p.paused {
			pair = *known
		}
	})
	switch remote := pair.remote; {
	case remote == nil && key.mirror && pair.onNode():
		return p.createMirror(ctx, key, pair)
	case remote == nil:
		return nil
	case key.mirror && (!pair.onNode() || outdatedMirror(remote, pair.local.Pod)):
		return p.delete(ctx, key, pair)
	case remote.DeletionTimestamp != nil && desired.Finished(remote) && !slices.ContainsFunc(allContainers(remote.Status), runs) && pair.local.Pod != nil:
		if pair.onNode() { // its last status is written
			return nil
		}
		return p.delete(ctx, key, pair)
	case remote.DeletionTimestamp == nil || pair.onNode():
		return p.writeStatus(ctx, key, pair, hurry)
	case pair.local.Pod == nil && p.cfg.Unmanaged(remote):
		p.queue.AddAfter(key, lookAgain)
		return nil
	}
	// A status that can never be written must not keep the pod.
	if err := p.writeStatus(ctx, key, pair, true); err != nil && !apierrors.IsInvalid(err) {
		return err
	}
	return p.delete(ctx, key, pair)
}

func (p *Pods) writeStatus(ctx context.Context, key podKey, pair podPair, hurry bool) error {
	remote := pair.remote
	if pair.sent == pair.local.Pod && pair.answer == remote.ResourceVersion {
		return nil
	}
	var status v1.PodStatus
	if pair.local.Pod != nil {
		status = mergeStatus(pair.local, remote)
	} else {
		status = statusOfAbsent(remote, p.filePodNamed(key.NamespacedName))
	}
	if !hurry && !sameStatus(status, remote.Status) {
		if pair.differsSince.IsZero() {
			pair.differsSince = time.Now()
			p.update(key, func(known *podPair) { known.differsSince = pair.differsSince })
		}
		wait := mayWait(pair, status) - time.Since(pair.differsSince)
		if wait <= 0 && p.backlogged() && isRoutineStatus(remote, status) {
			wait = min(routineWait-time.Since(pair.differsSince), lookAgain)
		}
		if wait > 0 {
			p.queue.AddAfter(key, wait)
			return nil
		}
	}
	patch, err := statusPatch(remote, status)
	if patch != nil {
		remote, err = p.cfg.Client.Pods(key.Namespace).Subresource("status").Patch(ctx, key.Name, patch)
	}
	if apierrors.IsNotFound(err) { // the watch will say so too
		return nil
	} else if err != nil {
		return err
	}
	p.update(key, func(known *podPair) {
		known.differsSince, known.sent, known.answer = time.Time{}, pair.local.Pod, remote.ResourceVersion
		if patch != nil && known.remote != nil && older(known.remote, remote) {
			known.remote = remote
		}
	})
	return nil
}

// delete asks once for each object, since finalizers may keep it.
func (p *Pods) delete(ctx context.Context, key podKey, pair podPair) error {
	remote := pair.remote
	if grace := remote.DeletionGracePeriodSeconds; pair.deleted == remote.UID || grace != nil && *grace == 0 && len(remote.Finalizers) > 0 {
		return nil
	}
	err := p.cfg.Client.Pods(key.Namespace).Delete(ctx, key.Name, remote.UID)
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return err
	}
	p.update(key, func(known *podPair) { known.deleted = remote.UID })
	return nil
}

// createMirror passes over a pod that waits for admission. It holds nothing, and its requests would keep the scheduler from the node.
func (p *Pods) createMirror(ctx context.Context, key podKey, pair podPair) error {
	if pair.created || !desired.Admitted(pair.local.Pod) {
		return nil
	}
	node := p.cfg.Node()
	if node == nil {
		p.queue.AddAfter(key, lookAgain)
		return nil
	}
	p.update(key, func(known *podPair) { known.created = true }) // first, since the watch may be quicker than the answer
	_, err := p.cfg.Client.Pods(key.Namespace).Create(ctx, mirrorOf(p.cfg.WithClasses(pair.local.Pod), node))
	if err != nil {
		p.update(key, func(known *podPair) { known.created = false })
	}
	return err
}
