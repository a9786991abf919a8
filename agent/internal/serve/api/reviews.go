package api

import (
	"bytes"
	"encoding/json"
	"mime"
	"net/http"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"podherd/agent/internal/desired/rbac"
)

// Reviews tells clients who they are, and what they may do.
type Reviews struct{ Policy func() *rbac.Policy }

func (g Reviews) register(r *router) {
	serveReview(r, authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"), func(req *http.Request, review *authorizationv1.SelfSubjectAccessReview) error {
		var asked rbac.Request
		switch of, url := review.Spec.ResourceAttributes, review.Spec.NonResourceAttributes; {
		case of != nil && url == nil:
			asked = rbac.Request{Verb: of.Verb, Group: of.Group, Resource: of.Resource, Subresource: of.Subresource, Namespace: of.Namespace, Name: of.Name}
		case of == nil && url != nil && url.Path != "":
			asked = rbac.Request{Verb: url.Verb, Path: url.Path}
		default:
			return badRequest("the spec needs either resourceAttributes, or nonResourceAttributes with a path")
		}
		review.Status = authorizationv1.SubjectAccessReviewStatus{}
		if user, bound := userOf(req.Context()); bound {
			review.Status.Allowed, review.Status.Reason = g.Policy().Decide(user, asked)
		} else if review.Status.Allowed = r.allowsAdmin(asked); !review.Status.Allowed {
			review.Status.Reason = "podherd takes no such write; change the manifest file"
		}
		return nil
	})
	serveReview(r, authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectRulesReview"), func(req *http.Request, review *authorizationv1.SelfSubjectRulesReview) error {
		if review.Spec.Namespace == "" {
			return badRequest("the spec needs a namespace")
		} else if user, bound := userOf(req.Context()); bound {
			review.Status = rulesStatus(g.Policy().Rules(user, review.Spec.Namespace))
		} else {
			review.Status = rulesStatus(r.adminRules())
		}
		return nil
	})
	serveReview(r, authenticationv1.SchemeGroupVersion.WithKind("SelfSubjectReview"), func(req *http.Request, review *authenticationv1.SelfSubjectReview) error {
		user, bound := userOf(req.Context())
		if !bound {
			user = rbac.Impersonated("podherd admin", nil)
		}
		review.Status.UserInfo = authenticationv1.UserInfo{Username: user.Name, Groups: user.Groups}
		return nil
	})
}

// protobufMessage is a pointer to a Kubernetes object.
type protobufMessage[T any] interface {
	*T
	runtime.Object
	Unmarshal([]byte) error
}

// serveReview serves a kind that is posted and comes back with a status. Clients that send protobuf all read JSON.
func serveReview[T any, P protobufMessage[T]](r *router, kind schema.GroupVersionKind, answer func(*http.Request, P) error) {
	const maxReview = 16 << 10 // any pod may send one
	singular := strings.ToLower(kind.Kind)
	r.advertise(kind.GroupVersion(), metav1.APIResource{Name: singular + "s", SingularName: singular, Kind: kind.Kind, Verbs: []string{"create"}})
	r.handle(http.MethodPost, rootOf(kind.GroupVersion())+"/"+singular+"s", func(w http.ResponseWriter, req *http.Request) error {
		body, err := readBodyUpTo(w, req, maxReview, "16 KiB")
		if err != nil {
			return err
		}
		review := P(new(T))
		if media, _, _ := mime.ParseMediaType(req.Header.Get("Content-Type")); media != runtime.ContentTypeProtobuf {
			err = json.Unmarshal(body, review)
		} else {
			var envelope runtime.Unknown
			if err = envelope.Unmarshal(bytes.TrimPrefix(body, []byte("k8s\x00"))); err == nil {
				err = review.Unmarshal(envelope.Raw)
			}
		}
		if err != nil {
			return badRequest("this is no %s: %v", kind.Kind, err)
		} else if err := answer(req, review); err != nil {
			return err
		}
		review.GetObjectKind().SetGroupVersionKind(kind)
		writeJSON(w, http.StatusCreated, review)
		return nil
	})
}

// adminRules are reading, and the other verbs that discovery lists, since only those can succeed.
func (r *router) adminRules() []rbacv1.PolicyRule {
	all := []rbacv1.PolicyRule{
		{Verbs: rbac.Reading(), APIGroups: []string{"*"}, Resources: []string{"*"}}, {Verbs: []string{"get"}, NonResourceURLs: []string{"*"}},
	}
	for gv, list := range r.advertised {
		for _, resource := range list.APIResources {
			if verbs := slices.DeleteFunc(slices.Clone(resource.Verbs), func(verb string) bool { return slices.Contains(rbac.Reading(), verb) }); len(verbs) > 0 {
				all = append(all, rbacv1.PolicyRule{Verbs: verbs, APIGroups: []string{gv.Group}, Resources: []string{resource.Name}})
			}
		}
	}
	return all
}

func (r *router) allowsAdmin(asked rbac.Request) bool {
	return slices.ContainsFunc(r.adminRules(), asked.Matches)
}

func rulesStatus(rules []rbacv1.PolicyRule) (status authorizationv1.SubjectRulesReviewStatus) {
	for _, rule := range rules {
		if len(rule.NonResourceURLs) > 0 {
			status.NonResourceRules = append(status.NonResourceRules, authorizationv1.NonResourceRule{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
		} else {
			status.ResourceRules = append(status.ResourceRules, authorizationv1.ResourceRule{
				Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames,
			})
		}
	}
	return status
}
