package agent

import (
	"cmp"
	"encoding/json"

	"k8s.io/apimachinery/pkg/api/resource"

	"podherd/agent/internal/serve/kubelet"
	"podherd/agent/internal/state/membership"
)

// settingsInEffect is the cluster's KubeletConfiguration, with the flags and defaults that the agent acts by.
func (a *agent) settingsInEffect() (json.RawMessage, error) {
	s, cfg := a.cluster.settings, a.cfg
	s.MaxPods, s.CgroupDriver, s.PodPidsLimit = a.node.Status.Capacity.Pods().Value(), a.runtime.CgroupDriver(), cmp.Or(a.runtime.PodPIDLimit(), -1)
	s.SystemReserved, s.KubeReserved, s.AllowedUnsafeSysctls, s.RegisterWithTaints = cfg.SystemReserved, cfg.KubeReserved, cfg.AllowedUnsafeSysctls, cfg.NodeTaints
	s.EvictionHard, s.EvictionSoft, s.EvictionSoftGracePeriod = a.evictor.HardThresholds(), cfg.Eviction.Soft, cfg.Eviction.SoftGracePeriod
	s.EvictionMaxPodGracePeriod, s.EvictionPressureTransitionPeriod.Duration = cfg.Eviction.MaxPodGracePeriod, cfg.Eviction.PressureTransitionPeriod
	s.CrashLoopBackOff.MaxContainerRestartPeriod.Duration = cfg.MaxRestartBackoff
	s.MakeIPTablesUtilChains, s.ContainerLogMaxFiles = cmp.Or(s.MakeIPTablesUtilChains, new(true)), cmp.Or(s.ContainerLogMaxFiles, 5)
	if s.ContainerLogMaxSize.IsZero() {
		s.ContainerLogMaxSize = resource.MustParse("10Mi")
	}
	return json.Marshal(struct {
		membership.Settings
		Port           int             `json:"port"`
		StaticPodPath  string          `json:"staticPodPath"`
		Authentication json.RawMessage `json:"authentication"`
		Authorization  json.RawMessage `json:"authorization"`
	}{s, kubelet.Port, cfg.ManifestDir, kubelet.Authentication(), kubelet.Authorization()})
}
