// Package podapi lets pods read the API. It signs their tokens, listens for them,
// passes on what their roles allow, and keeps each from slowing the others.
//
// It has no key, listener or timer until a pod has a token. Only [Server.Run]
// blocks, and the first use of the keys, which reads them. Read [Server] first.
package podapi

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/desired/rbac"
	"podherd/agent/internal/serve/api"
	"podherd/agent/internal/serve/auth"
	"podherd/lifecycle"
)

// Config connects the server to the rest of the agent. Its functions must not block.
type Config struct {
	// KeyDir holds the keys.
	KeyDir string
	// Address is one of the node's, or will be. The port is any that is free.
	Address netip.Addr
	// Listening is told of the port, once there is one.
	Listening func(netip.AddrPort)
	// ClusterIP returns the address by which pods call.
	ClusterIP func() netip.Addr
	// MayConnect reports whether an address is a pod's or the node's.
	MayConnect func(netip.Addr) bool
	// Policy returns nil until the manifests have been read.
	Policy func() *rbac.Policy
	// Renew asks for the files of some pods to be written again.
	Renew  func([]types.UID)
	Record func(*v1.Pod, lifecycle.Event)
	Logger *slog.Logger
}

// Server is safe for concurrent use.
type Server struct {
	cfg Config
	// opened is closed once listener is set.
	opened chan struct{}

	opening  sync.Mutex
	keys     *auth.PodKeys
	listener *listener

	mu      sync.Mutex
	clients map[types.UID]*client
}

// client is a pod that has a token, and has not finished.
type client struct {
	user rbac.User
	// pace and turns hold back its requests, and denials its events.
	pace, denials *rate.Limiter
	turns         chan struct{}

	// These are guarded by Server.mu.
	pod      *v1.Pod
	tokens   map[tokenSpec]token
	inFlight map[*inFlight]bool
}

// New touches nothing.
func New(cfg Config) *Server {
	return &Server{cfg: cfg, opened: make(chan struct{}), clients: map[types.UID]*client{}}
}

// Observe takes a pod's latest status. It opens the port for the first pod with a token, so that after a restart
// of the agent the API's Service is there from the first.
func (s *Server) Observe(observed desired.Observed) {
	pod := observed.Pod
	if !defaults.UsesToken(pod) || desired.OriginOf(pod) != desired.Files || desired.Finished(pod) || observed.Gone {
		s.Forget(pod)
		return
	}
	_ = s.Listen() // the pod's start tries again, and reports it
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clients[pod.UID] == nil {
		s.clients[pod.UID] = &client{
			user: rbac.AccountUser(pod.Namespace, rbac.AccountName(&pod.Spec)),
			pace: rate.NewLimiter(requestsPerSecond, requestBurst), denials: rate.NewLimiter(rate.Every(denialPeriod), denialBurst),
			turns: make(chan struct{}, maxTurns), tokens: map[tokenSpec]token{}, inFlight: map[*inFlight]bool{},
		}
	}
	s.clients[pod.UID].pod = pod
}

// Forget ends a pod's tokens, and its watches.
func (s *Server) Forget(pod *v1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.clients[pod.UID]; c != nil {
		delete(s.clients, pod.UID)
		for request := range c.inFlight {
			request.end()
		}
	}
}

// PolicyChanged ends the watches and logs that are no longer allowed.
func (s *Server) PolicyChanged() {
	policy := s.cfg.Policy()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.clients {
		for request := range c.inFlight {
			if allowed, _ := policy.Decide(c.user, request.asked); !allowed {
				request.end()
			}
		}
	}
}

// Listen opens the port, unless it is open.
func (s *Server) Listen() error {
	select {
	case <-s.opened:
		return nil
	default:
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	if s.listener != nil {
		return nil
	}
	l, err := listen(s.cfg.Address, s.cfg.MayConnect, &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: s.certificate})
	if err != nil {
		return err
	}
	s.listener = l
	s.cfg.Listening(l.address())
	close(s.opened)
	return nil
}

// Close gives up the port.
func (s *Server) Close() {
	s.opening.Lock()
	defer s.opening.Unlock()
	if s.listener != nil {
		_ = s.listener.Close() // Run may have
	}
}

func (s *Server) loadKeys() (keys *auth.PodKeys, err error) {
	s.opening.Lock()
	defer s.opening.Unlock()
	if s.keys == nil {
		s.keys, err = auth.OpenPodKeys(s.cfg.KeyDir, s.cfg.Logger)
	}
	return s.keys, err
}

func (s *Server) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	keys, err := s.loadKeys()
	if err != nil {
		return nil, err
	}
	return keys.Serving(s.cfg.ClusterIP())
}

// RootCA returns the ConfigMap with the certificate that pods trust, or nil if the keys cannot be read.
func (s *Server) RootCA() *v1.ConfigMap {
	keys, err := s.loadKeys()
	if err != nil { // Token reports it
		return nil
	}
	return &v1.ConfigMap{Data: map[string]string{v1.ServiceAccountRootCAKey: keys.Authority}}
}

// Run waits for the port to be opened, and then serves routes to pods and renews their tokens, until ctx ends.
func (s *Server) Run(ctx context.Context, routes http.Handler) error {
	select {
	case <-ctx.Done():
		return nil
	case <-s.opened:
	}
	var parts sync.WaitGroup
	defer parts.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	parts.Go(func() {
		// No timer for each token: a step of the clock or a suspend would make it late.
		for tick := time.Tick(renewalCheck); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
				s.renewDue()
			}
		}
	})
	return api.Serve(ctx, s.listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := s.serve(w, r, routes); err != nil {
			api.Refuse(w, err)
		}
	}), s.cfg.Logger)
}
