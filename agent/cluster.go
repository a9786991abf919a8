package agent

import (
	"context"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/pods/supervisor"
	clustersource "podherd/agent/internal/source/cluster"
	"podherd/agent/internal/state/membership"
	clusterstatus "podherd/agent/internal/status/cluster"
	"podherd/internal/apiserver"
	"podherd/runtime"
)

// cluster is the parts that only a joined agent has.
type cluster struct {
	link         *link
	client       *apiserver.Client
	settings     membership.Settings
	objects      *clustersource.Objects
	pods         *clusterstatus.Pods
	node         *clusterstatus.Node
	shuttingDown atomic.Bool
	// end stops the watches of objects.
	end context.CancelFunc
}

// openCluster leaves a.cluster nil for a node that has not joined. It comes first, since it changes a.cfg.
func (a *agent) openCluster() error {
	link, err := a.openLink()
	if link == nil {
		return err
	}
	joined, c := link.Membership, &cluster{link: link, client: link.Client}
	if c.settings, err = joined.Settings(); err != nil {
		return err
	}
	var watches context.Context
	watches, c.end = context.WithCancel(context.Background())
	c.objects = clustersource.NewObjects(watches, c.client, func() {
		a.refresher.ObjectsChanged()
		a.supervisor.ObjectsChanged()
	})
	c.node = a.clusterNode(c, joined.NodeName)
	a.cfg = a.cfg.withSettings(c.settings)
	c.pods = clusterstatus.NewPods(c.client, a.cfg.Logger)
	a.cluster, a.cfg.NodeName = c, joined.NodeName
	return nil
}

func (c *cluster) sinks() []supervisor.Sink {
	if c == nil {
		return nil
	}
	return []supervisor.Sink{c.objects, c.pods}
}

// configure gives the cluster's pods the cluster's objects.
func (c *cluster) configure(cfg *runtime.Config) {
	ofFiles := cfg.Objects.ForPod
	own := runtime.Objects{ConfigMap: c.objects.ConfigMap, Secret: c.objects.Secret, Services: c.objects.Services, APIService: c.objects.APIService, Token: c.objects.Token}
	cfg.Objects.ForPod = func(pod *v1.Pod) runtime.Objects {
		if desired.OriginOf(pod) == desired.Cluster {
			return own
		}
		objects := ofFiles(pod)
		objects.APIService = c.objects.APIService
		return objects
	}
}

// awaitObjects returns once a pod's objects are known, which those of files always are.
func (a *agent) awaitObjects(ctx context.Context, pod *v1.Pod) error {
	if a.cluster == nil || desired.OriginOf(pod) != desired.Cluster {
		return nil
	}
	return a.cluster.objects.Await(ctx, pod)
}

func (a *agent) startCluster(ctx context.Context, parts *sync.WaitGroup) {
	c := a.cluster
	context.AfterFunc(ctx, c.end)
	parts.Go(func() { a.servePort(ctx) })
	a.startLink(ctx, parts)
	parts.Go(c.objects.Run)
	parts.Go(func() { c.pods.Run(ctx) })
	parts.Go(func() {
		clustersource.FollowPods(ctx, clustersource.PodsConfig{Client: c.client, NodeName: a.cfg.NodeName, Want: a.wantFromCluster, Seen: c.pods.Seen})
	})
	parts.Go(func() { c.node.Run(ctx) })
}
