package api

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"

	"podherd/agent/internal/status/cache"
	"podherd/internal/apitypes"
)

// Ingresses serves Ingresses and their classes, and what "why" reads of them beyond the objects.
type Ingresses struct {
	*cache.Objects
	// Locate returns the lines of the fields of the object at a file and line.
	Locate func(source, name string) map[string]int
}

func (g Ingresses) register(r *router) {
	watchers, started := &watchers{open: map[string]int{}}, time.Now()
	(&resource[*networking.Ingress, *networking.Ingress]{
		kind: networking.SchemeGroupVersion.WithKind("Ingress"), plural: "ingresses", shortNames: []string{"ing"},
		store: g.Ingresses, convert: asStored[*networking.Ingress], watched: watchers.add,
		columns: plainColumns("Name", "Class", "Hosts", "Address", "Ports", "Age"), cells: ingressCells,
	}).register(r)
	(&resource[*networking.IngressClass, *networking.IngressClass]{
		kind: networking.SchemeGroupVersion.WithKind("IngressClass"), plural: "ingressclasses", clusterScoped: true,
		store: g.IngressClasses, convert: asStored[*networking.IngressClass],
		columns: plainColumns("Name", "Controller", "Parameters", "Age"), cells: ingressClassCells,
	}).register(r)
	serveSource(r, networking.Resource("ingresses"), g.Ingresses, g.Locate)
	serveSource(r, v1.Resource("secrets"), g.Secrets, func(_, _ string) map[string]int { return nil }) // a Secret has no spec
	r.handle(http.MethodGet, podherdAPI+"/ingresswatchers", func(w http.ResponseWriter, _ *http.Request) error {
		writeJSON(w, http.StatusOK, apitypes.Watchers{Programs: watchers.programs(), Since: started})
		return nil
	})
}

func ingressCells(ingress *networking.Ingress, now time.Time) []any {
	var hosts, addresses []string
	for _, rule := range ingress.Spec.Rules {
		if rule.Host != "" {
			hosts = append(hosts, rule.Host)
		}
	}
	for _, at := range ingress.Status.LoadBalancer.Ingress {
		addresses = append(addresses, at.IP)
	}
	ports := "80"
	if len(ingress.Spec.TLS) > 0 {
		ports = "80, 443"
	}
	return []any{
		ingress.Name, orNone(*cmp.Or(ingress.Spec.IngressClassName, new(""))), cmp.Or(firstFew(hosts), "*"), strings.Join(addresses, ","), ports,
		age(ingress.CreationTimestamp.Time, now),
	}
}

func ingressClassCells(class *networking.IngressClass, now time.Time) []any {
	parameters := ""
	if ref := class.Spec.Parameters; ref != nil {
		parameters = strings.TrimSuffix(ref.Kind+"."+*cmp.Or(ref.APIGroup, new("")), ".") + "/" + ref.Name
	}
	return []any{class.Name, class.Spec.Controller, orNone(parameters), age(class.CreationTimestamp.Time, now)}
}

// watchers counts the open watches of a kind, by program. Nothing else shows that a controller runs.
type watchers struct {
	mu   sync.Mutex
	open map[string]int
}

func (w *watchers) add(r *http.Request) (remove func()) {
	const longest = 64
	program, _, _ := strings.Cut(r.UserAgent(), "/")
	program = cmp.Or(program[:min(len(program), longest)], "unknown")
	count := func(change int) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.open[program] += change; w.open[program] == 0 {
			delete(w.open, program)
		}
	}
	count(1)
	return func() { count(-1) }
}

func (w *watchers) programs() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(maps.Keys(w.open))
}
