package agent

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"podherd/agent/internal/builtin/services"
	"podherd/agent/internal/pods/supervisor"
	clustersource "podherd/agent/internal/source/cluster"
	"podherd/agent/internal/state/membership"
	"podherd/agent/internal/state/offline"
	clusterstatus "podherd/agent/internal/status/cluster"
	"podherd/internal/apiserver"
)

// cluster is the parts that only a joined agent has.
type cluster struct {
	link     *link
	client   *apiserver.Client
	settings membership.Settings
	objects  *clustersource.Objects
	saved    *offline.Store
	pods     *clusterstatus.Pods
	events   *clusterstatus.Events
	node     *clusterstatus.Node
	opened   time.Time
	standIn  *services.StandIn
	// podMemory is what all pods together may use.
	podMemory int64
	// newImages is set when images have arrived that the Node does not list yet.
	newImages    atomic.Bool
	shuttingDown atomic.Bool
	// shutdownKnown says that the cluster has heard of the shutdown, and can replace the pods.
	shutdownKnown atomic.Bool
	// end stops the watches of objects.
	end context.CancelFunc
}

// openCluster leaves a.cluster nil for a node that has not joined. It comes first, since it changes a.cfg.
func (a *agent) openCluster() error {
	link, err := a.openLink()
	if link == nil {
		return err
	}
	joined, c := link.Membership, &cluster{link: link, opened: time.Now(), client: link.Client}
	if c.settings, err = joined.Settings(); err != nil {
		return err
	}
	var watches context.Context
	watches, c.end = context.WithCancel(context.Background())
	c.saved = a.openSavedObjects()
	c.objects = a.clusterObjects(watches, c)
	c.objects.RestoreNode()
	c.node = a.clusterNode(c, joined.NodeName)
	a.cfg = a.cfg.withSettings(c.settings)
	a.cluster, a.cfg.NodeName = c, joined.NodeName
	a.openClusterPods()
	return nil
}

func (c *cluster) sinks() []supervisor.Sink {
	if c == nil {
		return nil
	}
	return []supervisor.Sink{c.objects, c.pods}
}

func (a *agent) startCluster(ctx context.Context, parts *sync.WaitGroup) {
	c := a.cluster
	context.AfterFunc(ctx, c.end)
	parts.Go(func() { a.servePort(ctx) })
	a.startLink(ctx, parts)
	parts.Go(c.objects.Run)
	parts.Go(func() { a.watchPlugins(ctx) })
	parts.Go(func() { c.pods.Run(ctx) })
	parts.Go(func() { c.events.Run(ctx) })
	a.followPods(ctx, parts)
	parts.Go(func() { c.node.Run(ctx) })
}
