//go:build root

package bench

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/test/bench/report"
	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

func TestJoinedPodherd(t *testing.T) {
	cluster.RunBare(t, func(c *cluster.Cluster) {
		startControlPlane(c)
		c.StartContainerd()
		c.Join()
		c.Wait("the image", func() bool { return strings.Contains(c.Exec(podherd, "image", "ls"), "busybox") })
		measureJoined(c, report.Podherd, podherd, agentPID(c.Node))
	})
}

func TestJoinedKubelet(t *testing.T) {
	cluster.RunBare(t, func(c *cluster.Cluster) {
		startControlPlane(c)
		c.JoinKubelet()
		measureJoined(c, report.Kubelet, "kubelet", c.OnlyProcess("kubelet --config").PID)
	})
}

// mostJoinedPods is what the node's pod network, a /24, has addresses for.
const mostJoinedPods = 250

// startControlPlane lifts the limits that would be measured in place of the agent.
func startControlPlane(c *cluster.Cluster) {
	if *podCount > mostJoinedPods {
		c.Fatalf("PODS must be %d or less for a joined node", mostJoinedPods)
	}
	prepare(c.Node)
	c.Scheduler.Flags = []string{"--kube-api-qps=500", "--kube-api-burst=500"} // as the controller manager has
	c.StartControlPlane()
	c.SetKubeletConfig("maxPods: 1100") // for podherd, as node.StartKubelet has it
}

func measureJoined(c *cluster.Cluster, name, program string, pid int) {
	m := newMeasurement(c.Node, agent{name: name, version: version(c.Node, program), joined: true})
	// perPod runs work on so many pods, and waits for the requests that follow it.
	perPod := func(figure report.Figure, pods int, work func()) {
		requests := c.RecordRequests()
		work()
		var counted []cluster.Request
		for before := -1; len(counted) > before; { // the events of many pods go on for seconds
			time.Sleep(steady)
			before, counted = len(counted), slices.DeleteFunc(requests(), isHeartbeat)
		}
		m.record(figure, float64(len(counted))/float64(pods))
		logRequests(c, figure, counted)
	}

	time.Sleep(*window / 6)
	m.record(report.EmptyRSS, rss(pid))
	timeUntilRunning(c, "first") // which fills caches
	deleteAndWait(c, "first")
	time.Sleep(steady)

	var names []string
	perPod(report.StartRequests, *sampleCount, func() {
		for i, offset := range offsets(*sampleCount) {
			time.Sleep(offset)
			names = append(names, fmt.Sprint("pod-", i))
			m.record(report.Start, milliseconds(timeUntilRunning(c, names[i])))
		}
	})
	perPod(report.StopRequests, len(names), func() { deleteAndWait(c, names...) })
	perPod(report.ManyRequests, *podCount, func() { m.record(report.ManyStart, timeUntilScaled(c).Seconds()) })

	requests := c.RecordRequests()
	time.Sleep(*window)
	idle := requests()
	m.record(report.IdleRequests, float64(len(idle))/window.Minutes())
	logRequests(c, report.IdleRequests, idle)
	m.record(report.ManyRSS, rss(pid))
	m.record(report.ManyPSS, supervisionPSS(c.Node))

	m.store("cluster/" + name)
	c.Kill(c.Agent) // the pods end with the node, which is quicker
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

// joinedSpec is a pod as a user would write it: for the scheduler to place, and with a service account's token.
// It has no readiness probe, whose period would be measured.
func joinedSpec() v1.PodSpec {
	return v1.PodSpec{Containers: []v1.Container{{Name: "app", Image: node.BusyboxImage, Command: build.Shell(`trap 'exit 0' TERM; . idle`)}}}
}

func timeUntilRunning(c *cluster.Cluster, name string) time.Duration {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: joinedSpec()}
	return timeUntil(c, "/api/v1", "pods", name,
		func() { cluster.Apply(c, pod) },
		func(p *v1.Pod) bool { return p.Status.Phase == v1.PodRunning })
}

// timeUntilScaled makes a Deployment with no pods, and times its way from there until all are ready.
func timeUntilScaled(c *cluster.Cluster) time.Duration {
	const name = "many"
	labels := map[string]string{"app": name}
	cluster.Apply(c, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(0)),
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: joinedSpec()},
	}})
	cluster.WaitFor(c, name, "its controller", func(d *appsv1.Deployment) bool { return d.Status.ObservedGeneration > 0 })
	return timeUntil(c, "/apis/apps/v1", "deployments", name,
		func() { cluster.Patch[appsv1.Deployment](c, name, fmt.Sprintf("spec: {replicas: %d}", *podCount)) },
		func(d *appsv1.Deployment) bool { return int(d.Status.ReadyReplicas) == *podCount })
}

// timeUntil times from the beginning of act until a watch shows that an object is done. Polling would cost CPU and precision.
func timeUntil[T any](c *cluster.Cluster, group, resource, name string, act func(), done func(*T) bool) time.Duration {
	client := *c.Admin
	client.Timeout += time.Duration(*podCount) * time.Second
	watch, err := client.Get("https://" + cluster.Address + group + "/namespaces/" + c.Namespace + "/" + resource +
		"?watch=true&resourceVersion=0&fieldSelector=metadata.name%3D" + name)
	c.Must(err)
	defer watch.Body.Close()

	began := time.Now()
	act()
	for events := json.NewDecoder(watch.Body); ; {
		var event struct{ Object T }
		if err := events.Decode(&event); err != nil {
			c.Fatalf("waiting for %s/%s: %v", resource, name, err)
		}
		if done(&event.Object) {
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
