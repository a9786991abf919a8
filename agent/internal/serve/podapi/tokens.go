package podapi

import (
	"cmp"
	"crypto"
	"errors"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/desired/rbac"
)

const (
	// issuer is also the audience of a token that asks for none.
	issuer       = "https://kubernetes.default.svc.cluster.local"
	renewalCheck = 5 * time.Second
)

// tokenSpec is what tells a pod's tokens apart.
type tokenSpec struct {
	audience string
	lifetime time.Duration
}

type token struct {
	text   string
	issued time.Time // by the wall clock alone, as its expiry is
}

// isDue is true from half of its life on, and if the clock has been set back.
func (t token) isDue(spec tokenSpec, now time.Time) bool {
	age := now.Sub(t.issued)
	return age < 0 || age >= min(spec.lifetime/2, 24*time.Hour)
}

// claims has the form of Kubernetes' tokens, which some programs read.
type claims struct {
	jwt.Claims
	Kubernetes struct {
		Namespace string    `json:"namespace"`
		Pod       reference `json:"pod"`
		Account   reference `json:"serviceaccount"`
	} `json:"kubernetes.io"`
}

type reference struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid,omitempty"`
}

// Token returns the same token until that is due for renewal.
func (s *Server) Token(pod *v1.Pod, wanted *v1.ServiceAccountTokenProjection) (string, error) {
	keys, err := s.loadKeys()
	if err != nil {
		return "", err
	}
	seconds := min(max(*cmp.Or(wanted.ExpirationSeconds, new(int64(3600))), defaults.MinTokenSeconds), defaults.MaxTokenSeconds)
	spec, now := tokenSpec{cmp.Or(wanted.Audience, issuer), time.Duration(seconds) * time.Second}, time.Now().Truncate(time.Second)
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.clients[pod.UID]
	if c == nil {
		return "", errors.New("the pod has ended, so it gets no token")
	} else if current, has := c.tokens[spec]; has && !current.isDue(spec, now) {
		return current.text, nil
	}
	text, err := sign(keys.Tokens, pod, spec, now)
	if err != nil {
		return "", fmt.Errorf("sign a token: %w", err)
	}
	c.tokens[spec] = token{text, now}
	return text, nil
}

func sign(key crypto.Signer, pod *v1.Pod, spec tokenSpec, now time.Time) (string, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, (&jose.SignerOptions{}).WithType("JWT"))
	if err != nil {
		return "", err
	}
	account := rbac.AccountName(&pod.Spec)
	c := claims{Claims: jwt.Claims{
		Issuer: issuer, Subject: rbac.AccountUser(pod.Namespace, account).Name, Audience: jwt.Audience{spec.audience},
		IssuedAt: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(spec.lifetime)),
	}}
	c.Kubernetes.Namespace, c.Kubernetes.Pod, c.Kubernetes.Account = pod.Namespace, reference{pod.Name, pod.UID}, reference{Name: account}
	return jwt.Signed(signer).Claims(c).Serialize()
}

// authenticate returns the pod whose token this is.
func (s *Server) authenticate(text string) (types.UID, *client, error) {
	keys, err := s.loadKeys()
	if err != nil {
		return "", nil, err
	}
	var c claims
	if parsed, err := jwt.ParseSigned(text, []jose.SignatureAlgorithm{jose.ES256}); err != nil || parsed.Claims(keys.Tokens.Public(), &c) != nil {
		return "", nil, errors.New("the request has no token that this node has signed")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// When it was issued is not checked, so that setting the clock back locks no pod out.
	switch uid := c.Kubernetes.Pod.UID; {
	case !c.Audience.Contains(issuer) && !c.Audience.Contains("https://kubernetes.default.svc"):
		return "", nil, errors.New("the token is for another audience")
	case !time.Now().Before(c.Expiry.Time()):
		return "", nil, errors.New("the token has expired; read its file again")
	case s.clients[uid] == nil:
		return "", nil, errors.New("the token's pod has ended")
	default:
		return uid, s.clients[uid], nil
	}
}

func (s *Server) renewDue() {
	var due []types.UID
	s.mu.Lock()
	for uid, c := range s.clients {
		for spec, t := range c.tokens {
			if t.isDue(spec, time.Now()) {
				delete(c.tokens, spec)
				due = append(due, uid)
			}
		}
	}
	s.mu.Unlock()
	if len(due) > 0 {
		s.cfg.Renew(due)
	}
}
