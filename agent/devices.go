package agent

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/pods/devices"
	"podherd/agent/internal/status/timeline"
	"podherd/internal/cdispec"
	"podherd/lifecycle"
)

func (a *agent) openDevices() (err error) {
	cfg := devices.Config{
		StateDir: a.cfg.StateDir, KubeletDir: kubeletRoot, Joined: a.cluster != nil, Pods: a.cache.Pods.All,
		Unadopted: func(uid types.UID) bool { // one that has devices may have started
			return a.recovery.Unadopted(desired.Pod{UID: uid, Reported: &v1.PodStatus{StartTime: &metav1.Time{}}})
		},
		Changed: func() {
			a.gate.Recheck()
			a.cluster.recheckNode()
		},
		SetCondition: a.status.SetCondition, RecordNode: a.recordNode, RecordPod: a.events.RecordPod, Logger: a.cfg.Logger,
	}
	if a.cluster == nil { // a cluster's scheduler would take each spec for a resource, which its owner did not ask for
		cfg.SpecDirs = cdispec.Dirs
	}
	a.devices, err = devices.Open(cfg)
	a.status.AddDevices = a.devices.Describe
	return err
}

// admit gives a pod its place on the node, and then its devices.
func (a *agent) admit(ctx context.Context, pod *v1.Pod, held func(lifecycle.Held)) error {
	if err := a.gate.Admit(ctx, pod, held); err != nil {
		return err
	}
	return a.devices.Admit(ctx, pod, held)
}

// history adds the health of the pod's devices.
func (a *agent) history(ctx context.Context, pod *v1.Pod) (timeline.History, error) {
	h, err := a.timelines.History(ctx, pod)
	if err == nil {
		a.devices.AddHealth(h.Pod)
	}
	return h, err
}
