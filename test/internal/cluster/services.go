package cluster

import (
	"strings"

	"podherd/test/internal/node"
)

const corefile = `.:5353 {
	kubernetes cluster.local in-addr.arpa {
		kubeconfig ` + AdminKubeconfig + `
		pods insecure
	}
}
`

const dnsService = `
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  clusterIP: ` + DNS + `
  ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: kube-dns, namespace: kube-system, labels: {kubernetes.io/service-name: kube-dns}}
addressType: IPv4
endpoints: [{addresses: [` + node.Address + `]}]
ports: [{name: dns, port: 5353, protocol: UDP}, {name: dns-tcp, port: 5353}]
`

func newKubeProxy(n *node.Node) *node.Daemon {
	return n.NewDaemon("kube-proxy-"+n.Host, Programs+"/kube-proxy", "--kubeconfig", AdminKubeconfig, "--cluster-cidr", "10.88.0.0/16",
		// With these it leaves alone the settings that the host shares.
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0", "--oom-score-adj=0")
}

// StartServices runs kube-proxy and CoreDNS as plain processes, unless they run, and returns once a Service's
// name resolves. Call it after Join, since kube-proxy waits for its Node, and on the first node before the second.
func (c *Cluster) StartServices() {
	c.Helper()
	c.services.Lock()
	defer c.services.Unlock()
	if !c.CoreDNS.Running() {
		c.WriteFile(Dir+"/Corefile", corefile)
		c.Launch(c.CoreDNS)
		c.In("kube-system").ApplyYAML(dnsService)
	}
	if !c.KubeProxy.Running() {
		c.Launch(c.KubeProxy)
	}
	c.Wait("the cluster's DNS to answer", func() bool {
		answer, _ := c.Try("timeout", "2", "busybox", "nslookup", "-type=a", "kube-dns.kube-system.svc.cluster.local", DNS)
		return strings.Contains(answer, "Name:")
	})
}
