package apiserver

import (
	"context"
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// requestTimeout bounds every request but a list and a watch.
const requestTimeout = 10 * time.Second

// Object is a pointer to an API type, such as *v1.Pod.
type Object interface {
	runtime.Object
	metav1.Object
}

// Resource is the objects of one kind. Those that it returns have no managedFields.
type Resource[T Object] struct {
	rest                   *rest.RESTClient
	group, namespace, kind string
	parent, subresource    string
	unthrottled            bool
}

func resource[T Object](c *Client, group, namespace, kind string) Resource[T] {
	return Resource[T]{rest: c.rest, group: group, namespace: namespace, kind: kind}
}

// Subresource is a part of each object, such as "status".
func (r Resource[T]) Subresource(name string) Resource[T] {
	r.subresource = name
	return r
}

func (r Resource[T]) request(method, name string) *rest.Request {
	request := r.rest.Verb(method).AbsPath(r.group).NamespaceIfScoped(r.namespace, r.namespace != "").Resource(r.kind)
	if name != "" {
		request.Name(name)
	}
	if r.subresource != "" {
		request.SubResource(r.subresource)
	}
	if r.unthrottled {
		request.Throttle(nil)
	}
	return request
}

func (r Resource[T]) one(ctx context.Context, request *rest.Request) (object T, err error) {
	answer, err := request.Timeout(requestTimeout).Do(ctx).Get()
	if err != nil {
		return object, err
	}
	return r.typed(answer)
}

func (r Resource[T]) typed(answer runtime.Object) (T, error) {
	object, ok := answer.(T)
	if !ok {
		return object, fmt.Errorf("asked for %s, and got a %T", r.kind, answer)
	}
	object.SetManagedFields(nil)
	return object, nil
}

// Get fails with Forbidden, and not NotFound, for most objects that a Node asks for and that are gone.
func (r Resource[T]) Get(ctx context.Context, name string) (T, error) {
	return r.one(ctx, r.request(http.MethodGet, name))
}

// Create returns the object as the server stored it.
func (r Resource[T]) Create(ctx context.Context, object T) (T, error) {
	return r.one(ctx, r.request(http.MethodPost, r.parent).Body(object))
}

// Update fails with Conflict if the object's resource version is not the latest.
func (r Resource[T]) Update(ctx context.Context, object T) (T, error) {
	return r.one(ctx, r.request(http.MethodPut, object.GetName()).Body(object))
}

// Patch applies a strategic merge patch.
func (r Resource[T]) Patch(ctx context.Context, name string, patch []byte) (T, error) {
	return r.one(ctx, r.request(http.MethodPatch, name).SetHeader("Content-Type", string(types.StrategicMergePatchType)).Body(patch))
}

// Delete removes an object with no grace period. It fails with Conflict if another object has taken the name.
func (r Resource[T]) Delete(ctx context.Context, name string, uid types.UID) error {
	options := &metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: &metav1.Preconditions{UID: &uid}}
	return r.request(http.MethodDelete, name).Body(options).Timeout(requestTimeout).Do(ctx).Error()
}
