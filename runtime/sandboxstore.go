package runtime

import (
	"os"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/startqueue"
)

// storeSandboxIfCrowded takes a new sandbox's mounts out of the OCI runtime's sight, but leaves a small node as plain as it can be.
func (r *Runtime) storeSandboxIfCrowded(pod *v1.Pod) {
	if r.cfg.PodsPerShim < 2 || !r.isCrowded() || r.needsPause(pod) || r.targetOf(pod) != pod {
		return
	}
	// Plugins may remember the path of a network namespace. An add-on's get another one.
	network := r.cfg.NetworkAddOn || r.cfg.CNIConfDir == "" && len(podspec.HostPorts(&pod.Spec)) == 0
	r.noteNotStored(r.sandbox(pod).AddToStore(network))
}

// isCrowded counts the sandboxes that wait to be made too.
func (r *Runtime) isCrowded() bool {
	dir, err := os.Open(r.sandboxes())
	if err != nil {
		return false
	}
	defer dir.Close()
	made, _ := dir.Readdirnames(r.cfg.UnsharedPods + 1)
	return len(made)+r.starts.Waiting(startqueue.Sandboxes) > r.cfg.UnsharedPods
}

// storeRootfs takes the mount of a container that was launched in a stored sandbox out of sight too. It first leaves its slot.
func (r *Runtime) storeRootfs(run Run, leave func()) {
	s := r.sandbox(run.Pod)
	if handler, err := r.handler(run.Pod); err == nil && s.IsStored() {
		leave()
		r.noteNotStored(r.tasks.MoveRootfs(run.id(), handler, func(mount string) error { return s.StoreRootfs(run.id(), mount) }))
	}
}

func (r *Runtime) noteNotStored(err error) {
	if err != nil {
		r.storeFailed.Do(func() {
			r.cfg.Logger.Info("pods' mounts stay in the node's mount table, which slows the starts on a full node", "reason", err)
		})
	}
}
