//go:build root

package bench

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

// TestIdleWrites counts what a joined node with probed pods writes to a real disk, connected and then cut off.
func TestIdleWrites(t *testing.T) {
	cluster.RunBare(t, func(c *cluster.Cluster) {
		prepare(c.Node)
		c.AddImages(c.Server())
		c.StartContainerd()
		c.StartControlPlane()
		relay := c.JoinThroughRelay()
		for i := range *podCount {
			c.Pod(build.Pod(fmt.Sprint("pod-", i), build.App("app", build.ExitsOnTerm, build.Liveness(build.ExecProbe("true", 3))),
				build.Server(build.Readiness(build.Probe(v1.ProbeHandler{HTTPGet: build.HTTPGet(8080, "/trace")}, 3)))))
		}
		c.WaitReadyPods("", *podCount)
		for _, link := range []string{"connected", "cut off"} {
			time.Sleep(20 * time.Second) // for what follows a start or a cut
			// The kernel counts a page only when it turns dirty.
			c.Exec("sync", "--file-system", "/var/lib")
			paths, before := c.WatchWrites(), bytesWritten(c.Node)
			time.Sleep(*window)
			after := bytesWritten(c.Node)
			for _, program := range slices.Sorted(maps.Keys(after)) {
				fmt.Printf("%s for %v: %s wrote %d bytes\n", link, *window, program, after[program]-before[program])
			}
			if written := paths(); len(written) > 0 {
				c.Errorf("%s, the node wrote to %q", link, written)
			}
			relay.Cut()
		}
		relay.Heal()
	})
}

// bytesWritten adds up the processes of each program, with the children that they have waited for.
func bytesWritten(n *node.Node) map[string]int64 {
	sums := map[string]int64{}
	for _, p := range slices.Concat(n.Processes(podherd), n.Processes("containerd")) {
		text, _ := os.ReadFile(fmt.Sprint("/proc/", p.PID, "/io")) // it may have ended
		_, rest, _ := strings.Cut(string(text), "\nwrite_bytes:")
		var bytes int64
		if _, err := fmt.Sscan(rest, &bytes); err == nil {
			sums[filepath.Base(strings.Fields(p.Command)[0])] += bytes
		}
	}
	return sums
}
