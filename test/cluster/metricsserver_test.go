//go:build root && cluster && metricsserver

package cluster

import (
	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
)

// The account may do anything: the node's own checks of rights have their tests.
const metricsServer = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: metrics-server}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: metrics-server}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: metrics-server, namespace: metricsserver}]
---
apiVersion: v1
kind: Pod
metadata: {name: metrics-server, labels: {app: metrics-server}}
spec:
  serviceAccountName: metrics-server
  containers:
  - name: metrics-server
    image: ` + cluster.MetricsServerImage + `
    args: [--cert-dir=/tmp, --secure-port=4443, --metric-resolution=10s, --kubelet-request-timeout=9s,
      --kubelet-insecure-tls, --kubelet-use-node-status-port, --kubelet-preferred-address-types=InternalIP]
    readinessProbe: {httpGet: {scheme: HTTPS, port: 4443, path: /readyz}, periodSeconds: 1, timeoutSeconds: 30}
---
apiVersion: v1
kind: Service
metadata: {name: metrics-server}
spec: {selector: {app: metrics-server}, ports: [{port: 443, targetPort: 4443}]}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec:
  service: {name: metrics-server, namespace: metricsserver}
  group: metrics.k8s.io
  version: v1beta1
  insecureSkipTLSVerify: true
  groupPriorityMinimum: 100
  versionPriority: 100
`

func init() {
	alone("MetricsServer", func(c *cluster.Cluster) {
		c.AddMetricsServerImage()
		c.Join()
		c.StartServices()
		c.StartPod(build.Pod("measured", build.App("web", build.ExitsOnTerm)))
		c.ApplyYAML(metricsServer)
		c.Cleanup(func() { c.Kubectl("delete", "apiservice", "v1beta1.metrics.k8s.io") })
		c.WaitReadyPods("app=metrics-server", 1)

		for _, object := range [][2]string{{"node", c.Host}, {"pod", "measured"}} {
			var table string
			c.Wait("kubectl top "+object[0], func() bool {
				var err error
				table, err = c.TryKubectl("top", object[0], object[1])
				return err == nil
			})
			wantMatch(c, table, `^`+object[1]+` +\d+m .*\d+Mi`)
		}
	})
}
