package api

import (
	"cmp"
	"net/http"
	"runtime"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"podherd/internal/sorting"
)

// kubernetesMinor is the Kubernetes release whose kubectl the tests use.
const (
	kubernetesMinor = "34"
	gitVersion      = "v1." + kubernetesMinor + ".0+podherd"
)

func rootOf(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "/api/" + gv.Version
	}
	return "/apis/" + gv.String()
}

// advertise lists a resource, or a subresource such as "pods/log", in discovery.
// Registering a resource does this; only routes made by hand need to call it.
func (r *router) advertise(gv schema.GroupVersion, resource metav1.APIResource) {
	list := r.advertised[gv]
	if list == nil {
		list = &metav1.APIResourceList{TypeMeta: metav1.TypeMeta{Kind: "APIResourceList", APIVersion: "v1"}, GroupVersion: gv.String()}
		r.advertised[gv] = list
		r.handle(http.MethodGet, rootOf(gv), document(list))
		if gv.Group != "" {
			only := metav1.GroupVersionForDiscovery{GroupVersion: gv.String(), Version: gv.Version}
			group := metav1.APIGroup{Name: gv.Group, Versions: []metav1.GroupVersionForDiscovery{only}, PreferredVersion: only}
			r.groups.Groups = append(r.groups.Groups, group)
			group.TypeMeta = metav1.TypeMeta{Kind: "APIGroup", APIVersion: "v1"}
			r.handle(http.MethodGet, "/apis/"+gv.Group, document(&group))
		}
	}
	list.APIResources = append(list.APIResources, resource)
	sorting.Sort(list.APIResources, func(a, b metav1.APIResource) int { return cmp.Compare(a.Name, b.Name) })
}

func (r *router) serveDiscovery() {
	r.groups = metav1.APIGroupList{TypeMeta: metav1.TypeMeta{Kind: "APIGroupList", APIVersion: "v1"}, Groups: []metav1.APIGroup{}}
	r.handle(http.MethodGet, "/apis", document(&r.groups))
	r.handle(http.MethodGet, "/api", document(&metav1.APIVersions{
		TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"},
		ServerAddressByClientCIDRs: []metav1.ServerAddressByClientCIDR{}, // Python's client refuses null
	}))
	r.handle(http.MethodGet, "/version", document(&version.Info{
		Major: "1", Minor: kubernetesMinor, GitVersion: gitVersion,
		GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}))
	// An empty schema. With none, apply and edit fail before they can be told which file to change.
	r.handle(http.MethodGet, "/openapi/v2", func(w http.ResponseWriter, _ *http.Request) error {
		w.Header().Set("Content-Type", "application/octet-stream")
		return nil
	})
}

func document[T any](body *T) handler {
	return func(w http.ResponseWriter, _ *http.Request) error {
		writeJSON(w, http.StatusOK, body)
		return nil
	}
}

// Kubeconfig returns the settings for a new client of the TLS port.
type Kubeconfig func() ([]byte, error)

func (issue Kubeconfig) register(r *router) {
	r.handle(http.MethodPost, podherdAPI+"/kubeconfig", func(w http.ResponseWriter, _ *http.Request) error {
		text, err := issue()
		if err == nil {
			w.Header().Set("Content-Type", "application/yaml")
			_, _ = w.Write(text) // fails only when the client has left
		}
		return err
	})
}
