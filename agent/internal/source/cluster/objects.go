package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/internal/apiserver"
)

// answerTimeout is how long a start waits for the first answer about an object, before it says what it lacks.
const answerTimeout = 5 * time.Second

// ObjectsConfig connects [Objects] to the rest of the agent.
type ObjectsConfig struct {
	Client *apiserver.Client
	Disk   Disk
	// RuleChanged is called when [Objects.Rule] may have another answer.
	RuleChanged func()
	// Node returns nil until the Node has been seen.
	Node func() *v1.Node
	// Changed is told of the pods that use an object which has arrived, changed or gone.
	Changed func(pods []types.UID, pullSecret bool)
	// Warn records a Warning event.
	Warn func(pod *v1.Pod, reason, message string)
	// Services has its Listed and Changed, if they are set, told of all the cluster's.
	Services apiserver.Follower[*v1.Service]
}

// Objects holds what the cluster's pods on this node refer to. It is a status sink, which is
// how it learns of those pods. Only [Objects.Restore], [Objects.Await] and [Objects.Run] block. Read [Objects.Of] next.
type Objects struct {
	ctx context.Context
	cfg ObjectsConfig

	mu      sync.Mutex
	entries map[reference]*entry // those that are being followed
	// pods keeps the entries of a finished pod, so that its Secrets can still be hidden in its output.
	pods         map[types.UID]map[reference]*entry
	services     map[types.NamespacedName]*v1.Service
	serviceState *entry
	// namespaces are those of the pods that may run, and savedNamespaces those whose Services are on disk.
	namespaces      map[types.UID]string
	savedNamespaces []string

	contact  contact
	position position // as restored
	lastNode *v1.Node
	// began is when the saved pods were restored, and restored are those that are yet to start. The first list ends that.
	began     time.Time
	restoring bool
	restored  map[types.UID]*v1.Pod
}

// entry is what is known of one reference. One goroutine follows it.
type entry struct {
	users map[types.UID]bool
	stop  context.CancelFunc
	// settled is closed by the first answer, or the first failure that a moment's wait will not mend.
	settled chan struct{}
	began   time.Time
	// parked says that its goroutine waits for a list of the pods.
	parked bool

	known   bool
	object  apiserver.Object // nil if there is none
	failure error            // why it is not known
	unsaved error            // why it could not be restored
	// savedTokenEnd is when the token that this agent has saved really expires.
	savedTokenEnd time.Time
}

func newEntry() *entry {
	return &entry{users: map[types.UID]bool{}, settled: make(chan struct{}), began: time.Now()}
}

func (e *entry) settle() {
	if !isClosed(e.settled) {
		close(e.settled)
	}
}

// unsettle makes starts wait for the next answer.
func (e *entry) unsettle() {
	if e.began = time.Now(); isClosed(e.settled) {
		e.settled = make(chan struct{})
	}
}

// NewObjects follows objects until ctx ends.
func NewObjects(ctx context.Context, cfg ObjectsConfig) *Objects {
	return &Objects{
		ctx: ctx, cfg: cfg, entries: map[reference]*entry{}, pods: map[types.UID]map[reference]*entry{}, serviceState: newEntry(),
		namespaces: map[types.UID]string{}, contact: contact{open: make(chan struct{})},
	}
}

// Observe follows a pod's objects for as long as it may run.
func (o *Objects) Observe(observed desired.Observed) {
	if observed.Origin != desired.Cluster {
		return
	}
	pod := observed.Pod
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.noteStart(observed) {
		o.cfg.RuleChanged()
	}
	if desired.Finished(pod) {
		o.release(pod.UID)
		return
	}
	if o.pods[pod.UID] == nil {
		o.pods[pod.UID] = map[reference]*entry{}
	}
	if o.namespaces[pod.UID] = pod.Namespace; !slices.Contains(o.savedNamespaces, pod.Namespace) {
		o.saveServices()
	}
	// A pod's references only grow, with its ephemeral containers.
	for _, ref := range referencesOf(pod) {
		if own := o.pods[pod.UID][ref]; own != nil && own.users[pod.UID] {
			continue
		}
		if o.entries[ref] == nil {
			e := newEntry()
			var ctx context.Context
			ctx, e.stop = context.WithCancel(o.ctx)
			if o.entries[ref] = e; o.restoring {
				o.restore(ref, e)
			}
			go o.follow(ctx, pod, ref, e)
		}
		o.entries[ref].users[pod.UID], o.pods[pod.UID][ref] = true, o.entries[ref]
	}
}

// Forget drops what was held for a pod that has gone.
func (o *Objects) Forget(pod *v1.Pod) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.release(pod.UID)
	delete(o.pods, pod.UID)
}

// release ends what only this pod needed. Like end, it is called with the lock held.
func (o *Objects) release(uid types.UID) {
	for ref, e := range o.pods[uid] {
		if delete(e.users, uid); len(e.users) == 0 {
			o.end(ref, e)
			o.eraseIfUnused(ref)
		}
	}
	if _, had := o.namespaces[uid]; had {
		delete(o.namespaces, uid)
		o.saveServices()
	}
}

func (o *Objects) end(ref reference, e *entry) {
	e.settle()
	if e.stop(); o.entries[ref] == e {
		delete(o.entries, ref)
	}
}

// set takes an answer, and wakes the pods for which it is news.
func (o *Objects) set(ref reference, e *entry, object apiserver.Object) {
	o.mu.Lock()
	news := !e.known || !sameVersion(e.object, object)
	e.known, e.object, e.failure = true, object, nil
	o.save(ref, e)
	e.settle()
	if isImmutable(object) { // a later pod asks anew, since the name may be another object's by then
		o.end(ref, e)
	}
	users := slices.Collect(maps.Keys(e.users))
	o.mu.Unlock()
	if news && len(users) > 0 {
		o.cfg.Changed(users, isPullSecret(object))
	}
}

// tooEarly reports whether an error may only mean that the API server's own caches have not seen a new pod
// yet. Until they have, its objects are forbidden, and the pod to which a token is bound is not found.
func tooEarly(ref reference, err error) bool {
	return apierrors.IsForbidden(err) || ref.kind == kindToken && apierrors.IsNotFound(err)
}

// fail leaves what is known as it is.
func (o *Objects) fail(ref reference, e *entry, err error) {
	o.mu.Lock()
	if err != nil {
		if e.failure = err; !tooEarly(ref, err) {
			e.settle()
		}
	}
	users := slices.Collect(maps.Keys(e.users))
	o.mu.Unlock()
	if errors.Is(err, desired.ErrUnsupported) { // the last answer, for which no pod should wait out its back-off
		o.cfg.Changed(users, false)
	}
}

func sameVersion(a, b apiserver.Object) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.GetResourceVersion() != "" && a.GetResourceVersion() == b.GetResourceVersion() // a token has none
}

func isImmutable(object apiserver.Object) bool {
	var flag *bool
	switch object := object.(type) {
	case *v1.ConfigMap:
		flag = object.Immutable
	case *v1.Secret:
		flag = object.Immutable
	}
	return flag != nil && *flag
}

func isPullSecret(object apiserver.Object) bool {
	secret, ok := object.(*v1.Secret)
	return ok && (secret.Type == v1.SecretTypeDockerConfigJson || secret.Type == v1.SecretTypeDockercfg)
}

// Await gives the API server a moment to answer about a pod's objects, and waits until they are on disk. It fails only
// if ctx ends: whatever then needs an object that is still not known says so itself.
func (o *Objects) Await(ctx context.Context, pod *v1.Pod) error {
	o.mu.Lock()
	entries := append(slices.Collect(maps.Values(o.pods[pod.UID])), o.serviceState)
	o.mu.Unlock()
	if err := o.awaitAnswers(ctx, entries); err != nil {
		return err
	}
	o.cfg.Disk.Flush(ctx)
	return context.Cause(ctx)
}

func (o *Objects) awaitAnswers(ctx context.Context, entries []*entry) error {
	for _, e := range entries {
		o.mu.Lock()
		settled, deadline := e.settled, e.began.Add(answerTimeout)
		o.mu.Unlock()
		select {
		case <-settled:
		case <-time.After(time.Until(deadline)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
