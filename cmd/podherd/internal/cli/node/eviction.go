package node

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"podherd/agent"
)

// addEvictionFlags adds the kubelet's flags for thresholds and reservations.
func addEvictionFlags(f *pflag.FlagSet, cfg *agent.Config) {
	e := &cfg.Eviction
	f.Var(signalsFlag(&e.Hard, "<", "memory.available<200Mi"), "eviction-hard", "`thresholds` that replace the default for their signal, such as memory.available<200Mi,nodefs.available<5%")
	f.Var(signalsFlag(&e.Soft, "<", "memory.available<500Mi"), "eviction-soft", "`thresholds` that evict only once they have been met for their grace period")
	f.Var(signalsFlag(&e.SoftGracePeriod, "=", "memory.available=1m"), "eviction-soft-grace-period", "grace `periods` of the soft thresholds, such as memory.available=1m")
	f.Int32Var(&e.MaxPodGracePeriod, "eviction-max-pod-grace-period", e.MaxPodGracePeriod, "most `seconds` that a pod gets to stop for a soft threshold")
	f.DurationVar(&e.PressureTransitionPeriod, "eviction-pressure-transition-period", e.PressureTransitionPeriod, "how long a pressure condition outlasts its cause")
	f.Var(reservedFlag(&cfg.SystemReserved), "system-reserved", "`resources` kept from pods for the system, such as cpu=200m,memory=256Mi,ephemeral-storage=1Gi")
	f.Var(reservedFlag(&cfg.KubeReserved), "kube-reserved", "`resources` kept from pods for podherd and containerd, on top of --system-reserved")
}

func signalsFlag(values *map[string]string, separator, example string) *listFlag {
	return &listFlag{add: func(item string) error {
		signal, value, found := strings.Cut(item, separator)
		if !found {
			return fmt.Errorf("%q is not of the form %s", item, example)
		}
		if *values == nil {
			*values = map[string]string{}
		}
		(*values)[signal] = value
		return nil
	}}
}

func reservedFlag(list *v1.ResourceList) *listFlag {
	return &listFlag{add: func(item string) error {
		name, value, _ := strings.Cut(item, "=")
		if !slices.Contains([]string{"cpu", "memory", "ephemeral-storage"}, name) {
			return errors.New("only cpu, memory and ephemeral-storage can be reserved")
		}
		amount, err := resource.ParseQuantity(value)
		if err != nil || amount.Sign() < 0 {
			return fmt.Errorf("%q needs an amount, as in memory=256Mi", item)
		}
		if *list == nil {
			*list = v1.ResourceList{}
		}
		(*list)[v1.ResourceName(name)] = amount
		return nil
	}}
}
