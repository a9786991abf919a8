package membership

import (
	"fmt"
	"strings"
	"testing"
)

func TestUnusedSettings(t *testing.T) {
	m := Membership{KubeletConfig: `
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: true, cacheTTL: 0s}}
clusterDNS: [10.96.0.10]
cpuManagerPolicy: static
evictionHard: {memory.available: 1Mi, containerfs.available: 5%}
kubeReserved: {cpu: 100m, pid: "100"}
logging: {verbosity: 0, options: {json: {infoBufferSize: "0"}}}
memorySwap: {}
`}
	const want = "[authentication.anonymous.enabled cpuManagerPolicy evictionHard.containerfs.available kubeReserved.pid]"
	if got := fmt.Sprint(m.UnusedSettings()); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if s, err := m.Settings(); err != nil || len(s.EvictionHard) != 1 || len(s.KubeReserved) != 1 {
		t.Errorf("got %v and %v, and the error %v", s.EvictionHard, s.KubeReserved, err)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for config, want := range map[string]string{
		`clusterDNS: [dns]`:                                 `"dns"`,
		`clusterDomain: "a\nnameserver 192.0.2.1"`:          "clusterDomain",
		`containerLogMaxFiles: 1`:                           "containerLogMaxFiles",
		`crashLoopBackOff: {maxContainerRestartPeriod: 1h}`: "maxContainerRestartPeriod",
		`shutdownGracePeriodCriticalPods: 10s`:              "shutdownGracePeriod",
	} {
		if _, err := (&Membership{KubeletConfig: config}).Settings(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", config, err)
		}
	}
}

func TestShutdownGrace(t *testing.T) {
	for config, want := range map[string]string{
		`shutdownGracePeriod: 0s`: "0s false, 0s false, 0s false, ",
		`{shutdownGracePeriod: 30s, shutdownGracePeriodCriticalPods: 10s}`:                                                                 "20s true, 20s true, 10s true, ",
		`shutdownGracePeriodByPodPriority: [{priority: 100, shutdownGracePeriodSeconds: 9}, {priority: 0, shutdownGracePeriodSeconds: 5}]`: "5s true, 9s true, 9s true, ",
	} {
		s, err := (&Membership{KubeletConfig: config}).Settings()
		var got string
		for _, priority := range []int32{-1, 100, 2_000_000_000} {
			got += fmt.Sprint(s.ShutdownGrace(priority)) + ", "
		}
		if err != nil || got != want {
			t.Errorf("%s: got %s%v; want %s", config, got, err, want)
		}
	}
}
