package agent

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/builtin/services"
	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/desired/rbac"
	"podherd/agent/internal/pods/supervisor"
	"podherd/agent/internal/serve/podapi"
	"podherd/agent/internal/status/cache"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
	"podherd/runtime"
)

// access is the parts that let pods read the API.
type access struct {
	policy   atomic.Pointer[rbac.Policy] // nil until the manifests have been read
	accounts *cache.Accounts
	// These are nil on a joined node. There the API's name and address are the cluster's, which must never see the node's tokens.
	server *podapi.Server
	router *services.Router
	// toldOfToken has the pods that were told that they lack their token. It belongs to accessChanged.
	toldOfToken map[types.UID]bool
}

func (a *agent) openAccess(router *services.Router) {
	if a.access.accounts = cache.NewAccounts(); a.cluster != nil {
		return
	}
	a.access.router = router
	a.access.server = podapi.New(podapi.Config{
		KeyDir: a.cfg.statePath("tls"), Address: router.NodeAddress(), Listening: router.ServeAPI, MayConnect: a.isPodOrNode,
		ClusterIP: func() netip.Addr {
			address, _ := netip.ParseAddr(cmp.Or(router.APIService(), &v1.Service{}).Spec.ClusterIP) // not valid while there is none
			return address
		},
		Policy: a.access.policy.Load, Renew: a.refresher.Refresh, Record: a.events.RecordPod, Logger: a.cfg.Logger,
	})
}

func (x *access) currentPolicy() *rbac.Policy { return cmp.Or(x.policy.Load(), &rbac.Policy{}) }

func (x *access) sinks() []supervisor.Sink {
	if x.server == nil {
		return nil
	}
	return []supervisor.Sink{x.server}
}

// serve returns when ctx ends, unless it fails.
func (x *access) serve(ctx context.Context, routes http.Handler) error {
	if x.server == nil {
		<-ctx.Done()
		return nil
	}
	defer x.server.Close()
	return x.server.Run(ctx, routes)
}

// await holds a pod that has a token until it can reach the API.
func (x *access) await(ctx context.Context, pod *v1.Pod) error {
	if x.server == nil || !defaults.UsesToken(pod) {
		return nil
	} else if err := x.server.Listen(); err != nil {
		return err
	}
	return x.router.AwaitAPI(ctx)
}

// addTo gives a file's pod the API's certificate and, if it has a token, that and the API's variables.
func (x *access) addTo(objects runtime.Objects, pod *v1.Pod) runtime.Objects {
	inFiles, linked, hasToken := objects.ConfigMap, objects.Services, defaults.UsesToken(pod)
	objects.ConfigMap = func(namespace, name string) *v1.ConfigMap {
		found := inFiles(namespace, name)
		if name == defaults.RootCA && (hasToken || found == nil) { // one from a cluster's export would not verify this API
			return x.server.RootCA()
		}
		return found
	}
	if hasToken {
		objects.Token = func(wanted *v1.ServiceAccountTokenProjection) (string, error) { return x.server.Token(pod, wanted) }
		objects.APIService = x.router.APIService
		objects.Services = func(namespace string) []*v1.Service {
			return slices.DeleteFunc(linked(namespace), func(s *v1.Service) bool { return s.Name == services.APIName })
		}
	}
	return objects
}

// accountOf says what a file's pod gets from its service account.
func (a *agent) accountOf(written *v1.Pod) (account defaults.Account, known bool) {
	policy := a.access.policy.Load()
	if policy == nil {
		return account, false
	}
	account = policy.AccountOf(written, a.objects())
	account.Token = account.Token && a.cluster == nil
	return account, true
}

// accessChanged enforces new roles, and tells running pods that are now due a token how to get it.
func (a *agent) accessChanged(objects catalog.Catalog) {
	x := &a.access
	x.policy.Store(rbac.New(objects))
	if x.accounts.Set(objects); x.server == nil {
		return
	}
	x.server.PolicyChanged()
	told := map[types.UID]bool{}
	for _, pod := range a.filePods() {
		if account, _ := a.accountOf(pod); !account.Token || pod.Status.Phase != v1.PodRunning || pod.DeletionTimestamp != nil || !defaults.LacksToken(pod) {
			continue
		}
		if told[pod.UID] = true; !x.toldOfToken[pod.UID] {
			a.events.RecordPod(pod, lifecycle.Event{
				At: time.Now(), Type: v1.EventTypeWarning, Reason: apitypes.ReasonNoToken,
				Message: "The pod began without an API token. Each container gets one at its next start, as after: podherd delete pod " + pod.Name + " -n " + pod.Namespace,
			})
		}
	}
	x.toldOfToken = told
}

func (a *agent) isPodOrNode(address netip.Addr) bool {
	text := address.String()
	if slices.ContainsFunc(a.cache.Pods.All(), func(pod *v1.Pod) bool { return pod.Status.PodIP == text && !desired.Finished(pod) }) {
		return true
	}
	own, _ := net.InterfaceAddrs() // without them, only pods connect
	return slices.ContainsFunc(own, func(at net.Addr) bool {
		network, ok := at.(*net.IPNet)
		return ok && network.IP.Equal(address.AsSlice())
	})
}
