package node

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"podherd/agent"
)

func TestEvictionFlags(t *testing.T) {
	for line, want := range map[string]string{
		"--eviction-hard=memory.available<1Gi,nodefs.available<5% --system-reserved=memory=256Mi": "map[memory.available:1Gi nodefs.available:5%] 256Mi <nil>",
		"--eviction-soft=pid.available<100 --eviction-soft-grace-period=pid.available=1m":         "map[] 0 <nil>",
		"--eviction-soft=pid.available<100":                                                       "must give pid.available a duration",
		"--eviction-hard=memory.available>1Gi":                                                    "is not of the form memory.available<200Mi",
		"--system-reserved=gpu=1":                                                                 "only cpu, memory and ephemeral-storage",
		"--kube-reserved=memory=-1":                                                               "needs an amount",
	} {
		cfg, flags := agent.DefaultConfig(), pflag.NewFlagSet("agent", pflag.ContinueOnError)
		addEvictionFlags(flags, &cfg)
		err := flags.Parse(strings.Fields(line))
		if err == nil {
			err = cfg.Eviction.Check()
		}
		if got := fmt.Sprint(cfg.Eviction.Hard, cfg.SystemReserved.Memory(), err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}
