package api

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/status/cache"
	"podherd/internal/apitypes"
)

func (k *resource[S, O]) noteNamespaces(used map[string]bool) {
	all, _ := k.store.List()
	for _, obj := range all {
		used[obj.GetNamespace()] = true
	}
}

// Node serves the machine, its namespaces, and its drain.
type Node struct {
	// Describe returns the current description of the machine, which was set up at Created.
	Describe func(context.Context) *v1.Node
	Created  metav1.Time
	Drainer  interface {
		// Drain returns when all pods have stopped, or the agent ends. Its error names those that would not.
		Drain() error
		Uncordon() error
	}
}

func (g Node) register(r *router) {
	g.registerNode(r)
	g.registerNamespaces(r)
	r.handle(http.MethodPost, podherdAPI+"/drain", action(g.Drainer.Drain))
	r.handle(http.MethodPost, podherdAPI+"/uncordon", action(g.Drainer.Uncordon))
}

// action answers with a Status once do has returned.
func action(do func() error) handler {
	return func(w http.ResponseWriter, _ *http.Request) error {
		if err := do(); err != nil {
			return err
		}
		writeJSON(w, http.StatusOK, metav1.Status{TypeMeta: statusType, Status: metav1.StatusSuccess, Code: http.StatusOK})
		return nil
	}
}

func stableUID(kind, name string) types.UID {
	return types.UID(uuid.NewSHA1(uuid.NameSpaceURL, []byte(kind+"/"+name)).String())
}

// registerNamespaces serves "default", and each namespace that a served object is in.
func (g Node) registerNamespaces(r *router) {
	store := cache.New[*v1.Namespace]()
	var mu sync.Mutex
	refresh := func(context.Context) {
		mu.Lock()
		defer mu.Unlock()
		used := map[string]bool{metav1.NamespaceDefault: true}
		for _, note := range r.namespaced {
			note(used)
		}
		var all []*v1.Namespace
		for name := range used {
			all = append(all, &v1.Namespace{
				TypeMeta: metav1.TypeMeta{Kind: "Namespace", APIVersion: "v1"},
				ObjectMeta: metav1.ObjectMeta{
					Name: name, UID: stableUID("namespace", name), CreationTimestamp: g.Created, Labels: map[string]string{v1.LabelMetadataName: name},
				},
				Status: v1.NamespaceStatus{Phase: v1.NamespaceActive},
			})
		}
		cache.Replace(store, all)
	}
	(&resource[*v1.Namespace, *v1.Namespace]{
		kind: v1.SchemeGroupVersion.WithKind("Namespace"), plural: "namespaces", shortNames: []string{"ns"}, clusterScoped: true,
		store: store, refresh: refresh, convert: asStored[*v1.Namespace],
		fields:  map[string]func(*v1.Namespace) string{"status.phase": func(n *v1.Namespace) string { return string(n.Status.Phase) }},
		columns: []metav1.TableColumnDefinition{column("Name", always), column("Status", always), column("Age", always)},
		cells: func(n *v1.Namespace, now time.Time) []any {
			return []any{n.Name, n.Status.Phase, age(n.CreationTimestamp.Time, now)}
		},
	}).register(r)
}

func (g Node) registerNode(r *router) {
	store := cache.New[*v1.Node]()
	var mu sync.Mutex
	refresh := func(ctx context.Context) {
		next := g.Describe(ctx)
		next.TypeMeta, next.UID, next.CreationTimestamp = metav1.TypeMeta{Kind: "Node", APIVersion: "v1"}, stableUID("node", next.Name), g.Created
		next.Status.NodeInfo.KubeletVersion = gitVersion
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() == nil { // a client that has left says nothing about containerd
			cache.Replace(store, []*v1.Node{next})
		}
	}
	(&resource[*v1.Node, *v1.Node]{
		kind: v1.SchemeGroupVersion.WithKind("Node"), plural: "nodes", shortNames: []string{"no"}, clusterScoped: true,
		store: store, refresh: refresh, convert: asStored[*v1.Node], cells: nodeCells,
		columns: []metav1.TableColumnDefinition{
			column("Name", always), column("Status", always), column("Roles", always), column("Age", always), column("Version", always),
			column("Internal-IP", wide), column("External-IP", wide), column("OS-Image", wide), column("Kernel-Version", wide), column("Container-Runtime", wide),
		},
	}).register(r)
	// "kubectl describe node" prints this message.
	r.handle(http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}", func(http.ResponseWriter, *http.Request) error {
		return apitypes.NotFound("a node without a cluster needs none")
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
