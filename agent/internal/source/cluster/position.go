package cluster

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// rollbackTime is how long only older lists must come before they are believed. The cluster was then restored from a backup.
const rollbackTime = 5 * time.Minute

// position is a stored format: the newest version at which the node has seen its pods.
type position struct {
	Cluster string `json:"cluster"`
	Version string `json:"version"`
}

// listGuard keeps out a list from a replica or a cache that lags, which would remove new pods and bring back deleted ones.
type listGuard struct {
	position
	olderSince time.Time // when the first older list in a row came
}

func (g *listGuard) judge(version string, now time.Time) error {
	if order, err := resourceversion.CompareResourceVersion(version, g.Version); err == nil && order < 0 {
		if g.olderSince.IsZero() {
			g.olderSince = now
		}
		if now.Sub(g.olderSince) < rollbackTime {
			return fmt.Errorf("%w: it has version %s, and this node has seen %s", ErrStaleList, version, g.Version)
		}
	}
	g.Version, g.olderSince = version, time.Time{}
	return nil
}
