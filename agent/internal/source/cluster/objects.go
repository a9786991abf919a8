package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/internal/apiserver"
	"podherd/lifecycle/podspec"
)

// Objects holds what the cluster's pods on this node refer to. It is a status sink,
// which is how it learns of those pods. Only [Objects.Await] and [Objects.Token] block.
type Objects struct {
	ctx     context.Context
	client  *apiserver.Client
	changed func()

	mu       sync.Mutex
	watches  map[reference]*objectWatch
	uses     map[types.UID][]reference
	services map[types.NamespacedName]*v1.Service
	tokens   map[tokenKey]token
	// servicesListed is closed by the first list.
	servicesListed chan struct{}
}

// reference names a ConfigMap or a Secret.
type reference struct{ kind, namespace, name string }

type objectWatch struct {
	users  int
	stop   context.CancelFunc
	listed chan struct{}
	object apiserver.Object // nil while there is none
}

// NewObjects watches until ctx ends, and calls changed after each change.
func NewObjects(ctx context.Context, client *apiserver.Client, changed func()) *Objects {
	return &Objects{
		ctx: ctx, client: client, changed: changed, servicesListed: make(chan struct{}),
		watches: map[reference]*objectWatch{}, uses: map[types.UID][]reference{}, tokens: map[tokenKey]token{},
	}
}

func referencesOf(pod *v1.Pod) (refs []reference) {
	for _, use := range podspec.AllUses(&pod.Spec) {
		if use.Kind != "PersistentVolumeClaim" {
			refs = append(refs, reference{use.Kind, pod.Namespace, use.Name})
		}
	}
	for _, secret := range pod.Spec.ImagePullSecrets {
		if secret.Name != "" {
			refs = append(refs, reference{"Secret", pod.Namespace, secret.Name})
		}
	}
	return refs
}

// Observe watches a pod's objects for as long as it may run.
func (o *Objects) Observe(observed desired.Observed) {
	if observed.Origin != desired.Cluster {
		return
	} else if desired.Finished(observed.Pod) {
		o.Forget(observed.Pod)
	} else {
		o.use(observed.Pod.UID, referencesOf(observed.Pod))
	}
}

// Forget ends the watches that only this pod needed, and drops its tokens.
func (o *Objects) Forget(pod *v1.Pod) {
	o.use(pod.UID, nil)
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.tokens, func(key tokenKey, _ token) bool { return key.pod == pod.UID })
}

func (o *Objects) use(uid types.UID, refs []reference) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, ref := range refs {
		if o.watches[ref] == nil {
			o.watches[ref] = o.startWatch(ref)
		}
		o.watches[ref].users++
	}
	for _, ref := range o.uses[uid] {
		w := o.watches[ref]
		if w.users--; w.users == 0 {
			w.stop()
			delete(o.watches, ref)
		}
	}
	if o.uses[uid] = refs; len(refs) == 0 {
		delete(o.uses, uid)
	}
}

func (o *Objects) startWatch(ref reference) *objectWatch {
	ctx, stop := context.WithCancel(o.ctx)
	w := &objectWatch{stop: stop, listed: make(chan struct{})}
	listed := sync.OnceFunc(func() { close(w.listed) })
	set := func(object apiserver.Object) {
		o.mu.Lock()
		w.object = object
		o.mu.Unlock()
		listed()
		o.changed()
	}
	if ref.kind == "Secret" {
		go followOne(ctx, o.client.Secrets(ref.namespace), ref.name, set)
	} else {
		go followOne(ctx, o.client.ConfigMaps(ref.namespace), ref.name, set)
	}
	return w
}

func followOne[T apiserver.Object](ctx context.Context, resource apiserver.Resource[T], name string, set func(apiserver.Object)) {
	resource.Follow(ctx, apiserver.Named(name), apiserver.Follower[T]{
		Listed: func(objects []T) {
			if len(objects) == 0 {
				set(nil)
			} else {
				set(objects[0])
			}
		},
		Changed: func(object T, deleted bool) {
			if deleted {
				set(nil)
			} else {
				set(object)
			}
		},
	})
}

func lookUp[T apiserver.Object](o *Objects, ref reference) (object T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if w := o.watches[ref]; w != nil {
		object, _ = w.object.(T)
	}
	return object
}

// ConfigMap returns nil for one that does not exist, or is not known yet.
func (o *Objects) ConfigMap(namespace, name string) *v1.ConfigMap {
	return lookUp[*v1.ConfigMap](o, reference{"ConfigMap", namespace, name})
}

// Secret returns nil for one that does not exist, or is not known yet.
func (o *Objects) Secret(namespace, name string) *v1.Secret {
	return lookUp[*v1.Secret](o, reference{"Secret", namespace, name})
}

// Await returns once it is known of each of a pod's objects whether it exists.
func (o *Objects) Await(ctx context.Context, pod *v1.Pod) error {
	lists := []chan struct{}{o.servicesListed}
	o.mu.Lock()
	for _, ref := range o.uses[pod.UID] {
		lists = append(lists, o.watches[ref].listed)
	}
	o.mu.Unlock()
	for _, listed := range lists {
		select {
		case <-listed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Services returns those of a namespace that have a cluster IP.
func (o *Objects) Services(namespace string) []*v1.Service {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(o.services)), func(s *v1.Service) bool { return s.Namespace != namespace })
}

// APIService returns default/kubernetes, or nil while that is not known.
func (o *Objects) APIService() *v1.Service {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.services[types.NamespacedName{Namespace: v1.NamespaceDefault, Name: "kubernetes"}]
}

// Run follows the Services, and has tokens renewed, until the context of [NewObjects] ends.
func (o *Objects) Run() {
	go func() {
		for {
			select {
			case <-o.ctx.Done():
				return
			case <-time.After(time.Minute):
				o.changed()
			}
		}
	}()
	listed := sync.OnceFunc(func() { close(o.servicesListed) })
	o.client.Services().Follow(o.ctx, fields.OneTermNotEqualSelector("spec.clusterIP", v1.ClusterIPNone), apiserver.Follower[*v1.Service]{
		Listed: func(services []*v1.Service) {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.services = map[types.NamespacedName]*v1.Service{}
			for _, service := range services {
				o.services[desired.NameOf(service)] = service
			}
			listed()
		},
		Changed: func(service *v1.Service, deleted bool) {
			o.mu.Lock()
			defer o.mu.Unlock()
			if o.services[desired.NameOf(service)] = service; deleted {
				delete(o.services, desired.NameOf(service))
			}
		},
	})
}
