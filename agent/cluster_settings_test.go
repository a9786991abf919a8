package agent

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"podherd/agent/internal/state/membership"
)

func TestFlagsWinOverTheKubeletConfig(t *testing.T) {
	settings, err := (&membership.Membership{KubeletConfig: `
podPidsLimit: 100
evictionHard: {memory.available: 1Mi, pid.available: 1%}
crashLoopBackOff: {maxContainerRestartPeriod: 9s}`}).Settings()
	if err != nil {
		t.Fatal(err)
	}
	flags := DefaultConfig()
	flags.PodMaxPIDs, flags.Eviction.Hard, flags.GivenFlags = 50, map[string]string{"pid.available": "2%"}, []string{"max-restart-backoff"}
	for want, cfg := range map[string]Config{
		"100 map[memory.available:1Mi pid.available:1%] 9s 5m0s":  DefaultConfig(),
		"50 map[memory.available:1Mi pid.available:2%] 5m0s 5m0s": flags,
	} {
		cfg = cfg.withSettings(settings)
		if got := fmt.Sprint(cfg.PodMaxPIDs, cfg.Eviction.Hard, cfg.MaxRestartBackoff, cfg.Eviction.PressureTransitionPeriod); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if len(flags.Eviction.Hard) != 1 {
		t.Errorf("the cluster's thresholds would outlast a leave: %v", flags.Eviction.Hard)
	}
}

func TestSettingsThatWouldStopTheAgentAreRefused(t *testing.T) {
	noFlags := func(*Config) {}
	for _, c := range []struct {
		settings string
		flags    func(*Config)
		want     string
	}{
		{"systemReserved: {memory: 1Mi}", noFlags, "<nil>"},
		{"systemReserved: {memory: 1Pi}", noFlags, "none of the node's memory"},
		{"kubeReserved: {cpu: 100k}", noFlags, "none of the node's cpu"},
		{"evictionHard: {nodefs.available: 1Ei}", noFlags, "none of the node's ephemeral-storage"},
		{"evictionSoft: {memory.available: 1Mi}", noFlags, "must give memory.available a duration"},
		{"systemReserved: {memory: 1Pi}", func(cfg *Config) { cfg.SystemReserved = v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Mi")} }, "<nil>"},
		{"systemReserved: {memory: 1Pi}", func(cfg *Config) { cfg.KubeletConfig = "/own.yaml" }, "<nil>"},
	} {
		settings, err := (&membership.Membership{KubeletConfig: c.settings}).Settings()
		if err != nil {
			t.Fatal(err)
		}
		cfg := DefaultConfig()
		cfg.StateDir = t.TempDir() + "/not/made/yet"
		c.flags(&cfg)
		if got := fmt.Sprint(cfg.checkSettings(settings)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.settings, got, c.want)
		}
	}
}
