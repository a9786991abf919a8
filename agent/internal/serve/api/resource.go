package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"podherd/agent/internal/status/cache"
	"podherd/internal/sorting"
)

// object is a pointer to a Kubernetes object.
type object interface {
	runtime.Object
	metav1.Object
	metav1.ObjectMetaAccessor
}

// resource describes a kind that is stored as S and served as O, and serves its
// get, list and watch. Every write that has no hook is refused, naming the file.
type resource[S cache.Object[S], O object] struct {
	kind          schema.GroupVersionKind
	plural        string
	clusterScoped bool // its objects have no namespace
	store         *cache.Store[S]
	convert       func(S) O        // with kind and apiVersion set
	order         func(a, b S) int // of a list; nil for namespace and name
	// fields are what a selector may name, beside name and namespace.
	fields  map[string]func(O) string
	columns []metav1.TableColumnDefinition
	cells   func(obj O, now time.Time) []any

	shortNames []string // such as "po"
	categories []string // "all", to be in "kubectl get all"

	// The hooks are optional. patch carries out a PATCH, given the object before
	// and after it, or returns errContradictsFile.
	patch  func(ctx context.Context, before, after O) (O, error)
	remove write[O]
	// refresh brings the store up to date, for a kind that is worked out on demand.
	refresh func(ctx context.Context)
	// watched is told of each watch, and its result is called when that ends.
	watched func(*http.Request) (ended func())

	manifests Manifests      // set by register
	polls     rate.Sometimes // of refresh, by all watches together
}

func (k *resource[S, O]) register(r *router) {
	k.polls.Interval = refreshPeriod / 2
	collection := rootOf(k.kind.GroupVersion()) + "/" + k.plural
	if !k.clusterScoped {
		r.namespaced = append(r.namespaced, k.store.CountIn)
		r.handle(http.MethodGet, collection, k.serveList)
		collection = rootOf(k.kind.GroupVersion()) + "/namespaces/{namespace}/" + k.plural
	}
	r.handle(http.MethodGet, collection, k.serveList)
	r.handle(http.MethodGet, collection+"/{name}", k.serveGet)
	r.advertise(k.kind.GroupVersion(), metav1.APIResource{
		Name: k.plural, SingularName: strings.ToLower(k.kind.Kind), Kind: k.kind.Kind, Namespaced: !k.clusterScoped,
		ShortNames: k.shortNames, Categories: k.categories, Verbs: append(k.registerWrites(r, collection), "get", "list", "watch"),
	})
}

func (k *resource[S, O]) serveGet(w http.ResponseWriter, r *http.Request) error {
	p := paramsOf(r)
	form := formOf(r, p)
	if p.err != nil {
		return p.err
	}
	store, err := k.loadedStore(r.Context())
	if err != nil {
		return err
	}
	stored, ok := store.Get(r.PathValue("namespace"), r.PathValue("name"))
	if !ok {
		return k.notFound(r.PathValue("name"))
	}
	writeJSON(w, http.StatusOK, k.render(k.convert(stored), form))
	return nil
}

func (k *resource[S, O]) serveList(w http.ResponseWriter, r *http.Request) error {
	p := paramsOf(r)
	form, wanted, watching := formOf(r, p), k.selection(r.PathValue("namespace"), p), p.flag("watch")
	if p.err != nil {
		return p.err
	}
	if watching {
		return k.serveWatch(w, r, p, form, wanted)
	}

	store, err := k.loadedStore(r.Context())
	if err != nil {
		return err
	}
	all, version := store.List()
	if err := checkListVersion(p, version); err != nil {
		return err
	}
	if k.order != nil {
		sorting.Sort(all, k.order)
	}
	head, key := listHead{ListMeta: metav1.ListMeta{ResourceVersion: version}}, "items"
	head.APIVersion, head.Kind = k.kind.GroupVersion().String(), k.kind.Kind+"List"
	if form.table {
		head.TypeMeta, head.Columns, key = tableType, k.columns, "rows"
	} else if form.metadata {
		head.APIVersion, head.Kind = metadataType.APIVersion, metadataType.Kind+"List"
	}
	w.Header().Set("Content-Type", "application/json")
	list, now := beginList(w, head, key), time.Now()
	for _, stored := range all {
		switch obj := k.convert(stored); {
		case !wanted(obj):
		case form.table:
			list.add(k.row(obj, form, now))
		default:
			list.add(k.render(obj, form))
		}
	}
	list.end()
	return nil
}

// checkListVersion refuses what the present state does not answer. That state is
// never older than any that a client has seen, and a list always comes in one piece.
func checkListVersion(p *params, current string) error {
	asked := p.version()
	switch match := metav1.ResourceVersionMatch(p.Get("resourceVersionMatch")); {
	case p.err != nil:
		return p.err
	case p.Get("continue") != "":
		return badRequest("continue is not valid: lists are never split")
	case p.Has("sendInitialEvents"):
		return badRequest("sendInitialEvents needs watch=true")
	case match != "" && match != metav1.ResourceVersionMatchExact && match != metav1.ResourceVersionMatchNotOlderThan:
		return badRequest("resourceVersionMatch must be Exact or NotOlderThan, not %q", match)
	case match == metav1.ResourceVersionMatchExact && asked != current:
		return apierrors.NewResourceExpired("only the present state is held")
	}
	return nil
}

// selection returns the test for the namespace and selectors of a request.
func (k *resource[S, O]) selection(namespace string, p *params) func(O) bool {
	byLabel, err := labels.Parse(p.Get("labelSelector"))
	if err != nil {
		p.refuse("invalid label selector: %v", err)
		return nil
	}
	byField, err := fields.ParseSelector(p.Get("fieldSelector"))
	if err != nil {
		p.refuse("invalid field selector: %v", err)
		return nil
	}
	getters := map[string]func(O) string{}
	for _, term := range byField.Requirements() {
		if getters[term.Field] = k.field(term.Field); getters[term.Field] == nil {
			p.refuse("field label not supported: %s", term.Field)
		}
	}
	values := fields.Set{}
	return func(obj O) bool {
		if namespace != "" && obj.GetNamespace() != namespace {
			return false
		}
		for name, get := range getters {
			values[name] = get(obj)
		}
		return byField.Matches(values) && byLabel.Matches(labels.Set(obj.GetLabels()))
	}
}

func (k *resource[S, O]) field(name string) func(O) string {
	switch name {
	case "metadata.name":
		return O.GetName
	case "metadata.namespace":
		return O.GetNamespace
	}
	return k.fields[name]
}

// listHead is a list or a Table without its items.
type listHead struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Columns         []metav1.TableColumnDefinition `json:"columnDefinitions,omitempty"`
}

// listWriter sends a list item by item: built whole, a full node's list would
// leave the agent megabytes larger. After an error it writes nothing, and the
// client sees a document without an end.
type listWriter struct {
	w         io.Writer
	items     *json.Encoder
	separator string
	err       error
}

func beginList(w io.Writer, head listHead, key string) *listWriter {
	text, err := json.Marshal(head)
	if err == nil {
		_, err = fmt.Fprintf(w, "%s,%q:[", bytes.TrimSuffix(text, []byte("}")), key)
	}
	return &listWriter{w: w, items: json.NewEncoder(w), err: err}
}

func (l *listWriter) add(item any) {
	l.write(l.separator)
	if l.err == nil {
		l.separator, l.err = ",", l.items.Encode(item)
	}
}

func (l *listWriter) end() { l.write("]}\n") }

func (l *listWriter) write(text string) {
	if l.err == nil {
		_, l.err = io.WriteString(l.w, text)
	}
}

func asStored[T object](stored T) T { return stored }
