package membership

import (
	"fmt"

	"sigs.k8s.io/yaml"
)

// Settings are those of a KubeletConfiguration that podherd honours.
type Settings struct {
	ClusterDNS    []string `json:"clusterDNS"`
	ClusterDomain string   `json:"clusterDomain"`
	MaxPods       int64    `json:"maxPods"`
}

// Settings reads the cluster's KubeletConfiguration.
func (m *Membership) Settings() (s Settings, err error) {
	if err := yaml.Unmarshal([]byte(m.KubeletConfig), &s); err != nil {
		return s, fmt.Errorf("read the cluster's kubelet-config: %w", err)
	}
	return s, nil
}
