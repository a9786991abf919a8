package cluster

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// restoreCheckPeriod is how often a node that gets only older lists asks whether the cluster was restored from a backup.
const restoreCheckPeriod = time.Minute

// position is a stored format: the newest version at which the node has seen its pods.
type position struct {
	Cluster string `json:"cluster"`
	Version string `json:"version"`
}

// listGuard keeps out a list from a replica or a cache that lags, which would remove new pods and bring back deleted ones.
type listGuard struct {
	position
	checked time.Time // when the first older list in a row came, or the last check for a restore was made
}

// isOlder is false of versions that cannot be compared.
func isOlder(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err == nil && order < 0
}

// judge refuses an older list, however long such lists come. Only a write tells a restore from a lag, since no cache can answer it:
// if even that gets an older version, the store has gone back, and lists count from there.
func (g *listGuard) judge(version string, now time.Time, write func() (version string, _ error)) error {
	if !isOlder(version, g.Version) {
		g.Version, g.checked = version, time.Time{}
		return nil
	}
	refusal := fmt.Errorf("%w: it has version %s, and this node has seen %s", ErrStaleList, version, g.Version)
	if g.checked.IsZero() {
		g.checked = now
	} else if now.Sub(g.checked) >= restoreCheckPeriod {
		g.checked = now
		// A write that is older than the list went to another store than that of the pods, and says nothing of it.
		if written, err := write(); err == nil && isOlder(written, g.Version) && !isOlder(written, version) {
			g.Version = written
		}
	}
	return refusal
}
