//go:build root && cluster

package cluster

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

const dualStackNetwork = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local",
	"ranges": [[{"subnet": "fd00:88::/64"}], [{"subnet": "10.88.0.0/24"}]], "routes": [{"dst": "0.0.0.0/0"}]}}]}`

func waitNodeCondition(c *cluster.Cluster, kind v1.NodeConditionType, status v1.ConditionStatus, text string) *v1.Node {
	c.Helper()
	return cluster.WaitFor(c, c.Host, fmt.Sprint(kind, status, text), func(n *v1.Node) bool {
		return slices.ContainsFunc(n.Status.Conditions, func(got v1.NodeCondition) bool {
			return got.Type == kind && got.Status == status && strings.Contains(got.Message, text)
		})
	})
}

func fieldEnv(name, path string) build.Option {
	return func(c *v1.Container) {
		c.Env = append(c.Env, v1.EnvVar{Name: name, ValueFrom: &v1.EnvVarSource{FieldRef: &v1.ObjectFieldSelector{FieldPath: path}}})
	}
}

func init() {
	share("NodeDescribesTheMachine", func(c *cluster.Cluster) {
		n := cluster.WaitFor(c, c.Host, "its images and conditions", func(n *v1.Node) bool { return len(n.Status.Images) > 0 && len(n.Status.Conditions) == 4 })
		wantMatch(c, n.Status.NodeInfo.KubeletVersion, `^v1\.34\.0\+podherd\.dev$`)
		wantMatch(c, fmt.Sprint(n.Status.Images), `busybox@sha256:`)
		wantMatch(c, fmt.Sprint(n.Status.RuntimeHandlers), `runc`)
		wantEqual(c, "its addresses", n.Status.Addresses, []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: c.IP}, {Type: v1.NodeHostName, Address: c.Host}})
		wantEqual(c, "its pods", n.Status.Allocatable.Pods().Value(), 110)
		machine := resource.MustParse(strings.Fields(c.ReadFile("/proc/meminfo"))[1] + "Ki")
		wantEqual(c, "its memory", n.Status.Capacity.Memory().Value(), machine.Value())
		_, listed := n.Status.Capacity["hugepages-2Mi"]
		_, err := os.Stat("/sys/kernel/mm/hugepages/hugepages-2048kB")
		wantEqual(c, "whether it lists pages of 2Mi", listed, err == nil)
		lease := cluster.WaitFor(c, "kube-node-lease/"+c.Host, "it to be made", func(*coordinationv1.Lease) bool { return true })
		wantEqual(c, "the Lease's owner", lease.OwnerReferences[0].UID, n.UID)
	})

	alone("NodeTakesTheClustersNetworkAndSettings", func(c *cluster.Cluster) {
		c.Agent.Flags = []string{"--forwarding", "published"}
		c.StartAgent()
		early := c.Apply(build.Pod("early", build.App("early", "mkdir /www; echo early >/www/index.html; httpd -h /www; "+build.ExitsOnTerm)))
		earlyIP := early.WaitUp().Status.PodIP
		c.Stop(c.Agent)

		// If this threshold counted twice, no pod could run.
		c.SetKubeletConfig("clusterDNS: [10.96.0.10, 10.96.0.11]", "clusterDomain: example.test", "maxPods: 7", "systemReserved: {cpu: 123m}", "evictionHard: {memory.available: 51%}")
		c.CLI(append([]string{"join"}, c.JoinArgs()...)...)
		c.Agent.Flags = []string{"--node-labels", "disk=ssd,node-role.kubernetes.io/worker=", "--node-taints", "edge:PreferNoSchedule", "--node-ip", c.IP + ",fd00::10"}
		requests := c.RecordRequests()
		c.StartAgent()
		n := waitNodeCondition(c, v1.NodeReady, v1.ConditionFalse, "NetworkPluginNotReady")
		wantMatch(c, fmt.Sprintln(n.Labels, n.Spec.Taints, n.Status.Capacity.Pods(), n.Status.Allocatable.Cpu()), `disk:ssd.*edge.* 7 \d*877m$`)
		c.Wait("the refused label to be named", func() bool { return strings.Contains(c.CLI("get", "events"), "node-role.kubernetes.io/worker") })

		// Pods wait for the network, and can be deleted meanwhile.
		dropped := c.Pod(build.Pod("dropped", onNode(c.Host), build.App("dropped", build.ExitsOnTerm)))
		dropped.OnAgent().WaitEvent("NetworkNotReady", "no CNI configuration in "+cluster.CNIDir)
		dropped.Remove()
		dropped.WaitGone()
		late := c.Pod(build.Pod("late", onNode(c.Host), func(s *v1.PodSpec) { s.Subdomain = "sub" },
			build.App("late", "echo $OWN $HOST; cat /etc/hosts /etc/resolv.conf; "+fetches(earlyIP), fieldEnv("OWN", "status.podIPs"), fieldEnv("HOST", "status.hostIPs"))))
		late.OnAgent().WaitEvent("NetworkNotReady", "")
		c.WriteFile(cluster.CNIDir+"/10-pods.conflist", dualStackNetwork)
		c.WaitNodeReady()
		late.WaitMark("late got early")
		status := late.WaitReady().Status
		wantMatch(c, fmt.Sprint(status.PodIPs, status.HostIPs), `^\[\{10\.88\.0\.\d+\} \{fd00:88::\w+\}\] \[\{`+c.IP+`\} \{fd00::10\}\]$`)
		wantMatch(c, c.CLI("logs", "-n", c.Namespace, "late"), `^10\.88\.0\.\d+,fd00:88::\w+ `+c.IP+`,fd00::10$`,
			`^fd00:88::\w+\tlate\.sub\.\w+\.svc\.example\.test\t`, `^search \w+\.svc\.example\.test `, `^nameserver 10\.96\.0\.10\nnameserver 10\.96\.0\.11$`)

		// The bridge stays for as long as its pod does.
		early.WantCount("early start", 1)
		early.Remove()
		c.Wait("the bridge and its rules to go", func() bool {
			_, missing := net.InterfaceByName("podherd0")
			return missing != nil && !strings.Contains(strings.ToLower(c.Exec("iptables", "--list-rules")), "podherd0")
		})
		wantMatch(c, c.Exec("iptables", "--list-rules", "INPUT"), `! -s 127\.0\.0\.0/8 -d 127\.0\.0\.0/8 .*DNAT.* DROP`)

		// What others write is taken up, or put right.
		c.Kubectl("patch", "node", c.Host, "--subresource=status", "-p", `status: {capacity: {example.com/dongle: "3"}, conditions: [{type: Ready, status: Unknown}]}`)
		wantEqual(c, "its dongles", c.WaitNodeReady().Status.Allocatable.Name("example.com/dongle", "").Value(), 3)
		reads := slices.DeleteFunc(requests(), func(r cluster.Request) bool {
			return r.Verb != "get" || r.Object.Resource != "nodes" && r.Object.Resource != "leases"
		})
		wantMatch(c, fmt.Sprint(reads), `^\[get \S+/leases/\S+\]$`)

		c.Kubectl("label", "node", c.Host, v1.LabelOSStable+"-")
		c.CLI("drain")
		waitNodeCondition(c, v1.NodeReady, v1.ConditionFalse, "drained")
		cluster.WaitFor(c, c.Host, "its label to be back", func(n *v1.Node) bool { return n.Labels[v1.LabelOSStable] == "linux" })
	})

	alone("NodeEvictsAndShutsDown", func(c *cluster.Cluster) {
		// A threshold that is always met, so that nothing need be used up.
		c.SetKubeletConfig("evictionSoft: {memory.available: 99.999%}", "evictionSoftGracePeriod: {memory.available: 0s}", "evictionHard: {}",
			"shutdownGracePeriod: 601s", "shutdownGracePeriodCriticalPods: 600s")
		c.Agent.Flags = []string{"--drain-on-exit"}
		c.Join()
		waitNodeCondition(c, v1.NodeMemoryPressure, v1.ConditionTrue, "")
		class := func(name string) build.Part { return func(s *v1.PodSpec) { s.PriorityClassName = name } }
		tolerant := func(s *v1.PodSpec) { s.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}} }
		low := c.Pod(build.Pod("low", onNode(c.Host), class("system-cluster-critical"), build.Grace(600), build.App("low", build.StopsAfter("await go"))))
		high := c.Pod(build.Pod("high", onNode(c.Host), class("system-node-critical"), build.App("high", build.ExitsOnTerm)))
		victim := c.Pod(build.Pod("victim", onNode(c.Host), tolerant, build.App("victim", build.ExitsOnTerm)))
		wantEnd := func(p *node.Pod, pattern string) {
			c.Helper()
			status := p.WaitPhase(v1.PodFailed).Status
			wantMatch(c, status.Reason+": "+status.Message, pattern)
			wantMatch(c, fmt.Sprint(status.Conditions), `DisruptionTarget \d+ True .* TerminationByKubelet `)
		}
		wantEnd(victim, `^Evicted: The node was low on resource: memory\. Threshold quantity: \w+, available: \w+\. `)
		refused := c.Pod(build.Pod("refused", onNode(c.Host), build.App("refused", build.ExitsOnTerm))).WaitPhase(v1.PodFailed).Status
		wantEqual(c, "the rejection", refused.Reason+": "+refused.Message, "Evicted: Pod was rejected: The node had condition: [MemoryPressure]. ")
		low.WaitUp()
		high.WaitUp()

		c.Signal(c.Agent, syscall.SIGTERM)
		low.WaitMark("low term")
		wantMatch(c, fmt.Sprint(cluster.Get[v1.Node](c, c.Host).Status.Conditions), `KubeletNotReady node is shutting down`)
		high.WantCount("high term", 0)
		low.Set("go")
		c.WaitExit(c.Agent)
		wantEnd(low, `^Terminated: .* imminent node shutdown\.$`)
		wantEnd(high, `^Terminated: `)
	})
}
