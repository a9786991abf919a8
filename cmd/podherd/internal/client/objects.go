package client

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"podherd/cmd/podherd/internal/kind"
	"podherd/internal/apitypes"
)

// Query selects objects of one kind.
type Query struct {
	Kind           kind.Kind
	Namespace      string // empty for all
	Labels, Fields string // selectors
	Table          bool   // ask for Columns and Rows instead of Items
}

// Page is some objects, whole or as a table.
type Page struct {
	Metadata metav1.ListMeta                `json:"metadata"`
	Items    []json.RawMessage              `json:"items"`
	Columns  []metav1.TableColumnDefinition `json:"columnDefinitions"`
	Rows     []Row                          `json:"rows"`
}

// Row is one object in a table.
type Row struct {
	Cells  []json.RawMessage            `json:"cells"`
	Object metav1.PartialObjectMetadata `json:"object"`
}

// Cell returns a column's value as text.
func (r Row) Cell(column int) string {
	if column >= len(r.Cells) {
		return ""
	}
	var text string
	if json.Unmarshal(r.Cells[column], &text) != nil {
		return string(r.Cells[column]) // a number
	}
	return text
}

func (q Query) request(below ...string) request {
	r := request{method: http.MethodGet, api: q.Kind.API, query: url.Values{}}
	if !q.Kind.ClusterScoped && (q.Namespace != "" || len(below) > 0) {
		r.path = append(r.path, "namespaces", q.Namespace)
	}
	r.path = append(append(r.path, q.Kind.Plural), below...)
	if q.Labels != "" {
		r.query.Set("labelSelector", q.Labels)
	}
	if q.Fields != "" {
		r.query.Set("fieldSelector", q.Fields)
	}
	if q.Table {
		r.accept = acceptTable
	}
	return r
}

func (q Query) pageOf(object json.RawMessage) (page Page, err error) {
	if !q.Table {
		return Page{Items: []json.RawMessage{object}}, nil
	}
	err = json.Unmarshal(object, &page)
	return page, err
}

// Get returns one object of the query's kind.
func Get[T any](ctx context.Context, c *Client, q Query, name string) (*T, error) {
	return fetch[T](ctx, c, q.request(name))
}

// List returns all that the query selects.
func List[T any](ctx context.Context, c *Client, q Query) ([]T, error) {
	return fetchItems[T](ctx, c, q.request())
}

// GetPage is [Get] for an object that is only to be printed.
func (c *Client) GetPage(ctx context.Context, q Query, name string) (Page, error) {
	object, err := Get[json.RawMessage](ctx, c, q, name)
	if err != nil {
		return Page{}, err
	}
	return q.pageOf(*object)
}

// ListPage is [List] for objects that are only to be printed.
func (c *Client) ListPage(ctx context.Context, q Query) (Page, error) {
	page, err := fetch[Page](ctx, c, q.request())
	return *page, err
}

// Watch calls each for every change after a resource version. If the agent no
// longer has some of them, it starts again from the present state of every
// object. It only ends in an error.
func (c *Client) Watch(ctx context.Context, q Query, version string, each func(watch.EventType, Page) error) error {
	r := q.request()
	r.query.Set("watch", "true")
	for ; ; version = "" {
		r.query.Set("resourceVersion", version)
		err := stream(ctx, c, r, func(event metav1.WatchEvent) (bool, error) {
			if watch.EventType(event.Type) == watch.Error {
				status := &apierrors.StatusError{}
				return true, cmp.Or[error](c.explain(json.Unmarshal(event.Object.Raw, &status.ErrStatus)), status)
			}
			page, err := q.pageOf(event.Object.Raw)
			if err != nil {
				return true, c.explain(err)
			}
			return false, each(watch.EventType(event.Type), page)
		})
		if !apierrors.IsResourceExpired(err) {
			return err
		}
	}
}

// DeleteJob ends a Job, and returns it as it was.
func (c *Client) DeleteJob(ctx context.Context, namespace, name string) (*metav1.PartialObjectMetadata, error) {
	r := Query{Kind: kind.Job, Namespace: namespace}.request(name)
	r.method = http.MethodDelete
	return fetch[metav1.PartialObjectMetadata](ctx, c, r)
}

// Events returns the events of the object with this UID, least recent first.
func (c *Client) Events(ctx context.Context, object metav1.Object) ([]v1.Event, error) {
	about := fields.OneTermEqualSelector("involvedObject.uid", string(object.GetUID())).String()
	return List[v1.Event](ctx, c, Query{Kind: kind.Event, Namespace: object.GetNamespace(), Fields: about})
}

// Metrics measures pods or nodes: those that q selects, or the one with that name.
func (c *Client) Metrics(ctx context.Context, q Query, name string) ([]apitypes.Metrics, error) {
	q.Kind.API = "apis/metrics.k8s.io/v1beta1"
	if name == "" {
		return List[apitypes.Metrics](ctx, c, q)
	}
	one, err := Get[apitypes.Metrics](ctx, c, q, name)
	return []apitypes.Metrics{*one}, err
}
