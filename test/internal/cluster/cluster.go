// Package cluster adds a real Kubernetes control plane to a test node: etcd, and the API server,
// controller manager and scheduler as kubeadm configures them, all as plain processes.
//
// Helpers fail the test rather than return errors, as in package node. Read Run first, then Case, Turn and Get.
package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

// CNIDir is the folder of CNI configuration that Join gives the agent.
const CNIDir = "/etc/cni/net.d"

// A Cluster is the control plane and one of its nodes, as one test or subtest sees them.
// Kubectl and Pod go to the API server; Node.Kubectl and Node.Apply go to podherd itself.
type Cluster struct {
	*node.Node
	*controlPlane

	Namespace string       // of Pod, Kubectl and names without one: a Case's or Turn's own, or else "default"
	KubeProxy *node.Daemon // this node's; see StartServices
	podCIDR   string
}

// Run runs story on a new node that has joined a new cluster, and is ready.
// It must be the only statement of a top-level test.
func Run(t *testing.T, story func(*Cluster)) {
	t.Helper()
	RunUnjoined(t, func(c *Cluster) {
		c.Join()
		story(c)
	})
}

// RunUnjoined is Run with only containerd and the control plane started.
func RunUnjoined(t *testing.T, story func(*Cluster)) {
	t.Helper()
	RunBare(t, func(c *Cluster) {
		c.StartContainerd()
		c.StartControlPlane()
		story(c)
	})
}

// RunBare is Run with nothing started, and kubeadm's files written to Dir.
//
// A story that ends with the agent running has its pods deleted, and must leak nothing.
func RunBare(t *testing.T, story func(*Cluster)) {
	t.Helper()
	node.RunBare(t, func(n *node.Node) {
		c := &Cluster{Node: n, controlPlane: &controlPlane{}, Namespace: "default", KubeProxy: newKubeProxy(n), podCIDR: "10.88.0.0/24"}
		c.configure()
		n.Cleanup(c.deletePods)
		story(c)
	})
}

// JoinArgs returns what follows "kubeadm join" in the command that kubeadm prints.
func (c *Cluster) JoinArgs() []string {
	return []string{Address, "--token", Token, "--discovery-token-ca-cert-hash", c.CAHash}
}

// Join runs "podherd join" with any more flags, starts the agent with a pod network, and waits for the Node.
func (c *Cluster) Join(flags ...string) {
	c.Helper()
	c.Exec(cmp.Or(c.Agent.Program, node.Podherd), slices.Concat([]string{"join"}, c.JoinArgs(), flags)...)
	c.UsePodNetwork()
	c.StartAgent()
	c.WaitNodeReady()
}

// PodNetwork returns a CNI configuration with a subnet of this node's own. It does not follow the Node's podCIDR.
// It has no bridge, across which Services work only if the host has loaded br_netfilter.
func (c *Cluster) PodNetwork() string {
	return fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "pods", "plugins": [
	{"type": "ptp", "ipam": {"type": "host-local", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}},
	{"type": "portmap", "capabilities": {"portMappings": true}}]}
`, c.podCIDR)
}

// UsePodNetwork writes PodNetwork to CNIDir, and points the agent's next start at it.
func (c *Cluster) UsePodNetwork() {
	c.Helper()
	c.WriteFile(CNIDir+"/10-pods.conflist", c.PodNetwork())
	if !slices.Contains(c.Agent.Flags, "--cni-conf-dir") {
		c.Agent.Flags = append(c.Agent.Flags, "--cni-conf-dir", CNIDir)
	}
}

// WaitNodeReady waits until the Node is Ready, and no longer tainted as if it were not.
func (c *Cluster) WaitNodeReady() *v1.Node {
	c.Helper()
	return WaitFor(c, c.Host, "Ready", func(n *v1.Node) bool {
		return slices.ContainsFunc(n.Status.Conditions, func(condition v1.NodeCondition) bool {
			return condition.Type == v1.NodeReady && condition.Status == v1.ConditionTrue
		}) && !slices.ContainsFunc(n.Spec.Taints, func(taint v1.Taint) bool {
			return taint.Key == v1.TaintNodeNotReady || taint.Key == v1.TaintNodeUnreachable
		})
	})
}

// AddNode makes a second machine with containerd started, and routes between the two nodes' pods.
// Call its Join after the first node's. The control plane is started and stopped through the first.
func (c *Cluster) AddNode() *Cluster {
	c.Helper()
	n := c.AddSecond()
	second := &Cluster{Node: n, controlPlane: c.controlPlane, Namespace: c.Namespace, KubeProxy: newKubeProxy(n), podCIDR: "10.88.1.0/24"}
	c.Cleanup(c.deletePods) // before the second machine goes
	c.Exec("ip", "route", "replace", second.podCIDR, "via", second.IP)
	second.Exec("ip", "route", "add", c.podCIDR, "via", c.IP)
	second.StartContainerd()
	return second
}
