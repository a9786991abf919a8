package csi

import (
	"context"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/node"
	"podherd/runtime"
)

const (
	// statsWait is how long a scrape waits for a driver, before it takes the last figures.
	statsWait = time.Second
	// statsTimeout is short, since the volume's next call waits for this one.
	statsTimeout = 10 * time.Second
)

// Stats are a driver's figures for a volume.
type Stats = struct {
	Disk node.Disk
	Used runtime.DiskUsage
}

// Stats asks the drivers about a pod's volumes, by their names in the pod. It has nil for one that has no figures.
// early says that a first answer is still to come.
func (v *Volumes) Stats(ctx context.Context, pod *v1.Pod) (all map[string]*Stats, early bool) {
	var uses []*use
	v.change(func() {
		uses = v.usesOf(pod.UID)
		for _, u := range uses {
			if u.statsDue = u.isPublished(); u.statsDue {
				u.volume.wake()
			}
		}
	})
	all = map[string]*Stats{}
	_ = v.await(ctx, statsWait, func() (bool, error) {
		answered := true
		early = false
		for _, u := range uses {
			for _, name := range u.Names {
				all[name] = u.stats
			}
			answered, early = answered && !u.statsDue, early || u.statsDue && !u.measured
		}
		return answered, nil
	})
	return all, early
}

func (w *volume) measure(ctx context.Context) {
	for _, u := range w.usesThat(func(u *use) bool { return u.statsDue && !u.ended }) {
		stats := w.statsOf(ctx, u)
		w.all.change(func() { u.stats, u.statsDue, u.measured = stats, false, true })
	}
}

func (w *volume) statsOf(ctx context.Context, u *use) *Stats {
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	c, err := w.connect(ctx)
	if err != nil {
		return nil
	}
	defer c.close()
	if !c.can.stats {
		return nil
	}
	answer, err := call(ctx, w, "NodeGetVolumeStats", c.NodeGetVolumeStats, &spec.NodeGetVolumeStatsRequest{VolumeId: w.record.Handle, VolumePath: u.Path})
	if err != nil || len(answer.Usage) == 0 {
		return nil
	}
	var s Stats
	for _, usage := range answer.Usage {
		switch amount := (node.Amount{Available: usage.Available, Capacity: usage.Total}); usage.Unit {
		case spec.VolumeUsage_BYTES:
			s.Disk.Bytes, s.Used.Bytes = amount, usage.Used
		case spec.VolumeUsage_INODES:
			s.Disk.Inodes, s.Used.Inodes = amount, usage.Used
		default:
		}
	}
	return &s
}
