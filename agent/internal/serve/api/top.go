package api

import (
	"net/http"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"podherd/agent/internal/status/cache"
	"podherd/agent/internal/status/metrics"
	"podherd/internal/apitypes"
)

type usageList struct {
	metav1.TypeMeta `json:",inline"`
	Items           []apitypes.Metrics `json:"items"`
}

// Top serves metrics.k8s.io, for "top".
type Top struct {
	Pods  *cache.Store[*v1.Pod]
	Meter metrics.Meter
}

func (g Top) register(r *router) {
	root := rootOf(metrics.Version)
	for _, path := range []string{"/pods", "/namespaces/{namespace}/pods", "/namespaces/{namespace}/pods/{name}"} {
		r.handle(http.MethodGet, root+path, g.servePodUsage)
	}
	r.handle(http.MethodGet, root+"/nodes", g.serveNodeUsage)
	r.handle(http.MethodGet, root+"/nodes/{name}", g.serveNodeUsage)
	r.advertise(metrics.Version, metav1.APIResource{Name: "pods", Kind: metrics.PodKind, Namespaced: true, Verbs: []string{"get", "list"}})
	r.advertise(metrics.Version, metav1.APIResource{Name: "nodes", Kind: metrics.NodeKind, Verbs: []string{"get", "list"}})
}

func (g Top) servePodUsage(w http.ResponseWriter, r *http.Request) error {
	p, name := paramsOf(r), r.PathValue("name")
	wanted := podResource(g.Pods).selection(r.PathValue("namespace"), p)
	if p.err != nil {
		return p.err
	}
	pods, _ := g.Pods.List()
	pods = slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return !wanted(pod) || name != "" && pod.Name != name })
	readings := g.Meter.Pods(r.Context(), pods)
	if name != "" && len(pods) > len(readings) {
		return apitypes.NotFound("pod \"" + name + "\" has no running container to measure")
	}
	return writeUsage(w, "pods", metrics.PodKind, name, readings)
}

func (g Top) serveNodeUsage(w http.ResponseWriter, r *http.Request) error {
	p, name, node := paramsOf(r), r.PathValue("name"), g.Meter.Self
	selector, err := labels.Parse(p.Get("labelSelector"))
	if err != nil {
		p.refuse("invalid label selector: %v", err)
	} else if p.Get("fieldSelector") != "" {
		p.refuse("the node's metrics take no field selector")
	}
	if p.err != nil {
		return p.err
	}
	readings := []apitypes.Metrics{}
	if selector.Matches(labels.Set(node.Labels)) && (name == "" || name == node.Name) {
		reading, err := g.Meter.Node(r.Context())
		if err != nil {
			return err
		}
		readings = append(readings, reading)
	}
	return writeUsage(w, "nodes", metrics.NodeKind, name, readings)
}

func writeUsage(w http.ResponseWriter, plural, kind, name string, readings []apitypes.Metrics) error {
	switch {
	case name == "":
		writeJSON(w, http.StatusOK, usageList{metav1.TypeMeta{APIVersion: metrics.Version.String(), Kind: kind + "List"}, readings})
	case len(readings) == 0:
		return apierrors.NewNotFound(schema.GroupResource{Resource: plural}, name)
	default:
		writeJSON(w, http.StatusOK, readings[0])
	}
	return nil
}
