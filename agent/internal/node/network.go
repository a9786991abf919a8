package node

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
)

// NetworkProblems keeps the condition NetworkUnavailable. It is safe for concurrent use.
type NetworkProblems struct {
	Status *Status
	Logger *slog.Logger

	mu     sync.Mutex
	causes map[string]string // by part
}

// Set says why a part of the pods' network cannot be repaired or, with nil, that it works.
func (p *NetworkProblems) Set(part string, err error) {
	if p.update(part, err) {
		p.Logger.Warn("the pods' network cannot be repaired", "reason", err)
	}
}

// update reports whether the cause is new.
func (p *NetworkProblems) update(part string, err error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.causes == nil {
		p.causes = map[string]string{}
	}
	before := p.causes[part]
	if delete(p.causes, part); err != nil {
		p.causes[part] = err.Error()
	}
	next := v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Reason: "NetworkReady", Message: "the pods' network is set up"}
	if len(p.causes) > 0 {
		next.Status, next.Reason = v1.ConditionTrue, "RepairFailed"
		next.Message = strings.Join(slices.Sorted(maps.Values(p.causes)), "; ") + "; sudo podherd doctor tests the network"
	}
	p.Status.SetCondition(next)
	return err != nil && err.Error() != before
}
