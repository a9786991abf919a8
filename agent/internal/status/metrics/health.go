package metrics

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"
)

const healthTimeout = 5 * time.Second

// Health checks that the agent is not stuck.
type Health struct {
	ping           func()
	pinging        chan struct{} // so that a stuck agent does not collect pings
	passed, failed atomic.Int64
}

// NewHealth takes a function that returns once the agent has shown that it is not stuck.
func NewHealth(ping func()) *Health { return &Health{ping: ping, pinging: make(chan struct{}, 1)} }

func (h *Health) check(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), healthTimeout) // a client that leaves is no failure
	defer cancel()
	answered := make(chan struct{})
	select {
	case h.pinging <- struct{}{}:
		go func() {
			h.ping()
			<-h.pinging
			close(answered)
		}()
	case <-ctx.Done():
	}
	select {
	case <-answered:
		h.passed.Add(1)
		return true
	case <-ctx.Done():
		h.failed.Add(1)
		return false
	}
}

// Handler answers with the text healthy, or else with 503.
func (h *Health) Handler(healthy string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if h.check(r.Context()) {
			fmt.Fprint(w, healthy)
		} else {
			http.Error(w, "the agent's main loop does not answer", http.StatusServiceUnavailable)
		}
	}
}

func (h *Health) addIndicators(ctx context.Context, p *exposition) error {
	of := label("name", "syncloop") + label("type", "healthz")
	p.family("kubernetes_healthcheck", "gauge", "1 if the agent's main loop answers.").add(of, oneIf(h.check(ctx)))
	checks := p.family("kubernetes_healthchecks_total", "counter", "Checks of the agent's main loop, by result.")
	checks.add(of+label("status", "success"), float64(h.passed.Load()))
	checks.add(of+label("status", "error"), float64(h.failed.Load()))
	return nil
}
