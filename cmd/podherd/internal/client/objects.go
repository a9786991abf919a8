package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// Query selects objects of any one kind.
type Query struct {
	Resource       string // plural, as in "pods"
	Namespace      string // empty for all
	NodeWide       bool   // the kind has no namespace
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
	r := request{method: http.MethodGet, path: rootOf(q.Resource), query: url.Values{}, accept: acceptJSON}
	if q.Namespace != "" || len(below) > 0 && !q.NodeWide {
		r.path = append(r.path, "namespaces", q.Namespace)
	}
	r.path = append(append(r.path, q.Resource), below...)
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

// List returns all that the query selects.
func (c *Client) List(ctx context.Context, q Query) (Page, error) {
	return fetch[Page](ctx, c, q.request())
}

// Get returns a page with one object.
func (c *Client) Get(ctx context.Context, q Query, name string) (Page, error) {
	object, err := fetch[json.RawMessage](ctx, c, q.request(name))
	if err != nil {
		return Page{}, err
	}
	return q.pageOf(object)
}

// Watch calls each for every change after a version. It only ends in an error.
func (c *Client) Watch(ctx context.Context, q Query, version string, each func(watch.EventType, Page) error) error {
	r := q.request()
	r.query.Set("watch", "true")
	r.query.Set("resourceVersion", version)
	body, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()
	for stream := json.NewDecoder(body); ; {
		var change metav1.WatchEvent
		if err := stream.Decode(&change); err != nil {
			return explain(c.socket, err)
		}
		if watch.EventType(change.Type) == watch.Error {
			refusal := &apierrors.StatusError{}
			if err := json.Unmarshal(change.Object.Raw, &refusal.ErrStatus); err != nil {
				return explain(c.socket, err)
			}
			return refusal
		}
		page, err := q.pageOf(change.Object.Raw)
		if err != nil {
			return explain(c.socket, err)
		}
		if err := each(watch.EventType(change.Type), page); err != nil {
			return err
		}
	}
}
