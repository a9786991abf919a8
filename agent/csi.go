package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"podherd/agent/internal/node/plugins"
	"podherd/agent/internal/pods/csi"
	"podherd/lifecycle"
	"podherd/runtime"
)

// kubeletRoot is where the manifests of drivers expect the kubelet's folders.
const kubeletRoot = "/var/lib/kubelet"

// openCSI is also for a node that has left its cluster, and may still have that one's volumes.
func (a *agent) openCSI() (err error) {
	cfg := csi.Config{
		Root: kubeletRoot, Dir: a.cfg.statePath("csi"), NodeName: a.cfg.NodeName, BootID: a.store.BootID(), MakeRoom: a.disk.MakeRoom, Logger: a.cfg.Logger,
		Leaving:   func() bool { return a.cluster == nil || a.cluster.link.leaving.Load() },
		Published: func(pod types.UID) { a.supervisor.ObjectsChangedFor([]types.UID{pod}, false) },
		ApplyFSGroup: func(ctx context.Context, pod *v1.Pod, path string) error {
			return a.runtime.ApplyFSGroup(ctx, pod, path)
		},
		WarnNode: func(reason, message string) { a.recordNode(v1.EventTypeWarning, reason, message) },
		Record: func(pod *v1.Pod, eventType, reason, message string) {
			a.events.RecordPod(pod, lifecycle.Event{At: time.Now(), Type: eventType, Reason: reason, Message: message})
		},
	}
	if c := a.cluster; c != nil {
		cfg.Client, cfg.Node, cfg.WriteNode = c.client, c.node.Current, c.node.Flush
	}
	a.csi, err = csi.Open(cfg)
	return err
}

// watchPlugins registers a cluster's plugins until ctx ends.
func (a *agent) watchPlugins(ctx context.Context) {
	failed := func(path string, err error) {
		a.recordNode(v1.EventTypeWarning, "PluginNotRegistered", fmt.Sprintf("%s: %v", path, err))
	}
	for _, name := range []string{"plugins", "pods"} { // drivers' pods mount them as folders that must exist
		if err := os.MkdirAll(filepath.Join(kubeletRoot, name), 0o750); err != nil {
			failed(kubeletRoot, err)
		}
	}
	plugins.Watch(ctx, plugins.Config{
		Dir: filepath.Join(kubeletRoot, "plugins_registry"), Failed: failed,
		Handlers: map[string]plugins.Handler{registration.CSIPlugin: a.csi.Drivers.Register, registration.DevicePlugin: a.devices.Register},
	})
}

// withCSI is the runtime, but a pod is on the machine until its CSI volumes are unpublished too.
type withCSI struct {
	*runtime.Runtime
	volumes *csi.Volumes
}

func (r withCSI) RemovePod(pod *v1.Pod) error {
	if err := r.Runtime.RemovePod(pod); err != nil {
		return err
	}
	return r.volumes.Unpublish(context.Background(), pod)
}

func (r withCSI) Purge(ctx context.Context, pod *v1.Pod) error {
	if err := r.Runtime.Purge(ctx, pod); err != nil {
		return err
	}
	return r.volumes.Unpublish(ctx, pod)
}

func (r withCSI) Pods(ctx context.Context) ([]*v1.Pod, error) {
	pods, err := r.Runtime.Pods(ctx)
	for _, pod := range r.volumes.Pods() {
		if !slices.ContainsFunc(pods, func(other *v1.Pod) bool { return other.UID == pod.UID }) {
			pods = append(pods, pod)
		}
	}
	return pods, err
}

// usersOfCSI narrows a list of pods to those that need a driver, which is itself a pod, in order to go.
func (a *agent) usersOfCSI(pods func() []*v1.Pod) func() []*v1.Pod {
	return func() []*v1.Pod {
		return slices.DeleteFunc(pods(), func(pod *v1.Pod) bool { return !a.csi.Has(pod.UID) })
	}
}
