//go:build root && cluster && csikubelet

package cluster

import (
	"testing"

	"podherd/test/internal/cluster"
)

func TestCSICallsOfTheKubelet(t *testing.T) {
	cluster.RunBare(t, func(c *cluster.Cluster) {
		c.StartControlPlane()
		c.Case("csicalls", func(c *cluster.Cluster) {
			r := newCSIRig(c)
			c.JoinKubelet()
			csiCalls(r)
		})
	})
}
