//go:build root

package bench

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/bench/report"
	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

func TestJoinedPodherd(t *testing.T) {
	cluster.RunBare(t, func(c *cluster.Cluster) {
		prepare(c.Node)
		c.StartContainerd()
		c.StartControlPlane()
		c.Join()
		c.Wait("the image", func() bool { return strings.Contains(c.Exec(podherd, "image", "ls"), "busybox") })
		measureJoined(c, report.Podherd, podherd, agentPID(c.Node))
	})
}

func TestJoinedKubelet(t *testing.T) {
	cluster.RunBare(t, func(c *cluster.Cluster) {
		prepare(c.Node)
		c.StartControlPlane()
		c.JoinKubelet()
		measureJoined(c, report.Kubelet, "kubelet", c.OnlyProcess("kubelet --config").PID)
	})
}

func measureJoined(c *cluster.Cluster, name, program string, pid int) {
	if *ociRuntime != "runc" {
		c.Fatal("only podherd takes -oci-runtime, so there would be nothing to compare")
	}
	m := measurement{node: c.Node, samples: map[report.Figure][]float64{}}
	// perPod runs work on all pods, and waits for the requests that follow it.
	perPod := func(figure report.Figure, work func()) {
		requests := c.RecordRequests()
		work()
		time.Sleep(steady)
		counted := slices.DeleteFunc(requests(), isHeartbeat)
		m.record(figure, float64(len(counted))/float64(*podCount))
		logRequests(c, figure, counted)
	}

	time.Sleep(*window / 6)
	m.record(report.EmptyRSS, rss(pid))
	timeUntilRunning(c, "first") // which fills caches
	deleteAndWait(c, "first")
	time.Sleep(steady)

	var names []string
	perPod(report.StartRequests, func() {
		for i, offset := range offsets(*podCount) {
			time.Sleep(offset)
			names = append(names, fmt.Sprint("pod-", i))
			m.record(report.Start, milliseconds(timeUntilRunning(c, names[i])))
		}
	})

	requests := c.RecordRequests()
	time.Sleep(*window)
	idle := requests()
	m.record(report.IdleRequests, float64(len(idle))/window.Minutes())
	logRequests(c, report.IdleRequests, idle)
	m.record(report.ManyRSS, rss(pid))
	m.record(report.ManyPSS, supervisionPSS(c.Node))

	perPod(report.StopRequests, func() { deleteAndWait(c, names...) })
	store(c.Node, benchDir+"/cluster", report.Result{Agent: name, Version: version(c.Node, program), Joined: true, Samples: m.samples})
	c.Kill(c.Agent)
}

// isHeartbeat picks the requests that come with time, and would count against the slower agent.
func isHeartbeat(r cluster.Request) bool {
	return r.Object.Resource == "leases" || r.Object.Resource == "nodes"
}

// logRequests is seen with -test.v.
func logRequests(c *cluster.Cluster, figure report.Figure, requests []cluster.Request) {
	counts := map[string]int{}
	for _, r := range requests {
		counts[strings.TrimSuffix(r.Verb+" "+r.Object.Resource+"/"+r.Object.Subresource, "/")]++
	}
	c.Logf("behind %s: %v", figure, counts)
}

// timeUntilRunning makes a pod as a user would: for the scheduler to place, and with a service account's token.
func timeUntilRunning(c *cluster.Cluster, name string) time.Duration {
	pod := build.Pod(name)
	pod.Spec.Containers = []v1.Container{{Name: "app", Image: node.BusyboxImage, Command: build.Shell(`trap 'exit 0' TERM; . idle`)}}
	watch, err := c.Admin.Get("https://" + cluster.Address + "/api/v1/namespaces/" + c.Namespace +
		"/pods?watch=true&resourceVersion=0&fieldSelector=metadata.name%3D" + name)
	c.Must(err)
	defer watch.Body.Close()

	began := time.Now()
	cluster.Apply(c, pod)
	for events := json.NewDecoder(watch.Body); ; {
		var event struct{ Object v1.Pod }
		if err := events.Decode(&event); err != nil {
			c.Fatalf("waiting for pod %s to run: %v", name, err)
		}
		if event.Object.Status.Phase == v1.PodRunning {
			return time.Since(began)
		}
	}
}

func deleteAndWait(c *cluster.Cluster, names ...string) {
	for _, name := range names {
		cluster.Delete[v1.Pod](c, name)
	}
	for _, name := range names {
		cluster.WaitGone[v1.Pod](c, name)
	}
}
