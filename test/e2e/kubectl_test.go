//go:build root

package e2e

import (
	"testing"

	"podherd/test/internal/node"
)

func TestKubectl(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("discovery", func(n *node.Node) {
			wantMatch(n, n.Kubectl("version"), `^Server Version: v1\.\d+\.0\+podherd$`)
			wantMatch(n, n.Kubectl("api-resources"), `^pods +po +v1 +true +Pod$`)
			start(n, pod("found", app("web", polite)))
			wantMatch(n, n.Kubectl("get", "all"), `found +1/1 +Running`)
		})
	})
}
