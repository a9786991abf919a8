package api

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"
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

// Node serves the machine and its drain.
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
		fields: map[string]func(*v1.Node) string{"spec.unschedulable": func(n *v1.Node) string { return strconv.FormatBool(n.Spec.Unschedulable) }},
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
