package network

import (
	"errors"
	"fmt"
	"math"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Details are for the plugins that ask for them by a capability.
type Details struct {
	Annotations map[string]string
	CgroupPath  string
	DNS         DNS
}

// DNS is the content of a pod's resolv.conf.
type DNS struct {
	Servers  []string `json:"servers,omitempty"`
	Searches []string `json:"searches,omitempty"`
	Options  []string `json:"options,omitempty"`
}

// bandwidth is in bits, and bits a second.
type bandwidth struct {
	IngressRate  int64 `json:"ingressRate,omitempty"`
	IngressBurst int64 `json:"ingressBurst,omitempty"`
	EgressRate   int64 `json:"egressRate,omitempty"`
	EgressBurst  int64 `json:"egressBurst,omitempty"`
}

func bandwidthOf(annotations map[string]string) (b bandwidth, err error) {
	read := func(key string, rate, burst *int64) error {
		text, set := annotations[key]
		if !set {
			return nil
		}
		amount, err := resource.ParseQuantity(text)
		if err != nil || amount.CmpInt64(1e3) < 0 || amount.CmpInt64(1e15) > 0 {
			return fmt.Errorf("the annotation %s must be from 1k to 1P bits a second, not %q", key, text)
		}
		*rate, *burst = amount.Value(), math.MaxUint32
		return nil
	}
	err = errors.Join(read("kubernetes.io/ingress-bandwidth", &b.IngressRate, &b.IngressBurst), read("kubernetes.io/egress-bandwidth", &b.EgressRate, &b.EgressBurst))
	return b, err
}

// addTo leaves out a bandwidth that is not valid, which Attach refuses.
func (d *Details) addTo(capabilities map[string]any) {
	capabilities["dns"], capabilities["cgroupPath"], capabilities["io.kubernetes.cri.pod-annotations"] = d.DNS, d.CgroupPath, d.Annotations
	if limits, err := bandwidthOf(d.Annotations); err == nil && limits != (bandwidth{}) {
		capabilities["bandwidth"] = limits
	}
}
