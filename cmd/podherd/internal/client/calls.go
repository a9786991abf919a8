package client

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"podherd/agent"
)

type items[T any] struct {
	Items []T `json:"items"`
}

// own is a request to one of podherd's own routes.
func own(method string, below ...string) request {
	return request{method: method, path: append([]string{"apis", "podherd", "v1"}, below...), accept: acceptJSON}
}

// Pod returns a pod that is on the node.
func (c *Client) Pod(ctx context.Context, namespace, name string) (*v1.Pod, error) {
	pod, err := fetch[v1.Pod](ctx, c, Query{Resource: "pods", Namespace: namespace}.request(name))
	return &pod, err
}

// DepartedPod returns the last state of a pod that has gone.
func (c *Client) DepartedPod(ctx context.Context, namespace, name string) (*v1.Pod, error) {
	pod, err := fetch[v1.Pod](ctx, c, own(http.MethodGet, "namespaces", namespace, "departedpods", name))
	return &pod, err
}

// Pods returns the pods with those labels, from all namespaces if it is empty.
func (c *Client) Pods(ctx context.Context, namespace, labels string) ([]*v1.Pod, error) {
	list, err := fetch[items[*v1.Pod]](ctx, c, Query{Resource: "pods", Namespace: namespace, Labels: labels}.request())
	return list.Items, err
}

// Events returns the events of this incarnation of a pod, least recent first.
func (c *Client) Events(ctx context.Context, object metav1.Object) ([]v1.Event, error) {
	about := fields.OneTermEqualSelector("involvedObject.uid", string(object.GetUID())).String()
	list, err := fetch[items[v1.Event]](ctx, c, Query{Resource: "events", Namespace: object.GetNamespace(), Fields: about}.request())
	return list.Items, err
}

// Manifests returns the verdict on every file in the manifest folder.
func (c *Client) Manifests(ctx context.Context) ([]agent.ManifestFile, error) {
	list, err := fetch[items[agent.ManifestFile]](ctx, c, own(http.MethodGet, "manifests"))
	return list.Items, err
}

// Logs copies a container's output to w.
func (c *Client) Logs(ctx context.Context, pod *v1.Pod, opts *v1.PodLogOptions, w io.Writer) error {
	r := Query{Resource: "pods", Namespace: pod.Namespace}.request(pod.Name, "log")
	r.query.Set("container", opts.Container)
	for name, on := range map[string]bool{"follow": opts.Follow, "previous": opts.Previous, "timestamps": opts.Timestamps} {
		if on {
			r.query.Set(name, "true")
		}
	}
	for name, number := range map[string]*int64{"tailLines": opts.TailLines, "sinceSeconds": opts.SinceSeconds} {
		if number != nil {
			r.query.Set(name, strconv.FormatInt(*number, 10))
		}
	}
	if opts.SinceTime != nil {
		r.query.Set("sinceTime", opts.SinceTime.Format(time.RFC3339Nano))
	}
	body, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(w, body)
	if _, ofOutput := errors.AsType[*fs.PathError](err); err != nil && !ofOutput {
		return explain(c.socket, err)
	}
	return err
}

// Drain returns when every pod has stopped.
func (c *Client) Drain(ctx context.Context) error { return c.post(ctx, "drain") }

// Uncordon ends a drain.
func (c *Client) Uncordon(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return c.post(ctx, "uncordon")
}

func (c *Client) post(ctx context.Context, action string) error {
	body, err := c.open(ctx, own(http.MethodPost, action))
	if err != nil {
		return err
	}
	return body.Close()
}
