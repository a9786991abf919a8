package cluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

// These speak HTTP themselves, because polling with kubectl would use more CPU than the cluster does.
// T is a type of k8s.io/api. A name is NAMESPACE/NAME, or just NAME in c.Namespace or in none.

var errNotFound = errors.New("not found")

// Find returns an object, or nil if there is none.
func Find[T any](c *Cluster, name string) *T {
	c.Helper()
	object, err := find[T](c, name)
	c.Must(err)
	return object
}

func find[T any](c *Cluster, name string) (*T, error) {
	resource, err := resourceOf[T](c)
	if err != nil {
		return nil, err
	}
	object := new(T)
	err = c.request(http.MethodGet, c.objectPath(resource, name), "", nil, object)
	if errors.Is(err, errNotFound) {
		return nil, nil
	}
	return object, err
}

// Get returns an object that must exist.
func Get[T any](c *Cluster, name string) *T {
	c.Helper()
	object := Find[T](c, name)
	if object == nil {
		c.Fatalf("no %T %s", *new(T), name)
	}
	return object
}

// List returns the objects in c.Namespace, or in none, that match a label selector, which may be empty.
func List[T any](c *Cluster, labels string) []T {
	c.Helper()
	return list[T](c, c.Namespace, url.Values{"labelSelector": {labels}})
}

// list takes an empty namespace for all of them.
func list[T any](c *Cluster, namespace string, query url.Values) []T {
	c.Helper()
	resource := mustResource[T](c)
	var answer struct{ Items []T }
	collection := path.Join(groupPath(resource), resource.Name)
	if resource.Namespaced && namespace != "" {
		collection = c.objectPath(resource, namespace+"/")
	}
	c.Must(c.request(http.MethodGet, collection+"?"+query.Encode(), "", nil, &answer))
	return answer.Items
}

// WaitFor returns the first state of an object that matches. what completes "waiting for".
func WaitFor[T any](c *Cluster, name, what string, matches func(*T) bool) (object *T) {
	c.Helper()
	matched := false
	defer func() {
		if !matched && object != nil {
			any(object).(metav1.Object).SetManagedFields(nil)
			text, _ := yaml.Marshal(object)
			c.Logf("%s was last:\n%s", name, text)
		}
	}()
	c.Wait(fmt.Sprintf("%s (%T %s)", what, *new(T), name), func() bool {
		object = Find[T](c, name)
		matched = object != nil && matches(object)
		return matched
	})
	return object
}

// WaitGone waits until an object no longer exists.
func WaitGone[T any](c *Cluster, name string) {
	c.Helper()
	c.Wait(fmt.Sprintf("%T %s to go", *new(T), name), func() bool { return Find[T](c, name) == nil })
}

// Apply creates or changes an object, which needs no TypeMeta, and returns it as stored.
func Apply[T any, P interface {
	*T
	metav1.Object
	runtime.Object
}](c *Cluster, object P) *T {
	c.Helper()
	resource := mustResource[T](c)
	object = object.DeepCopyObject().(P)
	object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{Group: resource.Group, Version: resource.Version, Kind: resource.Kind})
	object.SetManagedFields(nil)
	object.SetResourceVersion("")
	body, err := json.Marshal(object)
	c.Must(err)
	stored := new(T)
	c.Must(c.request(http.MethodPatch, c.objectPath(resource, nameOf(object))+"?fieldManager=test&force=true", "application/apply-patch+yaml", body, stored))
	return stored
}

// Patch sends a strategic merge patch, in JSON or YAML. A subresource follows NAMESPACE/NAME: "default/web/resize".
func Patch[T any](c *Cluster, name, patch string) {
	c.Helper()
	body, err := yaml.YAMLToJSON([]byte(patch))
	c.Must(err)
	c.Must(c.request(http.MethodPatch, c.objectPath(mustResource[T](c), name), "application/strategic-merge-patch+json", body, nil))
}

// Delete asks for an object's deletion, and does not wait for it.
func Delete[T any](c *Cluster, name string) {
	c.Helper()
	c.Must(c.request(http.MethodDelete, c.objectPath(mustResource[T](c), name), "", nil, nil))
}

// deleteAll asks for the deletion of every T in every namespace.
func deleteAll[T any](c *Cluster, graceSeconds int) {
	c.Helper()
	for _, object := range list[T](c, "", nil) {
		target := c.objectPath(mustResource[T](c), nameOf(any(&object).(metav1.Object)))
		if err := c.request(http.MethodDelete, fmt.Sprint(target, "?gracePeriodSeconds=", graceSeconds), "", nil, nil); !errors.Is(err, errNotFound) {
			c.Must(err)
		}
	}
}

func nameOf(object metav1.Object) string { return path.Join(object.GetNamespace(), object.GetName()) }

func mustResource[T any](c *Cluster) metav1.APIResource {
	c.Helper()
	resource, err := resourceOf[T](c)
	c.Must(err)
	return resource
}

// resourceOf takes the group and version from T's import path, and asks the API server for the rest.
func resourceOf[T any](c *Cluster) (metav1.APIResource, error) {
	kind := reflect.TypeFor[T]()
	if known, ok := c.resources.Load(kind); ok {
		return known.(metav1.APIResource), nil
	}
	group, version, _ := strings.Cut(strings.TrimPrefix(kind.PkgPath(), "k8s.io/api/"), "/")
	switch group {
	case "core":
		group = ""
	case "apps", "autoscaling", "batch", "policy":
	case "rbac":
		group += ".authorization.k8s.io"
	default:
		group += ".k8s.io"
	}
	resource := metav1.APIResource{Group: group, Version: version, Kind: kind.Name()}
	var served metav1.APIResourceList
	if err := c.request(http.MethodGet, groupPath(resource), "", nil, &served); err != nil {
		return resource, err
	}
	at := slices.IndexFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Kind == resource.Kind && !strings.Contains(r.Name, "/") })
	if at < 0 {
		return resource, fmt.Errorf("the API server has no resource for %s", kind)
	}
	resource.Name, resource.Namespaced = served.APIResources[at].Name, served.APIResources[at].Namespaced
	c.resources.Store(kind, resource)
	return resource, nil
}

func groupPath(resource metav1.APIResource) string {
	if resource.Group == "" {
		return "/api/" + resource.Version
	}
	return "/apis/" + resource.Group + "/" + resource.Version
}

func (c *Cluster) objectPath(resource metav1.APIResource, name string) string {
	if !resource.Namespaced {
		return path.Join(groupPath(resource), resource.Name, name)
	}
	namespace, rest, found := strings.Cut(name, "/")
	if !found {
		namespace, rest = c.Namespace, name
	}
	return path.Join(groupPath(resource), "namespaces", namespace, resource.Name, rest)
}

func (p *controlPlane) request(method, target, contentType string, body []byte, answer any) error {
	request, err := http.NewRequest(method, "https://"+Address+target, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", contentType)
	response, err := p.Admin.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%s %s: %w: %s", method, target, errNotFound, text)
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, target, response.Status, text)
	case answer == nil:
		return nil
	}
	return json.Unmarshal(text, answer)
}
