//go:build root && cluster

package cluster

import (
	"fmt"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
)

func init() {
	share("DeletionStopsInOrder", func(c *cluster.Cluster) {
		p := c.StartPod(build.Pod("ordered", build.Grace(600),
			build.InitStep("setup", build.ExitsAtOnce),
			build.Sidecar("proxy", build.ExitsOnTerm),
			build.App("web", build.StopsAfter("await go")),
		))
		running := p.WaitPhase(v1.PodRunning)
		wantEqual(c, "the pod's node", running.Spec.NodeName, c.Host)
		wantMatch(c, running.Status.PodIP, `^10\.88\.0\.\d+$`)

		p.Remove()
		p.WaitMark("web term")
		wantMatch(c, c.Kubectl("get", "pod", "ordered"), `^ordered .* Terminating `)
		p.Set("go")
		p.WantOrder("setup exit", "web start", "web term", "web exit", "proxy term", "proxy exit")
		p.WaitGone()
	})

	alone("PodOutlastsTheAPIServer", func(c *cluster.Cluster) {
		c.Join()
		p := c.StartPod(build.Pod("shop", build.App("web", build.FirstRun("await crash; exit 1"))))
		c.StopAPIServer()
		c.Kill(c.Agent)
		c.StartAgent()
		p.Set("crash")
		p.OnAgent().WaitRestarted("web", 1)
		p.OnAgent().WaitReady()
		wantToolsWithoutTheAPIServer(c)

		requests := c.RecordRequests()
		c.StartAPIServer()
		p.WaitRestarted("web", 1)
		p.WaitMarks("web start", 2)
		p.WantCount("web start", 2)
		c.Wait("the event of the restart", func() bool { return p.WaitEvent("Started", "").Count == 2 })
		wantMatch(c, fmt.Sprint(requests()), `patch /api/v1/namespaces/`+c.Namespace+`/pods/shop/status`)
	})
}
