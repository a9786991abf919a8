package agent

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	clustersource "podherd/agent/internal/source/cluster"
	"podherd/internal/apiserver"
	"podherd/lifecycle"
	"podherd/runtime"
)

func (a *agent) clusterObjects(watches context.Context, c *cluster) *clustersource.Objects {
	return clustersource.NewObjects(watches, clustersource.ObjectsConfig{
		Client: c.client, Disk: c.saved, RuleChanged: a.gate.Recheck,
		Node: func() *v1.Node { return c.node.Current() },
		Changed: func(pods []types.UID, pullSecret bool) {
			a.refresher.Refresh(pods)
			a.supervisor.ObjectsChangedFor(pods, pullSecret)
		},
		Services: apiserver.Follower[*v1.Service]{
			Listed:  func(all []*v1.Service) { c.standIn.Listed(all) },
			Changed: func(service *v1.Service, deleted bool) { c.standIn.Changed(service, deleted) },
		},
		Warn: func(pod *v1.Pod, reason, message string) {
			a.events.RecordPod(pod, lifecycle.Event{At: time.Now(), Type: v1.EventTypeWarning, Reason: reason, Message: message})
		},
	})
}

// ofCluster reports whether a pod's objects are the cluster's, and not those of the files. That outlasts a leave.
func ofCluster(pod *v1.Pod) bool { return desired.OriginOf(pod) == desired.Cluster }

// runtimeObjects gives each pod the objects of its own origin and, on a Node, the API server's Service.
func (a *agent) runtimeObjects(pod *v1.Pod) runtime.Objects {
	switch c := a.cluster; {
	case c == nil && ofCluster(pod):
		return clustersource.OutOfReach()
	case c == nil:
		return a.access.addTo(a.fileObjects(pod), pod)
	case ofCluster(pod):
		objects := c.objects.Of(pod)
		objects.Publish, objects.CheckPublished = a.csi.Publish, a.csi.Check
		return objects
	}
	objects := a.fileObjects(pod)
	objects.APIService = a.cluster.objects.APIService
	return objects
}

// awaitObjects has only the API to wait for with a file's pod.
func (a *agent) awaitObjects(ctx context.Context, pod *v1.Pod) error {
	if !ofCluster(pod) {
		return a.access.await(ctx, pod)
	} else if a.cluster == nil {
		return nil
	}
	a.cluster.standIn.AwaitDecision(ctx)
	return a.cluster.objects.Await(ctx, pod)
}

// filePods are the only ones that can use the claims of files.
func (a *agent) filePods() []*v1.Pod {
	return slices.DeleteFunc(slices.Clone(a.cache.Pods.All()), func(pod *v1.Pod) bool { return desired.OriginOf(pod) != desired.Files })
}
