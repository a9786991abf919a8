package api

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"podherd/agent/internal/desired/rbac"
)

type userKey struct{}

// WithUser marks a request as that of someone whom roles bind. Any other is an administrator's.
func WithUser(ctx context.Context, user rbac.User) context.Context {
	return context.WithValue(ctx, userKey{}, user)
}

func userOf(ctx context.Context) (user rbac.User, bound bool) {
	user, bound = ctx.Value(userKey{}).(rbac.User)
	return user, bound
}

// Refuse answers with an error, as a Status.
func Refuse(w http.ResponseWriter, err error) {
	handler(func(http.ResponseWriter, *http.Request) error { return err }).ServeHTTP(w, nil)
}

// Authorize returns nil, or the refusal in Kubernetes' words.
func Authorize(policy *rbac.Policy, user rbac.User, asked rbac.Request) error {
	allowed, reason := policy.Decide(user, asked)
	if allowed {
		return nil
	}
	return apierrors.NewForbidden(schema.GroupResource{Group: asked.Group, Resource: asked.Resource}, asked.Name, fmt.Errorf("User %q cannot %s: %s", user.Name, asked, reason)) //nolint:staticcheck // as above
}

// Impersonates reports whether a request asks to be taken for someone else's.
func Impersonates(r *http.Request) bool {
	for name := range r.Header {
		if strings.HasPrefix(name, "Impersonate-") {
			return true
		}
	}
	return false
}

// WithImpersonation lets an administrator ask as someone else, and so get only what that user would.
func WithImpersonation(next http.Handler, policy func() *rbac.Policy) http.Handler {
	return handler(func(w http.ResponseWriter, r *http.Request) error {
		if Impersonates(r) {
			user := rbac.Impersonated(r.Header.Get("Impersonate-User"), r.Header.Values("Impersonate-Group"))
			asked, err := RequestOf(r)
			if user.Name == "" {
				return badRequest("impersonation needs a user; give --as")
			} else if err != nil {
				return err
			} else if err := Authorize(policy(), user, asked); err != nil {
				return err
			}
			r = r.WithContext(WithUser(r.Context(), user))
		}
		next.ServeHTTP(w, r)
		return nil
	})
}

// RequestOf says what a request asks for. It refuses one that the routes could read in another way.
func RequestOf(r *http.Request) (rbac.Request, error) {
	trimmed, p := strings.TrimSuffix(r.URL.Path, "/"), paramsOf(r)
	if r.URL.Path != "/" && path.Clean("/"+trimmed) != trimmed || strings.Count(r.URL.EscapedPath(), "/") != strings.Count(r.URL.Path, "/") {
		return rbac.Request{}, badRequest(`the path must have no "..", "//" or escaped "/"`)
	}
	asked, parts := rbac.Request{Verb: strings.ToLower(r.Method)}, strings.Split(trimmed, "/")[1:]
	switch {
	case len(parts) > 2 && parts[0] == "api":
		parts = parts[2:]
	case len(parts) > 3 && parts[0] == "apis":
		asked.Group, parts = parts[1], parts[3:]
	default:
		if asked.Path = r.URL.Path; r.Method == http.MethodHead {
			asked.Verb = "get"
		}
		return asked, nil
	}
	watching := p.flag("watch")
	if parts[0] == "watch" && len(parts) > 1 {
		watching, parts = true, parts[1:]
	}
	if parts[0] == "namespaces" && len(parts) > 1 {
		if asked.Namespace = parts[1]; len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
			parts = parts[2:]
		}
	}
	parts = append(parts, "", "")
	asked.Resource, asked.Name, asked.Subresource, asked.Below = parts[0], parts[1], parts[2], path.Join(parts[3:]...)
	asked.Verb = verbOf(r.Method, asked, watching)
	if selector, err := fields.ParseSelector(p.Get("fieldSelector")); err == nil && asked.Name == "" && (asked.Verb == "list" || asked.Verb == "watch") {
		asked.Name, _ = selector.RequiresExactMatch("metadata.name")
	}
	return asked, p.err
}

func verbOf(method string, asked rbac.Request, watching bool) string {
	switch reads := method == http.MethodGet || method == http.MethodHead; {
	case reads && watching && asked.Subresource == "":
		return "watch"
	case reads && asked.Name == "":
		return "list"
	case reads:
		return "get"
	case method == http.MethodPost:
		return "create"
	case method == http.MethodPut:
		return "update"
	case method == http.MethodDelete && asked.Name == "":
		return "deletecollection"
	case method == http.MethodDelete || method == http.MethodPatch:
		return strings.ToLower(method)
	}
	return "method " + method // not in lower case, or LIST would pass for a verb
}
