package agent

import (
	"fmt"
	"testing"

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
