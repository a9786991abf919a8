package api

import (
	"context"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/status/cache"
)

// refreshPeriod is how often a kind that is worked out on demand is looked at during a watch.
const refreshPeriod = time.Second

// fresh returns the store, brought up to date if its kind is worked out on demand.
func (k *resource[S, O]) fresh(ctx context.Context) *cache.Store[S] {
	if k.refresh != nil {
		k.refresh(ctx)
	}
	return k.store
}

// keepFresh goes on refreshing until stop is called.
func (k *resource[S, O]) keepFresh(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	if k.refresh != nil {
		running.Go(func() {
			for tick := time.Tick(refreshPeriod); ; {
				select {
				case <-ctx.Done():
					return
				case <-tick:
					k.refresh(ctx)
				}
			}
		})
	}
	return func() { cancel(); running.Wait() }
}

func (k *resource[S, O]) noteNamespaces(used map[string]bool) {
	all, _ := k.store.List()
	for _, obj := range all {
		used[obj.GetNamespace()] = true
	}
}

func stableUID(kind, name string) types.UID {
	return types.UID(uuid.NewSHA1(uuid.NameSpaceURL, []byte(kind+"/"+name)).String())
}

// registerNamespaces serves "default", and each namespace that a served object is in.
func (cfg *Config) registerNamespaces(r *router) {
	store := cache.New[*v1.Namespace]()
	var mu sync.Mutex
	refresh := func(context.Context) {
		mu.Lock()
		defer mu.Unlock()
		used := map[string]bool{metav1.NamespaceDefault: true}
		for _, note := range r.namespaced {
			note(used)
		}
		shown, _ := store.List()
		for _, old := range shown {
			if !used[old.Name] {
				store.Delete("", old.Name)
			}
			delete(used, old.Name)
		}
		for name := range used {
			store.Put(&v1.Namespace{
				TypeMeta: metav1.TypeMeta{Kind: "Namespace", APIVersion: "v1"},
				ObjectMeta: metav1.ObjectMeta{
					Name: name, UID: stableUID("namespace", name), CreationTimestamp: cfg.Born, Labels: map[string]string{v1.LabelMetadataName: name},
				},
				Status: v1.NamespaceStatus{Phase: v1.NamespaceActive},
			})
		}
	}
	(&resource[*v1.Namespace, *v1.Namespace]{
		kind: v1.SchemeGroupVersion.WithKind("Namespace"), plural: "namespaces", shortNames: []string{"ns"}, nodeWide: true,
		store: store, refresh: refresh, show: asStored[*v1.Namespace],
		fields:  map[string]func(*v1.Namespace) string{"status.phase": func(n *v1.Namespace) string { return string(n.Status.Phase) }},
		columns: []metav1.TableColumnDefinition{column("Name", always), column("Status", always), column("Age", always)},
		cells: func(n *v1.Namespace, now time.Time) []any {
			return []any{n.Name, n.Status.Phase, age(n.CreationTimestamp.Time, now)}
		},
	}).register(r)
}

func (cfg *Config) registerNode(r *router) {
	store := cache.New[*v1.Node]()
	var mu sync.Mutex
	refresh := func(ctx context.Context) {
		next := cfg.Node(ctx)
		next.TypeMeta, next.UID, next.CreationTimestamp = metav1.TypeMeta{Kind: "Node", APIVersion: "v1"}, stableUID("node", next.Name), cfg.Born
		next.Status.NodeInfo.KubeletVersion = gitVersion
		mu.Lock()
		defer mu.Unlock()
		last, known := store.Get("", next.Name)
		if known {
			next.ResourceVersion = last.ResourceVersion
		}
		// A client that has left says nothing about containerd.
		if ctx.Err() == nil && !reflect.DeepEqual(last, next) {
			store.Put(next)
		}
	}
	(&resource[*v1.Node, *v1.Node]{
		kind: v1.SchemeGroupVersion.WithKind("Node"), plural: "nodes", shortNames: []string{"no"}, nodeWide: true,
		store: store, refresh: refresh, show: asStored[*v1.Node], cells: nodeCells,
		columns: []metav1.TableColumnDefinition{
			column("Name", always), column("Status", always), column("Roles", always), column("Age", always), column("Version", always),
			column("Internal-IP", wide), column("External-IP", wide), column("OS-Image", wide), column("Kernel-Version", wide), column("Container-Runtime", wide),
		},
	}).register(r)
	// "kubectl describe node" prints this message.
	r.handle(http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}", func(http.ResponseWriter, *http.Request) error {
		return failure(http.StatusNotFound, metav1.StatusReasonNotFound, "a node without a cluster needs none")
	})
}

func nodeCells(n *v1.Node, now time.Time) []any {
	status, address, info := "NotReady", "", n.Status.NodeInfo
	if slices.ContainsFunc(n.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue }) {
		status = "Ready"
	}
	if n.Spec.Unschedulable {
		status += ",SchedulingDisabled"
	}
	var roles []string
	for _, label := range slices.Sorted(maps.Keys(n.Labels)) {
		if role, ok := strings.CutPrefix(label, "node-role.kubernetes.io/"); ok {
			roles = append(roles, role)
		}
	}
	for _, a := range n.Status.Addresses {
		if a.Type == v1.NodeInternalIP {
			address = a.Address
		}
	}
	return []any{
		n.Name, status, orNone(strings.Join(roles, ",")), age(n.CreationTimestamp.Time, now), info.KubeletVersion,
		orNone(address), orNone(""), info.OSImage, info.KernelVersion, orNone(info.ContainerRuntimeVersion),
	}
}
