package podapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired/rbac"
	"podherd/agent/internal/serve/api"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
)

// The limits of one pod. A request beyond them waits.
const (
	requestsPerSecond, requestBurst = 50, 200
	// maxTurns is how many requests are answered at once, apart from watches and followed logs.
	maxTurns = 2
	// A turn then rests for some times as long as it was used, so that costly requests take half a core at most.
	restFactor, maxRest = 3, time.Second

	// refusalDelay paces the requests that count against no pod.
	refusalDelay = 500 * time.Millisecond

	denialPeriod, denialBurst = 30 * time.Second, 10
)

// inFlight is a request that has to end if its pod does, or its permission.
type inFlight struct {
	asked rbac.Request
	end   context.CancelFunc
}

// serve either has routes answer or, having written nothing, returns an error.
func (s *Server) serve(w http.ResponseWriter, r *http.Request, routes http.Handler) error {
	scheme, text, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		text = ""
	}
	uid, c, err := s.authenticate(strings.TrimSpace(text))
	if err != nil {
		s.delayRefusal(r)
		return apierrors.NewUnauthorized(err.Error())
	} else if !s.listener.assign(r.RemoteAddr, uid) {
		s.delayRefusal(r)
		return apierrors.NewTooManyRequests(fmt.Sprintf("a pod may have %d connections to the API", maxConnections), 1)
	} else if err := c.pace.Wait(r.Context()); err != nil {
		return apierrors.NewServiceUnavailable("the request was cut short")
	}
	asked, err := api.RequestOf(r)
	if err != nil {
		return err
	} else if api.Impersonates(r) {
		return apierrors.NewForbidden(schema.GroupResource{Resource: "users"}, "", errors.New("a service account cannot impersonate"))
	}

	ctx, end := context.WithCancel(api.WithUser(r.Context(), c.user))
	defer end()
	untrack, pod := s.track(uid, c, &inFlight{asked, end})
	defer untrack()
	policy := s.cfg.Policy() // after track, so that no change is missed
	if policy == nil {
		return apierrors.NewServiceUnavailable("the manifests have not been read yet")
	} else if err := api.Authorize(policy, c.user, asked); err != nil {
		if c.denials.Allow() {
			s.cfg.Record(pod, lifecycle.Event{At: time.Now(), Type: v1.EventTypeWarning, Reason: apitypes.ReasonAPIForbidden, Message: fmt.Sprintf("%.1000s", err)})
		}
		return err
	}
	if !lasts(r, asked) {
		select {
		case c.turns <- struct{}{}:
			defer c.endTurn(time.Now())
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return apierrors.NewServiceUnavailable("the request was cut short")
	}
	routes.ServeHTTP(w, r.WithContext(ctx))
	return nil
}

// delayRefusal leaves the connection open. A client that had to connect again would use up the handshakes of its
// address, which the pods in the node's network share.
func (s *Server) delayRefusal(r *http.Request) {
	s.listener.markRefused(r.RemoteAddr)
	select {
	case <-r.Context().Done():
	case <-time.After(refusalDelay):
	}
}

// track ends the request at once if its pod has gone meanwhile.
func (s *Server) track(uid types.UID, c *client, request *inFlight) (untrack func(), pod *v1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.inFlight[request] = true; s.clients[uid] != c {
		request.end()
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(c.inFlight, request)
	}, c.pod
}

// lasts is true of a watch, and of a log that is followed.
func lasts(r *http.Request, asked rbac.Request) bool {
	follows, _ := strconv.ParseBool(r.URL.Query().Get("follow"))
	return asked.Verb == "watch" || asked.Subresource == "log" && follows
}

func (c *client) endTurn(began time.Time) {
	time.AfterFunc(min(restFactor*time.Since(began), maxRest), func() { <-c.turns })
}
