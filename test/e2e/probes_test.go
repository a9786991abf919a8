//go:build root

package e2e

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/test/internal/node"
)

func tcp(port int32) *v1.TCPSocketAction { return &v1.TCPSocketAction{Port: intstr.FromInt32(port)} }

func TestProbeKinds(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.AddImages(n.Server())
		n.Start()

		https := httpGet(8443, "/https")
		https.Scheme = v1.URISchemeHTTPS
		namedPort := func(c *v1.Container) { c.Ports = []v1.ContainerPort{{Name: "web", ContainerPort: 8080}} }
		for kind, test := range map[string]struct {
			handler v1.ProbeHandler
			failure string
		}{
			"exec":  {v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"cat", "/trace/exec"}}}, "No such file"},
			"http":  {v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Port: intstr.FromString("web"), Path: "/http"}}, "statuscode: 503"},
			"https": {v1.ProbeHandler{HTTPGet: https}, "statuscode: 503"},
			"tcp":   {v1.ProbeHandler{TCPSocket: tcp(7070)}, "connection refused"},
			"grpc":  {v1.ProbeHandler{GRPC: &v1.GRPCAction{Port: 9090, Service: new("grpc")}}, "NOT_SERVING"},
		} {
			n.Case(kind, func(n *node.Node) {
				p := n.Apply(pod(kind, server(namedPort, readiness(probe(test.handler, 1)))))
				p.WaitEvent("Unhealthy", test.failure)
				wantEqual(n, "Ready", p.State().Is(v1.PodReady), false)
				p.Set(kind)
				waitUp(p)
				p.WantCount("server start", 1)
			})
		}
	})
}

func TestProbeVerdicts(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("liveness restarts one container, at the threshold of each run", func(n *node.Node) {
			// The probe waits for the run's traps, and fails six times in all.
			failing := execProbe("until [ -e /tmp/up ]; do sleep 0.1; done; [ `grep -c probe /trace/trace` -ge 6 ] || ! mark probe", 3)
			p := n.Apply(pod("liveness",
				app("sick", `trap 'say term; exit 0' TERM; say start; touch /tmp/up; . idle`, liveness(failing)),
				app("well", exitsOnTerm),
			))
			p.WantOrder(
				"sick start", "probe", "probe", "probe", "sick term",
				"sick start", "probe", "probe", "probe", "sick term",
			)
			p.WantCount("well start", 1)
			p.WantCount("well term", 0)
			p.WaitEvent("Killing", "liveness")
		})

		n.Case("one success clears the failures", func(n *node.Node) {
			p := start(n, pod("flaky", app("web", exitsOnTerm,
				liveness(execProbe("mark probe; expr `grep -c probe /trace/trace` % 3 = 0", 3)))))
			p.WaitMarks("probe", 8)
			p.WantCount("web term", 0)
		})

		n.Case("readiness follows both thresholds and restarts nothing", func(n *node.Node) {
			check := execProbe("if [ -e /trace/up ]; then mark pass; else mark fail; false; fi", 3)
			check.SuccessThreshold = 3
			p := n.Prepare(pod("readiness", app("web", exitsOnTerm, readiness(check))))
			p.Set("up")
			p.Save()
			p.WaitReady()
			wantEqual(n, "three passes before Ready", p.Count("pass") >= 3, true)
			p.Unset("up")
			p.WaitFor("not Ready", func(s node.State) bool { return !s.Is(v1.PodReady) })
			wantEqual(n, "three failures before not Ready", p.Count("fail") >= 3, true)
			p.WantCount("web start", 1)
			p.WantCount("web term", 0)
		})

		n.Case("the startup probe holds the others, and ends with its success", func(n *node.Node) {
			p := n.Apply(pod("startup", app("web", exitsOnTerm,
				startup(execProbe("mark trying; [ -e /trace/up ] && mark started", 100)),
				liveness(execProbe("mark live", 1)),
				readiness(execProbe("mark ready", 1)),
			)))
			p.WaitMarks("trying", 3)
			p.WantCount("live", 0)
			p.WantCount("ready", 0)
			p.Set("up")
			p.WaitMarks("live", 2)
			p.WaitReady()
			p.WantCount("started", 1)
		})

		n.Case("a failed startup probe restarts the container", func(n *node.Node) {
			p := n.Apply(pod("never-starts", grace(2), app("web", exitsOnTerm, startup(execProbe("false", 2)))))
			p.WaitMarks("web start", 2)
			p.WaitEvent("Killing", "startup")
		})

		n.Case("a timeout is a failure, and takes the probe's children with it", func(n *node.Node) {
			slow := execProbe("[ -e /trace/up ] || { sleep 7777 & wait; }", 1)
			slow.TimeoutSeconds = 2
			p := n.Apply(pod("timeout", app("web", exitsOnTerm, readiness(slow))))
			p.WaitEvent("Unhealthy", "timed out")
			p.Set("up")
			waitUp(p)
			n.Wait("the probe's children to die", func() bool { return len(n.Processes("sleep 7777")) == 0 })
		})

		n.Case("a probe that cannot be launched kills nothing", func(n *node.Node) {
			missing := probe(v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"/no/such/program"}}}, 1)
			p := start(n, pod("unlaunchable", app("web", exitsOnTerm, liveness(missing), readiness(execProbe("mark tick", 1)))))
			p.WaitEvent("Unhealthy", "errored")
			p.WaitMarks("tick", p.Count("tick")+3)
			p.WantCount("web term", 0)
		})
	})
}
