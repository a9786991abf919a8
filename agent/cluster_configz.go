package agent

import (
	"cmp"
	"encoding/json"

	"k8s.io/apimachinery/pkg/api/resource"

	"podherd/agent/internal/serve/kubelet"
	"podherd/agent/internal/state/membership"
)

// fixedSettings say, in a KubeletConfiguration's words, what podherd does on every Node.
const fixedSettings = `{
	"enableServer": true, "address": "0.0.0.0", "enableDebuggingHandlers": true, "enableSystemLogHandler": true, "enableSystemLogQuery": false,
	"enableProfilingHandler": false, "enableDebugFlagsHandler": false, "streamingConnectionIdleTimeout": "4h0m0s",
	"registerNode": true, "rotateCertificates": true, "enableControllerAttachDetach": true,
	"nodeLeaseDurationSeconds": 40, "nodeStatusUpdateFrequency": "10s", "nodeStatusReportFrequency": "5m0s", "nodeStatusMaxImages": 50,
	"contentType": "application/vnd.kubernetes.protobuf", "kubeAPIQPS": 50, "kubeAPIBurst": 100, "configMapAndSecretChangeDetectionStrategy": "Watch",
	"cpuCFSQuota": true, "cpuCFSQuotaPeriod": "100ms", "cpuManagerPolicy": "none", "memoryManagerPolicy": "None", "topologyManagerPolicy": "none",
	"enforceNodeAllocatable": ["pods"], "localStorageCapacityIsolation": true, "volumeStatsAggPeriod": "1m0s",
	"failSwapOn": false, "failCgroupV1": false, "serializeImagePulls": false
}`

// settingsInEffect is the cluster's KubeletConfiguration, with the flags and defaults that the agent acts by.
func (a *agent) settingsInEffect() (json.RawMessage, error) {
	s, cfg := a.cluster.settings, a.cfg
	s.MaxPods, s.CgroupDriver, s.PodPidsLimit = a.node.Status.Capacity.Pods().Value(), a.runtime.CgroupDriver(), cmp.Or(a.runtime.PodPIDLimit(), -1)
	s.SystemReserved, s.KubeReserved, s.AllowedUnsafeSysctls, s.RegisterWithTaints = cfg.SystemReserved, cfg.KubeReserved, cfg.AllowedUnsafeSysctls, cfg.NodeTaints
	s.EvictionHard, s.EvictionSoft, s.EvictionSoftGracePeriod = a.evictor.HardThresholds(), cfg.Eviction.Soft, cfg.Eviction.SoftGracePeriod
	s.EvictionMaxPodGracePeriod, s.EvictionPressureTransitionPeriod.Duration = cfg.Eviction.MaxPodGracePeriod, cfg.Eviction.PressureTransitionPeriod
	s.CrashLoopBackOff.MaxContainerRestartPeriod.Duration = cfg.MaxRestartBackoff
	s.MakeIPTablesUtilChains, s.ContainerLogMaxFiles = cmp.Or(s.MakeIPTablesUtilChains, new(true)), cmp.Or(s.ContainerLogMaxFiles, 5)
	s.ResolvConf, s.ImageGCHighThresholdPercent = cmp.Or(s.ResolvConf, new("/etc/resolv.conf")), cmp.Or(s.ImageGCHighThresholdPercent, 85)
	s.ImageGCLowThresholdPercent = min(cmp.Or(s.ImageGCLowThresholdPercent, 80), s.ImageGCHighThresholdPercent)
	if s.ContainerLogMaxSize.IsZero() {
		s.ContainerLogMaxSize = resource.MustParse("10Mi")
	}
	chosen, err := json.Marshal(struct {
		membership.Settings
		Port           int             `json:"port"`
		StaticPodPath  string          `json:"staticPodPath"`
		PodLogsDir     string          `json:"podLogsDir"`
		Authentication json.RawMessage `json:"authentication"`
		Authorization  json.RawMessage `json:"authorization"`
	}{s, kubelet.Port, cfg.ManifestDir, cfg.LogDir, kubelet.Authentication(), kubelet.Authorization()})
	var all map[string]json.RawMessage
	if err := cmp.Or(err, json.Unmarshal([]byte(fixedSettings), &all), json.Unmarshal(chosen, &all)); err != nil {
		return nil, err
	}
	return json.Marshal(all)
}
