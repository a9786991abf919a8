package client

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent"
	"podherd/cmd/podherd/internal/kind"
)

func podsIn(namespace string) Query { return Query{Kind: kind.Pod, Namespace: namespace} }

// Pod returns a pod that is on the node.
func (c *Client) Pod(ctx context.Context, namespace, name string) (*v1.Pod, error) {
	return Get[v1.Pod](ctx, c, podsIn(namespace), name)
}

// Pods returns the pods of a namespace, or of all if it is empty.
func (c *Client) Pods(ctx context.Context, namespace string) ([]*v1.Pod, error) {
	return List[*v1.Pod](ctx, c, podsIn(namespace))
}

// RemovedPod returns the last state of a pod that has gone.
func (c *Client) RemovedPod(ctx context.Context, namespace, name string) (*v1.Pod, error) {
	return fetch[v1.Pod](ctx, c, podherdRequest(http.MethodGet, nil, "namespaces", namespace, "departedpods", name))
}

// RemovedPods returns the pods that have gone lately, in the order of their going.
func (c *Client) RemovedPods(ctx context.Context, namespace string) ([]*v1.Pod, error) {
	return fetchItems[*v1.Pod](ctx, c, podherdRequest(http.MethodGet, nil, "namespaces", namespace, "departedpods"))
}

// History returns what is known of a pod or, if there is none or previous is
// set, of the one that went last under its name.
func (c *Client) History(ctx context.Context, namespace, name string, previous bool) (*agent.PodHistory, error) {
	query := url.Values{"previous": {strconv.FormatBool(previous)}}
	return fetch[agent.PodHistory](ctx, c, podherdRequest(http.MethodGet, query, "namespaces", namespace, "histories", name))
}

// DeletePod begins a pod's stop, with its own grace period if seconds is nil.
func (c *Client) DeletePod(ctx context.Context, namespace, name string, seconds *int64) (*v1.Pod, error) {
	r := podsIn(namespace).request(name)
	r.method = http.MethodDelete
	if seconds != nil {
		r.query.Set("gracePeriodSeconds", strconv.FormatInt(*seconds, 10))
	}
	return fetch[v1.Pod](ctx, c, r)
}

// Logs copies a container's output to w.
func (c *Client) Logs(ctx context.Context, pod *v1.Pod, opts *v1.PodLogOptions, w io.Writer) error {
	r := podsIn(pod.Namespace).request(pod.Name, "log")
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
	r.noTimeout = true
	return c.do(ctx, r, func(body io.Reader) error {
		_, err := io.Copy(w, body)
		if _, fromWriter := errors.AsType[*fs.PathError](err); fromWriter {
			return err
		}
		return c.explain(err)
	})
}
