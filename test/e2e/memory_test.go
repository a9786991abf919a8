//go:build root

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"podherd/test/internal/node"
)

// Their stacks are a large part of what a pod costs the agent.
func TestARunningPodHoldsTwoGoroutines(t *testing.T) {
	const pods, each = 12, 2 // its worker, and the wait for its container
	node.RunBare(t, func(n *node.Node) {
		n.Agent.Flags = []string{"--metrics-address=127.0.0.1:9464"}
		n.Start()
		goroutines := func() (count int) {
			_, rest, _ := strings.Cut(httpText("http://127.0.0.1:9464/metrics"), "\ngo_goroutines ")
			_, err := fmt.Sscan(rest, &count)
			n.Must(err)
			return count
		}
		startWeb(n, "first")
		most := goroutines() + pods*each + pods/2 // the half is for what the node needs once
		for i := range pods {
			startWeb(n, fmt.Sprint("web-", i))
		}
		n.Wait(fmt.Sprint("at most ", most, " goroutines"), func() bool { return goroutines() <= most })
	})
}
