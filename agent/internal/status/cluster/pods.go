// Package cluster tells an API server what happens on this node: the Node and its Lease, the pods'
// status and deletion, the mirrors of file pods, and events. Only the Run methods block. Read [Pods] first.
package cluster

import (
	"log/slog"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/util/workqueue"

	"podherd/agent/internal/desired"
	"podherd/internal/apiserver"
	"podherd/lifecycle"
)

// PodsConfig connects the sink to the rest of the agent.
type PodsConfig struct {
	Client   *apiserver.Client
	NodeName string
	// Node returns nil until the Node is known. It owns the mirrors.
	Node func() *v1.Node
	// WithClasses adds to a file pod what its classes ask for.
	WithClasses func(*v1.Pod) *v1.Pod
	// Unmanaged reports whether a pod that has no worker may still have containers.
	Unmanaged func(*v1.Pod) bool
	// Backlogged, if set, reports whether starts wait for their turn. It must not block.
	Backlogged func() bool
	Record     func(*v1.Pod, lifecycle.Event)
	Logger     *slog.Logger
}

// Pods is the status sink that writes to the API server. It keeps each pod as the node and as the
// API server have it, and writes what differs, so an outage costs no memory. It is safe for concurrent use.
type Pods struct {
	cfg   PodsConfig
	queue workqueue.TypedRateLimitingInterface[podKey]
	// refusals slows the tries of what the API server has refused.
	refusals workqueue.TypedRateLimiter[podKey]

	mu     sync.Mutex
	pods   map[podKey]*podPair
	listed bool
	paused bool
	// putOff holds the calls that [Pods.AfterEnd] has not made yet.
	putOff map[podKey]func()
}

// podKey is a pod's name in the cluster, and its UID on the node.
type podKey struct {
	types.NamespacedName
	uid    types.UID
	mirror bool
}

// podPair is one pod as the node and as the API server have it.
type podPair struct {
	local  desired.Observed // zero for a pod that the node does not have
	remote *v1.Pod          // nil if there is none, or none is known

	// differsSince is when a status that can wait was first left unsent.
	differsSince time.Time
	// The API server made the resource version answer of the status of sent. It drops fields that it does not know.
	sent   *v1.Pod
	answer string
	// These requests have been made, and the watch will tell of their effect.
	created bool
	deleted types.UID
}

// NewPods takes calls at once, and writes when it runs.
func NewPods(cfg PodsConfig) *Pods {
	return &Pods{
		cfg: cfg, pods: map[podKey]*podPair{}, putOff: map[podKey]func(){},
		queue:    workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[podKey](firstRetry, slowestRetry)),
		refusals: workqueue.NewTypedItemExponentialFailureRateLimiter[podKey](firstRetry, slowestRetryOfRefusal),
	}
}

func (p *Pods) mirrorKey(namespace, name string, uid types.UID) podKey {
	return podKey{types.NamespacedName{Namespace: namespace, Name: mirrorName(name, p.cfg.NodeName)}, uid, true}
}

func remoteKey(pod *v1.Pod) podKey {
	if of, mirror := pod.Annotations[v1.MirrorPodAnnotationKey]; mirror {
		return podKey{desired.NameOf(pod), types.UID(of), true}
	}
	return podKey{desired.NameOf(pod), pod.UID, false}
}

// change needs the lock. The last status of a pod that has gone stays until it is known whether the API server wants it.
func (p *Pods) change(key podKey, do func(*podPair)) {
	if p.pods[key] == nil {
		p.pods[key] = &podPair{}
	}
	pair := p.pods[key]
	if do(pair); pair.remote == nil && !pair.onNode() && (p.listed || key.mirror) {
		delete(p.pods, key)
	}
	p.queue.Add(key)
}

func (pair *podPair) onNode() bool { return pair.local.Pod != nil && !pair.local.Gone }

// Observe takes a pod's latest status.
func (p *Pods) Observe(observed desired.Observed) {
	pod := observed.Pod
	key := podKey{desired.NameOf(pod), pod.UID, false}
	if observed.Origin != desired.Cluster {
		key = p.mirrorKey(pod.Namespace, pod.Name, pod.UID)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !observed.Gone { // it has been made again
		delete(p.putOff, key)
	}
	p.change(key, func(pair *podPair) { pair.local = observed })
}

// Forget does nothing: a pod's last status stays until the API server has it.
func (p *Pods) Forget(*v1.Pod) {}

// Listed takes all of the node's pods as the API server has them. Nothing is written before.
func (p *Pods) Listed(pods []*v1.Pod) {
	remote := make(map[podKey]*v1.Pod, len(pods))
	for _, pod := range pods {
		remote[remoteKey(pod)] = pod
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listed = true
	for key := range p.pods {
		if remote[key] == nil {
			remote[key] = nil
		}
	}
	for key, pod := range remote {
		p.change(key, func(pair *podPair) { *pair = podPair{local: pair.local, remote: pod} })
	}
}

// SetPaused holds back all statuses and events, or lets them go.
func (p *Pods) SetPaused(paused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.paused = paused; !paused {
		for key := range p.pods {
			p.queue.Add(key)
		}
	}
}

func (p *Pods) isPaused() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.paused
}

// Seen takes a change to a pod at the API server.
func (p *Pods) Seen(pod *v1.Pod, deleted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.change(remoteKey(pod), func(pair *podPair) {
		if pair.created = false; deleted {
			pair.remote = nil
		} else if pair.remote == nil || !older(pod, pair.remote) {
			pair.remote = pod
		}
	})
}

// older orders what the watch brings and what requests return.
func older(a, b *v1.Pod) bool {
	order, err := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	return err == nil && order < 0
}

// update changes a pair that still exists.
func (p *Pods) update(key podKey, do func(*podPair)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pair := p.pods[key]; pair != nil {
		do(pair)
	}
}

// InCluster returns what the cluster calls a pod of the node. A file pod has its own UID until it has a mirror.
func (p *Pods) InCluster(pod *v1.Pod) (string, types.UID) {
	if desired.OriginOf(pod) == desired.Cluster {
		return pod.Name, pod.UID
	}
	key := p.mirrorKey(pod.Namespace, pod.Name, pod.UID)
	if mirror := p.pair(key).remote; mirror != nil {
		return mirror.Name, mirror.UID
	}
	return key.Name, pod.UID
}

// pair returns a copy, or the zero value.
func (p *Pods) pair(key podKey) (found podPair) {
	p.update(key, func(pair *podPair) { found = *pair })
	return found
}

// filePodNamed returns nil if there is none.
func (p *Pods) filePodNamed(name types.NamespacedName) *v1.Pod {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, pair := range p.pods {
		if key.mirror && pair.onNode() && desired.NameOf(pair.local.Pod) == name {
			return pair.local.Pod
		}
	}
	return nil
}
