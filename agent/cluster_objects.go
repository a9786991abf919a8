package agent

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	clustersource "podherd/agent/internal/source/cluster"
	"podherd/lifecycle"
	"podherd/runtime"
)

func (a *agent) clusterObjects(watches context.Context, c *cluster) *clustersource.Objects {
	return clustersource.NewObjects(watches, clustersource.ObjectsConfig{
		Client: c.client,
		Node:   func() *v1.Node { return c.node.Current() },
		Changed: func(pods []types.UID, pullSecret bool) {
			a.refresher.Refresh(pods)
			a.supervisor.ObjectsChangedFor(pods, pullSecret)
		},
		Warn: func(pod *v1.Pod, reason, message string) {
			a.events.RecordPod(pod, lifecycle.Event{At: time.Now(), Type: v1.EventTypeWarning, Reason: reason, Message: message})
		},
	})
}

// owns reports whether a pod's objects are the cluster's, and not those of the files.
func (c *cluster) owns(pod *v1.Pod) bool { return c != nil && desired.OriginOf(pod) == desired.Cluster }

// objectsFor gives each pod the objects of its own origin, and all pods the API server's Service.
func (c *cluster) objectsFor(ofFiles func(*v1.Pod) runtime.Objects) func(*v1.Pod) runtime.Objects {
	return func(pod *v1.Pod) runtime.Objects {
		if c.owns(pod) {
			return c.objects.Of(pod)
		}
		objects := ofFiles(pod)
		objects.APIService = c.objects.APIService
		return objects
	}
}

// awaitObjects has nothing to wait for with a file's pod.
func (a *agent) awaitObjects(ctx context.Context, pod *v1.Pod) error {
	if !a.cluster.owns(pod) {
		return nil
	}
	return a.cluster.objects.Await(ctx, pod)
}

// filePods are the only ones that can use the claims of files.
func (a *agent) filePods() []*v1.Pod {
	return slices.DeleteFunc(slices.Clone(a.cache.Pods.All()), func(pod *v1.Pod) bool { return desired.OriginOf(pod) != desired.Files })
}
