package kubelet

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/internal/apitypes"
)

const (
	validTokenTTL = 2 * time.Minute
	grantTTL      = 5 * time.Minute
	refusalTTL    = 30 * time.Second
	// Anyone can cause a review, which must leave most of the node's requests to its pods.
	reviewsPerSecond = 10
	reviewBurst      = 40

	strangerReadTime, strangerWriteTime = 500 * time.Millisecond, 10 * time.Second
)

var errUnauthorized = apierrors.NewUnauthorized("Unauthorized")

var verbs = map[string]string{http.MethodGet: "get", http.MethodHead: "get", http.MethodPost: "create"}

// Cluster is who decides.
type Cluster struct {
	// ClientCAs returns the authorities whose certificates name a user. With none, no certificate does.
	ClientCAs    func() *x509.CertPool
	ReviewToken  func(context.Context, *authenticationv1.TokenReview) (*authenticationv1.TokenReview, error)
	ReviewAccess func(context.Context, *authorizationv1.SubjectAccessReview) (*authorizationv1.SubjectAccessReview, error)
}

// Authentication describes this port as the field of that name in a KubeletConfiguration does.
func Authentication() json.RawMessage {
	return fmt.Appendf(nil, `{"anonymous":{"enabled":false},"webhook":{"enabled":true,"cacheTTL":%q}}`, validTokenTTL)
}

// Authorization is like [Authentication].
func Authorization() json.RawMessage {
	return fmt.Appendf(nil, `{"mode":"Webhook","webhook":{"cacheAuthorizedTTL":%q,"cacheUnauthorizedTTL":%q}}`, grantTTL, refusalTTL)
}

type user = authenticationv1.UserInfo

type userKey struct{}

type access struct {
	Cluster
	node   string
	tokens *verdicts[user]
	rights *verdicts[struct{}]
}

func newAccess(node string, cluster Cluster) *access {
	return &access{
		Cluster: cluster, node: node,
		tokens: newVerdicts[user](validTokenTTL, rate.NewLimiter(reviewsPerSecond, reviewBurst)),
		rights: newVerdicts[struct{}](grantTTL, rate.NewLimiter(reviewsPerSecond, reviewBurst)),
	}
}

// authenticated passes on the requests whose sender is known.
func (a *access) authenticated(next http.Handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		who, err := a.identify(r)
		if err != nil {
			dismiss(w)
			return err
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, who)))
		return nil
	}
}

// dismiss lets a stranger keep nothing open, not even by a body that never ends or an answer that it does not read.
func dismiss(w http.ResponseWriter) {
	w.Header().Set("Connection", "close")
	control, now := http.NewResponseController(w), time.Now()
	// These fail only if the connection has gone.
	_, _ = control.SetReadDeadline(now.Add(strangerReadTime)), control.SetWriteDeadline(now.Add(strangerWriteTime))
}

func (a *access) identify(r *http.Request) (user, error) {
	if r.TLS != nil {
		if who, ok := a.userOfChain(r.TLS.PeerCertificates); ok {
			return who, nil
		}
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); token == "" || !strings.EqualFold(scheme, "Bearer") {
		return user{}, errUnauthorized
	}
	who, valid, err := a.tokens.get(r.Context(), sha256.Sum256([]byte(token)), func(ctx context.Context) (user, bool, error) {
		review, err := a.ReviewToken(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}})
		if err != nil {
			return user{}, false, unavailable("the API server could not be asked about the token") // a stranger is told no more
		}
		return review.Status.User, review.Status.Authenticated, nil
	})
	if err == nil && !valid {
		err = errUnauthorized
	}
	return who, err
}

func (a *access) userOfChain(chain []*x509.Certificate) (who user, ok bool) {
	roots := a.ClientCAs()
	if len(chain) == 0 || roots == nil { // Verify would take nil for the machine's own authorities
		return who, false
	}
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	subject := chain[0].Subject
	if _, err := chain[0].Verify(options); err != nil || subject.CommonName == "" {
		return who, false
	}
	return user{Username: subject.CommonName, Groups: append(slices.Clone(subject.Organization), "system:authenticated")}, true
}

// authorized passes on the requests whose sender has a right to one of the Node's subresources.
func (a *access) authorized(subresources []string, next http.Handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		who, known := r.Context().Value(userKey{}).(user)
		if !known {
			return errUnauthorized
		}
		verb, known := verbs[r.Method]
		if !known {
			return apitypes.Failure(http.StatusMethodNotAllowed, "MethodNotAllowed", "this port serves only GET, HEAD and POST")
		}
		var failure error
		for _, subresource := range subresources {
			allowed, err := a.allows(r.Context(), who, verb, subresource)
			if allowed {
				next.ServeHTTP(w, r)
				return nil
			} else if err != nil {
				failure = err
			}
		}
		if failure != nil {
			return failure
		}
		return apitypes.Failure(http.StatusForbidden, "Forbidden",
			fmt.Sprintf("Forbidden: user %q may not %s nodes/%s of %s", who.Username, verb, strings.Join(subresources, " or nodes/"), a.node))
	}
}

func (a *access) allows(ctx context.Context, who user, verb, subresource string) (bool, error) {
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: who.Username, UID: who.UID, Groups: who.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Version: "v1", Resource: "nodes", Subresource: subresource, Name: a.node},
	}
	for key, values := range who.Extra {
		spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	question, err := json.Marshal(spec)
	if err != nil {
		return false, err
	}
	_, allowed, err := a.rights.get(ctx, sha256.Sum256(question), func(ctx context.Context) (none struct{}, allowed bool, _ error) {
		review, err := a.ReviewAccess(ctx, &authorizationv1.SubjectAccessReview{Spec: spec})
		if err != nil {
			return none, false, unavailable(fmt.Sprintf("the API server could not be asked about the rights of %q: %v", who.Username, err))
		}
		return none, review.Status.Allowed, nil
	})
	return allowed, err
}

func unavailable(message string) error { return apierrors.NewServiceUnavailable(message) }
