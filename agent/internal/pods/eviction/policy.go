// Package eviction keeps pods within their storage limits, and the node from
// running out of memory, disk, inodes or PIDs.
//
// [Policy.Decide] is a pure function from a [Snapshot] to the node's conditions
// and the pods to evict. Read it first, in decide.go. [Monitor.Run] is the loop
// that measures, reclaims disk and acts. Every call that it makes into a
// filesystem has a deadline, and a long walk of a pod's files goes on beside it.
package eviction

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Signal names something that the node can run out of, as the kubelet does.
type Signal string

// The node filesystems are those of the state and the logs. The image filesystem is containerd's.
const (
	Memory      Signal = "memory.available"
	PIDs        Signal = "pid.available"
	NodeFS      Signal = "nodefs.available"
	ImageFS     Signal = "imagefs.available"
	NodeInodes  Signal = "nodefs.inodesFree"
	ImageInodes Signal = "imagefs.inodesFree"
)

// signals is in the order in which shortages are dealt with.
var signals = []Signal{Memory, PIDs, NodeFS, ImageFS, NodeInodes, ImageInodes}

const (
	resourceInodes v1.ResourceName = "inodes"
	resourcePIDs   v1.ResourceName = "pids"
)

func (s Signal) resource() v1.ResourceName {
	switch s {
	case Memory:
		return v1.ResourceMemory
	case PIDs:
		return resourcePIDs
	case NodeInodes, ImageInodes:
		return resourceInodes
	default:
		return v1.ResourceEphemeralStorage
	}
}

func (s Signal) condition() v1.NodeConditionType {
	switch s {
	case Memory:
		return v1.NodeMemoryPressure
	case PIDs:
		return v1.NodePIDPressure
	default:
		return v1.NodeDiskPressure
	}
}

// slight is an amount that any pod may come to use.
func (s Signal) slight() int64 {
	switch s.resource() {
	case resourcePIDs:
		return 20
	case resourceInodes:
		return 100
	default:
		return 8 << 20
	}
}

// format writes an amount of what the signal counts.
func (s Signal) format(amount int64) string {
	if name := s.resource(); name == resourceInodes || name == resourcePIDs {
		return strconv.FormatInt(amount, 10)
	}
	return formatBytes(amount)
}

// formatBytes rounds up, so that what is over a limit does not read as equal to it.
func formatBytes(bytes int64) string {
	unit := int64(1 << 10)
	if bytes >= 10<<20 {
		unit = 1 << 20
	}
	return resource.NewQuantity((bytes+unit-1)/unit*unit, resource.BinarySI).String()
}

// Threshold is the least that should be available. With both Percent and Quantity, the smaller counts.
type Threshold struct {
	Signal   Signal
	Percent  float64 // of the capacity
	Quantity int64
	// A Soft threshold evicts only once it has been met for its GracePeriod.
	Soft        bool
	GracePeriod time.Duration
	// byUser says that it is no default.
	byUser bool
}

func (t Threshold) of(capacity int64) int64 {
	share := int64(float64(capacity) * t.Percent / 100)
	if t.Percent > 0 && t.Quantity > 0 {
		return min(share, t.Quantity)
	}
	return max(share, t.Quantity)
}

// Policy is all that differs between a node by itself and one in a cluster.
type Policy struct {
	Thresholds []Threshold
	// Grace caps a pod's grace period for a limit or a hard threshold, and SoftGrace for a soft one.
	Grace, SoftGrace time.Duration
	// Transition is how long a condition stays true after its thresholds were last met.
	Transition time.Duration
	// OnlyIfRelieves spares the pods that are not the cause of a shortage.
	OnlyIfRelieves bool
	// CriticalExceedLimits spares critical pods their storage limits too.
	CriticalExceedLimits bool
	// RefusesPods keeps new pods off a node that is under pressure.
	RefusesPods bool
	// Final makes an evicted pod fail for good.
	Final bool
	// files, if set, is for the pods that are not a cluster's.
	files *Policy
}

// Standalone is the policy of a node whose pods have nowhere else to go. A tenth of a large disk is no shortage, so those thresholds are capped.
var Standalone = Policy{
	Thresholds: []Threshold{
		{Signal: Memory, Percent: 10, Quantity: 100 << 20}, {Signal: PIDs, Percent: 5},
		{Signal: NodeFS, Percent: 10, Quantity: 2 << 30}, {Signal: ImageFS, Percent: 15, Quantity: 2 << 30},
		{Signal: NodeInodes, Percent: 5, Quantity: 100_000}, {Signal: ImageInodes, Percent: 5, Quantity: 100_000},
	},
	Grace: 5 * time.Second, SoftGrace: 30 * time.Second, Transition: 30 * time.Second, OnlyIfRelieves: true,
}

// Kubernetes is the kubelet's policy.
var Kubernetes = Policy{
	Thresholds: []Threshold{
		{Signal: Memory, Quantity: 100 << 20}, {Signal: NodeFS, Percent: 10}, {Signal: ImageFS, Percent: 15},
		{Signal: NodeInodes, Percent: 5}, {Signal: ImageInodes, Percent: 5},
	},
	Grace: time.Second, Transition: 5 * time.Minute, CriticalExceedLimits: true, RefusesPods: true, Final: true,
}

// Reserved returns what the hard thresholds keep from pods, in whole mebibytes.
func (p Policy) Reserved(capacity v1.ResourceList) v1.ResourceList {
	reserved := v1.ResourceList{}
	for _, t := range p.Thresholds {
		if name := t.Signal.resource(); !t.Soft && (t.Signal == Memory || t.Signal == NodeFS) {
			reserved[name] = *resource.NewQuantity(t.of(capacity.Name(name, "").Value())>>20<<20, resource.BinarySI)
		}
	}
	return reserved
}

// Settings are what the user changes in a policy, in the kubelet's spelling.
type Settings struct {
	// Hard and Soft give a signal, such as "memory.available", a quantity or a percentage.
	// A hard threshold replaces the default for its signal alone, and zero turns it off.
	Hard, Soft map[string]string
	// SoftGracePeriod gives each signal of Soft a duration.
	SoftGracePeriod map[string]string
	// MaxPodGracePeriod is in seconds.
	MaxPodGracePeriod        int32
	PressureTransitionPeriod time.Duration
}

// DefaultSettings change nothing in [Standalone].
func DefaultSettings() Settings {
	return Settings{MaxPodGracePeriod: int32(Standalone.SoftGrace / time.Second), PressureTransitionPeriod: Standalone.Transition}
}

// Check says what is wrong with the settings, by the names of their flags.
func (s Settings) Check() error {
	_, err := s.Apply(Policy{})
	return err
}

// Apply returns the policy with these settings.
func (s Settings) Apply(p Policy) (Policy, error) {
	if s.MaxPodGracePeriod < 0 || s.PressureTransitionPeriod < 0 {
		return p, errors.New("--eviction-max-pod-grace-period and --eviction-pressure-transition-period cannot be negative")
	}
	p.SoftGrace, p.Transition = time.Duration(s.MaxPodGracePeriod)*time.Second, s.PressureTransitionPeriod
	p.Thresholds = slices.DeleteFunc(slices.Clone(p.Thresholds), func(t Threshold) bool { return s.Hard[string(t.Signal)] != "" })
	for _, signal := range slices.Sorted(maps.Keys(s.Hard)) {
		t, err := parseThreshold(Signal(signal), s.Hard[signal])
		if err != nil {
			return p, fmt.Errorf("--eviction-hard: %w", err)
		}
		p.Thresholds = append(p.Thresholds, t)
	}
	for _, signal := range slices.Sorted(maps.Keys(s.Soft)) {
		t, err := parseThreshold(Signal(signal), s.Soft[signal])
		if err != nil {
			return p, fmt.Errorf("--eviction-soft: %w", err)
		}
		if t.GracePeriod, err = time.ParseDuration(s.SoftGracePeriod[signal]); err != nil || t.GracePeriod < 0 {
			return p, fmt.Errorf("--eviction-soft-grace-period must give %s a duration, as in %[1]s=1m", signal)
		}
		t.Soft = true
		p.Thresholds = append(p.Thresholds, t)
	}
	for signal := range s.SoftGracePeriod {
		if s.Soft[signal] == "" {
			return p, fmt.Errorf("--eviction-soft-grace-period names %s, which --eviction-soft does not", signal)
		}
	}
	return p, nil
}

func parseThreshold(signal Signal, value string) (Threshold, error) {
	if !slices.Contains(signals, signal) {
		return Threshold{}, fmt.Errorf("%q is none of the signals %v", signal, signals)
	}
	if number, isShare := strings.CutSuffix(value, "%"); isShare {
		if percent, err := strconv.ParseFloat(number, 64); err == nil && percent >= 0 && percent <= 100 {
			return Threshold{Signal: signal, Percent: math.Mod(percent, 100), byUser: true}, nil // for the kubelet, 100% means off too
		}
	} else if quantity, err := resource.ParseQuantity(value); err == nil && quantity.Sign() >= 0 {
		return Threshold{Signal: signal, Quantity: quantity.Value(), byUser: true}, nil
	}
	return Threshold{}, fmt.Errorf("%s needs a quantity such as 500Mi or a percentage such as 10%%, not %q", signal, value)
}
