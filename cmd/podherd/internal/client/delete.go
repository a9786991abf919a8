package client

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// DeletePod begins a pod's stop, with its own grace period if seconds is nil.
func (c *Client) DeletePod(ctx context.Context, namespace, name string, seconds *int64) (*v1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	r := Query{Resource: "pods", Namespace: namespace}.request(name)
	r.method = http.MethodDelete
	if seconds != nil {
		r.query.Set("gracePeriodSeconds", strconv.FormatInt(*seconds, 10))
	}
	body, err := c.open(ctx, r)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	var pod v1.Pod
	if err := json.NewDecoder(body).Decode(&pod); err != nil {
		return nil, explain(c.socket, err)
	}
	return &pod, nil
}

// AwaitGone returns when this incarnation of a pod has gone.
func (c *Client) AwaitGone(ctx context.Context, pod *v1.Pod) error {
	for tick := time.Tick(100 * time.Millisecond); ; <-tick {
		now, err := c.Pod(ctx, pod.Namespace, pod.Name)
		if apierrors.IsNotFound(err) {
			return nil
		} else if err != nil || now.UID != pod.UID {
			return err
		}
	}
}
