package runtime

import (
	"path/filepath"

	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/network"
	"podherd/runtime/internal/sandbox"
)

func (r *Runtime) openNetwork() {
	cfg := network.Config{
		ConfDir: r.cfg.CNIConfDir, BinDirs: r.cfg.CNIBinDirs, Bridge: r.cfg.Bridge, Subnet: r.cfg.PodSubnet,
		ServiceSubnet: r.cfg.ServiceSubnet, MTU: r.cfg.PodMTU, Forwarding: r.cfg.Forwarding,
		Netns: func(uid string) string {
			return sandbox.Sandbox{Dir: filepath.Join(r.sandboxes(), uid), Store: r.sandboxStore}.Network()
		},
		Changed: r.cfg.NetworkChanged, Repaired: r.cfg.NetworkRepaired, Problem: r.cfg.NetworkProblem,
		PodData: r.podData(), Dir: filepath.Join(r.cfg.RunDir, "network"), Logger: r.cfg.Logger,
	}
	if cfg.AddOn, cfg.NodeRules = r.cfg.NetworkAddOn, r.cfg.NodeRules; len(r.cfg.NodeIPs) > 0 {
		cfg.NodeIP = r.cfg.NodeIPs[0]
	}
	if r.cfg.Cluster != nil {
		cfg.Cluster = func() network.Cluster { return network.Cluster(r.cfg.Cluster()) }
	}
	if cfg.Changed == nil {
		cfg.Changed = func() {}
	}
	if cfg.Repaired == nil {
		cfg.Repaired = func(_, message string) { cfg.Logger.Info("repaired the pods' network", "reason", message) }
	}
	if cfg.Problem == nil {
		cfg.Problem = func(_ string, err error) {
			if err != nil {
				cfg.Logger.Warn("the pods' network cannot be repaired", "reason", err)
			}
		}
	}
	if r.network = network.Open(cfg); cfg.NodeIP.IsValid() && cfg.NodeIP != r.network.HostIP() {
		cfg.Logger.Warn("the node does not have its --node-ip, and uses another address until it does", "node-ip", cfg.NodeIP, "address", r.network.HostIP())
	}
}

// Connections counts the open TCP connections to some of a pod's ports.
func (r *Runtime) Connections(pod *v1.Pod, ports []int32) (int, error) {
	namespace := r.sandbox(pod).Network()
	if namespace == "" && !pod.Spec.HostNetwork {
		return 0, nil
	}
	return network.Connections(namespace, ports)
}

// RestoreFirewall puts back, in the background, the missing iptables rules of the bridge and of host ports.
func (r *Runtime) RestoreFirewall() { r.network.Restore() }

// HostIP returns the address that pods see as the node's. It does not block.
func (r *Runtime) HostIP() string { return r.network.HostIP().String() }

// HostIPs returns HostIP, and then the address of the other family in [Config.NodeIPs]. It does not block.
func (r *Runtime) HostIPs() []string {
	first := r.network.HostIP()
	for _, ip := range r.cfg.NodeIPs {
		if ip.Is6() != first.Is6() {
			return []string{first.String(), ip.String()}
		}
	}
	return []string{first.String()}
}

// HostAddresses returns the node's addresses that a running pod in its network may keep. It does not block.
// The caller must not change the result.
func (r *Runtime) HostAddresses() []string { return r.network.Addresses() }
