package runtime

import (
	"os"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// storeSandboxIfCrowded takes a new sandbox's mounts out of the OCI runtime's sight, but leaves a small node as plain as it can be.
func (r *Runtime) storeSandboxIfCrowded(pod *v1.Pod) {
	if all, _ := os.ReadDir(r.sandboxes()); r.cfg.PodsPerShim < 2 || len(all) <= r.cfg.UnsharedPods || r.needsPause(pod) || r.targetOf(pod) != pod {
		return
	}
	// Plugins may remember the path of a network namespace. An add-on's get another one.
	network := r.cfg.NetworkAddOn || r.cfg.CNIConfDir == "" && len(podspec.HostPorts(&pod.Spec)) == 0
	if err := r.sandbox(pod).AddToStore(network); err != nil {
		r.storeFailed.Do(func() {
			r.cfg.Logger.Info("pods' mounts stay in the node's mount table, which slows the starts on a full node", "reason", err)
		})
	}
}
