package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"podherd/agent/internal/node"
	"podherd/agent/internal/pods/eviction"
	"podherd/agent/internal/state/membership"
	"podherd/runtime"
)

const (
	defaultMaxPods    = 110
	defaultCNIConfDir = "/etc/cni/net.d"
)

// withSettings fills in, from the cluster's kubelet-config, what the flags leave open.
func (cfg Config) withSettings(s membership.Settings) Config {
	usual, e := DefaultConfig(), &cfg.Eviction
	open := func(flag string, isDefault bool) bool { return isDefault && !slices.Contains(cfg.GivenFlags, flag) }
	if open("max-restart-backoff", cfg.MaxRestartBackoff == usual.MaxRestartBackoff) {
		cfg.MaxRestartBackoff = cmp.Or(s.CrashLoopBackOff.MaxContainerRestartPeriod.Duration, cfg.MaxRestartBackoff)
	}
	if open("eviction-max-pod-grace-period", e.MaxPodGracePeriod == usual.Eviction.MaxPodGracePeriod) {
		if e.MaxPodGracePeriod = s.EvictionMaxPodGracePeriod; e.MaxPodGracePeriod < 0 { // the pod's own
			e.MaxPodGracePeriod = 1<<31 - 1
		}
	}
	if open("eviction-pressure-transition-period", e.PressureTransitionPeriod == usual.Eviction.PressureTransitionPeriod) {
		e.PressureTransitionPeriod = cmp.Or(s.EvictionPressureTransitionPeriod.Duration, eviction.Kubernetes.Transition)
	}
	e.Hard, e.Soft, e.SoftGracePeriod = overlay(s.EvictionHard, e.Hard), overlay(s.EvictionSoft, e.Soft), overlay(s.EvictionSoftGracePeriod, e.SoftGracePeriod)
	maps.DeleteFunc(e.SoftGracePeriod, func(signal, _ string) bool { return e.Soft[signal] == "" }) // which the kubelet allows
	cfg.SystemReserved, cfg.KubeReserved = overlay(s.SystemReserved, cfg.SystemReserved), overlay(s.KubeReserved, cfg.KubeReserved)
	cfg.PodMaxPIDs = cmp.Or(cfg.PodMaxPIDs, s.PodPidsLimit)
	if cfg.AllowedUnsafeSysctls == nil {
		cfg.AllowedUnsafeSysctls = s.AllowedUnsafeSysctls
	}
	if cfg.NodeTaints == nil {
		cfg.NodeTaints = s.RegisterWithTaints
	}
	return cfg
}

// clusterPolicy is a Node's eviction policy, before any thresholds are added.
func clusterPolicy(s membership.Settings) eviction.Policy {
	policy := eviction.Kubernetes.WithFiles(eviction.Standalone)
	if s.EvictionHard != nil && !s.MergeDefaultEvictionSettings {
		policy.Thresholds = nil
	}
	return policy
}

// checkSettings keeps out a kubelet-config with which an agent with these flags would not start again on this machine.
func (cfg Config) checkSettings(s membership.Settings) error {
	if cfg.KubeletConfig != "" { // which takes its place
		return nil
	}
	self, err := node.Node(node.Config{StateDir: nearestFolder(cfg.StateDir), Exact: true})
	if err != nil {
		return err
	}
	if _, err := cfg.withSettings(s).reserve(self, clusterPolicy(s)); err != nil {
		return fmt.Errorf("%w\nFix: the agent's flags in /etc/default/podherd win over it, and --kubelet-config there replaces it", err)
	}
	return nil
}

// nearestFolder is dir or, until that has been made, the closest one above it.
func nearestFolder(dir string) string {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) && filepath.Dir(dir) != dir {
		return nearestFolder(filepath.Dir(dir))
	}
	return dir
}

func overlay[M ~map[K]V, K comparable, V any](below, above M) M {
	all := M{}
	maps.Copy(all, below)
	maps.Copy(all, above)
	return all
}

// limitPods says how many pods the node takes.
func (c *cluster) limitPods(self *v1.Node) {
	most := *resource.NewQuantity(cmp.Or(c.settings.MaxPods, defaultMaxPods), resource.DecimalSI)
	self.Status.Capacity[v1.ResourcePods], self.Status.Allocatable[v1.ResourcePods] = most, most
}

// configureMachine gives all new pods the cluster's network, name servers and limits.
func (c *cluster) configureMachine(cfg *runtime.Config, nodeName string) {
	s := &c.settings
	cfg.CNIConfDir, cfg.NetworkAddOn, cfg.NodeRules = cmp.Or(cfg.CNIConfDir, defaultCNIConfDir), true, *cmp.Or(s.MakeIPTablesUtilChains, new(true))
	cfg.NameServers, cfg.ClusterDomain, cfg.ResolvConf = s.ClusterDNS, s.ClusterDomain, s.ResolvConf
	cfg.Cgroupfs, cfg.MaxLogSize, cfg.MaxLogFiles = s.CgroupDriver == "cgroupfs", s.ContainerLogMaxSize.Value(), s.ContainerLogMaxFiles
	cfg.PodMemory, cfg.Cluster = c.podMemory, c.network
	cfg.ImageGCHigh, cfg.ImageGCLow = s.ImageGCHighThresholdPercent, s.ImageGCLowThresholdPercent
	if cfg.NodeIPs == nil {
		cfg.NodeIPs = ownAddressOf(nodeName)
	}
}

// ownAddressOf returns an IPv4 address of this machine that a name leads to, if there is one.
func ownAddressOf(name string) []netip.Addr {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	named, _ := net.DefaultResolver.LookupNetIP(ctx, "ip4", name) // most nodes' names lead nowhere
	own, _ := net.InterfaceAddrs()
	for _, ip := range named {
		if ip = ip.Unmap(); ip.IsGlobalUnicast() && slices.ContainsFunc(own, func(a net.Addr) bool {
			subnet, err := netip.ParsePrefix(a.String())
			return err == nil && subnet.Addr() == ip
		}) {
			return []netip.Addr{ip}
		}
	}
	return nil
}
