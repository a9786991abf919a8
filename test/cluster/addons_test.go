//go:build root && cluster

package cluster

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

// As a real network add-on does, this runs on a node that is not ready, and writes that node's configuration.
const networkAddOn = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: network}
spec:
  selector: {matchLabels: {app: network}}
  template:
    metadata: {labels: {app: network}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      initContainers:
      - name: install
        image: ` + node.BusyboxImage + `
        command: [sh, -c, "cp /config/$NODE /net.d/draft && mv /net.d/draft /net.d/10-pods.conflist"]
        env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
        volumeMounts: [{name: config, mountPath: /config}, {name: cni, mountPath: /net.d}]
      containers:
      - {name: idle, image: "` + node.BusyboxImage + `", command: [sh, -c, "trap exit TERM; . idle"]}
      volumes:
      - {name: config, configMap: {name: network}}
      - {name: cni, hostPath: {path: ` + cluster.CNIDir + `, type: DirectoryOrCreate}}
`

// webService answers with the name of the pod's node.
const webService = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - {weight: 100, preference: {matchFields: [{key: metadata.name, operator: In, values: [` + node.SecondHostname + `]}]}}
      containers:
      - name: web
        image: ` + node.BusyboxImage + `
        command: [sh, -c, "mkdir /www; echo $NODE >/www/index.html; httpd -h /www; trap exit TERM; . idle"]
        env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
        readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1, timeoutSeconds: 30}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 8080, targetPort: 80}]}
`

// fetches is a script that marks each new answer from url.
func fetches(url string) string {
	return fmt.Sprintf(`trap exit TERM; while :; do
		got=$(timeout 3 wget -qO- %s) && [ "$got" != "$last" ] && say got $got && last=$got
		sleep 0.3
	done`, url)
}

func onNode(name string) build.Part { return func(s *v1.PodSpec) { s.NodeName = name } }

func init() {
	alone("AddOnsOnTwoNodes", func(c *cluster.Cluster) {
		second := c.AddNode()
		system := c.In("kube-system")
		c.AddCoreDNSImage()
		for _, n := range []*cluster.Cluster{c, second} {
			n.AddKubeProxyImage()
			n.CLI(append([]string{"join"}, n.JoinArgs()...)...)
			n.StartAgent()
			cluster.WaitFor(c, n.Host, "it to miss its network", func(n *v1.Node) bool {
				for _, condition := range n.Status.Conditions {
					if condition.Type == v1.NodeReady {
						return condition.Status == v1.ConditionFalse && strings.Contains(condition.Message, "NetworkPluginNotReady")
					}
				}
				return false
			})
		}
		client := c.Pod(build.Pod("client", onNode(c.Host), build.App("client", fetches("web:8080"))))
		client.WaitEvent("NetworkNotReady", "")

		c.DeployKubeProxy()
		cluster.Apply(c, &v1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: "network"},
			Data:       map[string]string{c.Host: c.PodNetwork(), second.Host: second.PodNetwork()},
		})
		c.ApplyYAML(networkAddOn)
		c.WaitNodeReady()
		second.WaitNodeReady()
		system.WaitReadyPods("k8s-app=kube-proxy", 2)

		cluster.Patch[v1.Node](c, second.Host, "spec: {unschedulable: true}") // only the first has the image
		c.DeployCoreDNS()
		system.WaitReadyPods("k8s-app=kube-dns", 1)
		cluster.Patch[v1.Node](c, second.Host, "spec: {unschedulable: false}")
		cluster.WaitFor(c, second.Host, "its taint to go", func(n *v1.Node) bool { return len(n.Spec.Taints) == 0 })

		// A name, a Service and a pod on the other node, from each side.
		c.ApplyYAML(webService)
		wantEqual(c, "the node of web", c.WaitReadyPods("app=web", 1)[0].Spec.NodeName, second.Host)
		client.WaitMark("client got " + second.Host)
		other := c.Pod(build.Pod("other", onNode(second.Host), build.App("other", fetches("web:8080"))))
		other.WaitMark("other got " + second.Host)

		c.Kubectl("drain", second.Host, "--ignore-daemonsets", "--force")
		wantEqual(c, "the node of web", c.WaitReadyPods("app=web", 1)[0].Spec.NodeName, c.Host)
		client.WaitMark("client got " + c.Host)
		second.Wait("only the two DaemonSets' pods to stay", func() bool { return len(second.Pods()) == 2 })
	})
}
