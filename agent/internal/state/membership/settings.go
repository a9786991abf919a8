package membership

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"podherd/internal/sorting"
)

// Settings are those of a KubeletConfiguration that podherd honours. Zero means the default, as it does there.
type Settings struct {
	ClusterDNS    []netip.Addr `json:"clusterDNS"`
	ClusterDomain string       `json:"clusterDomain"`
	// ResolvConf is empty, and not nil, if pods inherit nothing from the node.
	ResolvConf             *string `json:"resolvConf"`
	MakeIPTablesUtilChains *bool   `json:"makeIPTablesUtilChains"`

	RegisterWithTaints []v1.Taint `json:"registerWithTaints"`
	ProviderID         string     `json:"providerID"`
	ServerTLSBootstrap bool       `json:"serverTLSBootstrap"`

	CgroupDriver         string          `json:"cgroupDriver"`
	MaxPods              int64           `json:"maxPods"`
	PodPidsLimit         int64           `json:"podPidsLimit"`
	SystemReserved       v1.ResourceList `json:"systemReserved"`
	KubeReserved         v1.ResourceList `json:"kubeReserved"`
	AllowedUnsafeSysctls []string        `json:"allowedUnsafeSysctls"`

	EvictionHard                     map[string]string `json:"evictionHard"`
	EvictionSoft                     map[string]string `json:"evictionSoft"`
	EvictionSoftGracePeriod          map[string]string `json:"evictionSoftGracePeriod"`
	EvictionMaxPodGracePeriod        int32             `json:"evictionMaxPodGracePeriod"`
	EvictionPressureTransitionPeriod metav1.Duration   `json:"evictionPressureTransitionPeriod"`
	MergeDefaultEvictionSettings     bool              `json:"mergeDefaultEvictionSettings"`

	ShutdownGracePeriod              metav1.Duration  `json:"shutdownGracePeriod"`
	ShutdownGracePeriodCriticalPods  metav1.Duration  `json:"shutdownGracePeriodCriticalPods"`
	ShutdownGracePeriodByPodPriority []ShutdownPeriod `json:"shutdownGracePeriodByPodPriority"`

	ImageGCHighThresholdPercent int `json:"imageGCHighThresholdPercent"`
	ImageGCLowThresholdPercent  int `json:"imageGCLowThresholdPercent"`

	ContainerLogMaxSize  resource.Quantity `json:"containerLogMaxSize"`
	ContainerLogMaxFiles int               `json:"containerLogMaxFiles"`
	CrashLoopBackOff     struct {
		MaxContainerRestartPeriod metav1.Duration `json:"maxContainerRestartPeriod"`
	} `json:"crashLoopBackOff"`
}

// ShutdownPeriod is for the pods from its priority up to that of the next one.
type ShutdownPeriod struct {
	Priority int32 `json:"priority"`
	Seconds  int64 `json:"shutdownGracePeriodSeconds"`
}

// Settings reads the cluster's KubeletConfiguration.
func (m *Membership) Settings() (s Settings, err error) {
	if err = yaml.Unmarshal([]byte(m.KubeletConfig), &s); err == nil {
		err = s.check()
	}
	if err != nil {
		return s, fmt.Errorf("read the cluster's kubelet-config: %w", err)
	}
	s.ClusterDomain = strings.ToLower(strings.TrimSuffix(s.ClusterDomain, "."))
	for _, list := range []v1.ResourceList{s.SystemReserved, s.KubeReserved} {
		delete(list, "pid")
	}
	for _, bySignal := range []map[string]string{s.EvictionHard, s.EvictionSoft, s.EvictionSoftGracePeriod} {
		maps.DeleteFunc(bySignal, func(signal, _ string) bool { return unsupportedKey(signal) })
	}
	return s, nil
}

func (s *Settings) check() error {
	const minPodPIDs = 16 // runc needs several threads to start a container
	domain := strings.ToLower(strings.TrimSuffix(s.ClusterDomain, "."))
	switch restart := s.CrashLoopBackOff.MaxContainerRestartPeriod.Duration; {
	case slices.Contains(s.ClusterDNS, netip.Addr{}):
		return errors.New("clusterDNS has an empty address")
	case domain != "" && len(validation.IsDNS1123Subdomain(domain)) > 0:
		return fmt.Errorf("clusterDomain must be a DNS name, not %q", s.ClusterDomain)
	case !slices.Contains([]string{"", "cgroupfs", "systemd"}, s.CgroupDriver):
		return fmt.Errorf("cgroupDriver must be cgroupfs or systemd, not %q", s.CgroupDriver)
	case min(s.ImageGCHighThresholdPercent, s.ImageGCLowThresholdPercent) < 0 || max(s.ImageGCHighThresholdPercent, s.ImageGCLowThresholdPercent) > 100:
		return errors.New("imageGCHighThresholdPercent and imageGCLowThresholdPercent must be from 0 to 100")
	case s.MaxPods < 0:
		return errors.New("maxPods cannot be negative")
	case s.PodPidsLimit > 0 && s.PodPidsLimit < minPodPIDs:
		return fmt.Errorf("podPidsLimit must be at least %d, or -1 for no limit", minPodPIDs)
	case s.ContainerLogMaxSize.Sign() < 0 || s.ContainerLogMaxFiles < 0 || s.ContainerLogMaxFiles == 1:
		return errors.New("containerLogMaxSize must be positive, and containerLogMaxFiles at least 2")
	case restart != 0 && (restart < time.Second || restart > 5*time.Minute):
		return fmt.Errorf("crashLoopBackOff.maxContainerRestartPeriod must be from 1s to 5m, not %v", restart)
	case s.ShutdownGracePeriodCriticalPods.Duration > s.ShutdownGracePeriod.Duration:
		return errors.New("shutdownGracePeriodCriticalPods cannot be longer than shutdownGracePeriod")
	}
	return nil
}

// ShutdownGrace returns the longest that a pod gets to stop when the machine shuts down, if the cluster sets that.
func (s *Settings) ShutdownGrace(priority int32) (grace time.Duration, set bool) {
	const critical = 2_000_000_000
	if periods := s.ShutdownGracePeriodByPodPriority; len(periods) > 0 {
		periods = sorting.Sorted(slices.Values(periods), func(a, b ShutdownPeriod) int { return cmp.Compare(a.Priority, b.Priority) })
		own := periods[0]
		for _, period := range periods {
			if period.Priority <= priority {
				own = period
			}
		}
		return time.Duration(own.Seconds) * time.Second, true
	}
	if grace = s.ShutdownGracePeriodCriticalPods.Duration; priority < critical {
		grace = s.ShutdownGracePeriod.Duration - grace
	}
	return grace, s.ShutdownGracePeriod.Duration > 0
}

// unsupportedKey knows the keys of reservations and thresholds that podherd has nothing for.
func unsupportedKey(key string) bool { return key == "pid" || strings.HasPrefix(key, "containerfs.") }

// alwaysSo are the settings for which podherd has no choice, with the value that it acts by.
var alwaysSo = map[string]string{
	"apiVersion": `"kubelet.config.k8s.io/v1beta1"`, "kind": `"KubeletConfiguration"`,
	"authentication.anonymous.enabled": "false", "authentication.webhook.enabled": "true", "authorization.mode": `"Webhook"`,
	"authentication.x509.clientCAFile": `"/etc/kubernetes/pki/ca.crt"`,
	"rotateCertificates":               "true", "registerNode": "true", "enableServer": "true", "port": "10250",
	"failSwapOn": "false", "failCgroupV1": "false", "serializeImagePulls": "false",
}

// UnusedSettings names the settings of the cluster's KubeletConfiguration that have no effect, in order.
// It leaves out those that are empty, and those that ask for what podherd does anyway.
func (m *Membership) UnusedSettings() (names []string) {
	honoured := map[string]bool{}
	for field := range reflect.TypeFor[Settings]().Fields() {
		honoured[field.Tag.Get("json")] = true
	}
	var walk func(path []string, value json.RawMessage)
	walk = func(path []string, value json.RawMessage) {
		var fields map[string]json.RawMessage
		if json.Unmarshal(value, &fields) == nil {
			for _, key := range slices.Sorted(maps.Keys(fields)) {
				walk(append(slices.Clip(path), key), fields[key])
			}
			return
		}
		name, text := strings.Join(path, "."), string(value)
		unset := slices.Contains([]string{`""`, "0", `"0"`, `"0s"`, "[]"}, text)
		if len(path) > 0 && !unset && alwaysSo[name] != text && (!honoured[path[0]] || unsupportedKey(path[len(path)-1])) {
			names = append(names, name)
		}
	}
	text, _ := yaml.YAMLToJSON([]byte(m.KubeletConfig)) // Settings reports a failure
	walk(nil, text)
	return names
}
