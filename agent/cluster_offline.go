package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/node/join"
	clustersource "podherd/agent/internal/source/cluster"
	"podherd/agent/internal/state/membership"
	"podherd/agent/internal/state/offline"
	"podherd/agent/internal/state/store"
	"podherd/internal/apitypes"
)

func (a *agent) openSavedObjects() *offline.Store {
	return offline.Open(offline.Config{
		Dir: membership.In(a.cfg.StateDir).ObjectsDir(), NoSecrets: a.cfg.SaveNoSecrets, KeyFile: a.cfg.SecretsKey,
		MakeRoom: func() { a.disk.MakeRoom(false) }, Logger: a.cfg.Logger,
	})
}

// adopt takes over the saved pods and, on a Node, what was saved for them.
func (a *agent) adopt(saved []store.Saved) {
	c := a.cluster
	if c == nil {
		a.recovery.Restore(saved)
		return
	}
	c.objects.Restore(func() { a.recovery.Restore(saved) })
	c.events.Restore(c.saved, a.recordedEvents)
	c.saved.Sweep(len(a.store.Unreadable()) == 0) // such a pod's objects are not known
}

// recordedEvents yields those of the Node and of its present pods.
func (a *agent) recordedEvents(yield func(*v1.Event) bool) {
	entries, _ := a.events.Store().List()
	for _, entry := range entries {
		if (entry.About.Kind == "Node" || a.recovery.Knows(entry.About.UID)) && !yield(entry.Event()) {
			return
		}
	}
}

// followPods also runs the writer of saved objects, which each start of a pod waits for.
func (a *agent) followPods(ctx context.Context, parts *sync.WaitGroup) {
	c := a.cluster
	parts.Go(func() { c.saved.Run(ctx, func() { a.reload("the key for saved Secrets has changed") }) })
	parts.Go(func() {
		clustersource.FollowPods(ctx, clustersource.PodsConfig{
			Client: c.client, NodeName: a.cfg.NodeName, Cluster: fmt.Sprintf("%x", sha256.Sum256([]byte(c.link.Membership.CA))),
			Objects: c.objects, Status: c.pods, Heartbeat: c.node.Heartbeat,
			Want: func(set desired.Set) {
				a.gate.Bound(set)
				a.wantFromCluster(set)
			},
			CutOff: func(err error) {
				a.recordNode(v1.EventTypeNormal, "CutOff", "Pods go on from saved state, since they cannot be listed: "+err.Error())
			},
			Reconnected: func() {
				a.recordNode(v1.EventTypeNormal, "Reconnected", "The API server has listed the node's pods again")
			},
		})
	})
}

func (a *agent) nodeChanged() {
	a.csi.NodeChanged()
	a.cluster.objects.SaveNode(a.cluster.node.Current())
	a.gate.Recheck()
}

// offlineProblems adds to the link's own problems those of the clock, the pods' list and the saved objects.
func (c *cluster) offlineProblems(problems []apitypes.LinkProblem) []apitypes.LinkProblem {
	_, failure := c.objects.CutOff()
	broken := slices.ContainsFunc(problems, func(p apitypes.LinkProblem) bool { return p.Broken })
	if broken && c.client.Link().LastSuccess.IsZero() { // after an answer, the server's own clock is the better guide
		problems = join.WithClockBehind(problems, c.link.LatestTime(c.saved.Latest()), time.Now())
	}
	if failure != nil && !broken {
		p := apitypes.LinkProblem{
			Reason: "PodsNotListed", Broken: true, Cause: "the last try to list the node's pods failed: " + failure.Error(),
			Fix: "the agent tries again every few seconds; if this lasts, see the API server's log",
		}
		if errors.Is(failure, clustersource.ErrStaleList) {
			p.Fix = "see to the server or cache that lags; after a restore from a backup, the node accepts the list once it has written to its Node, which it tries each minute"
		}
		problems = append(problems, p)
	}
	if missing := c.objects.Missing(); failure != nil && len(missing) > 0 {
		problems = append(problems, apitypes.LinkProblem{
			Reason: "SavedCopyMissing", Cause: fmt.Sprintf("there is no saved copy of %d of the pods' objects, such as %s", len(missing), missing[0]),
			Fix: "wait for the API server; until then, a pod that needs one does not start after a reboot",
		})
	}
	return append(problems, c.saved.Problems()...)
}
