package cluster

import (
	"regexp"
	"strings"
)

// DeployKubeProxy applies kubeadm's DaemonSet. Each node needs AddKubeProxyImage.
func (c *Cluster) DeployKubeProxy() {
	c.Helper()
	// A missing folder would be made on the host.
	c.In("kube-system").ApplyYAML(strings.Replace(c.addOn("kube-proxy"), "path: /lib/modules", "path: /run/modules", 1))
}

// DeployCoreDNS applies kubeadm's Deployment, with one replica. Its node needs AddCoreDNSImage.
func (c *Cluster) DeployCoreDNS() {
	c.Helper()
	manifest := regexp.MustCompile(`(?m)^ *disable (success|denial) .*\n`).ReplaceAllString(c.addOn("coredns"), "") // newer than the program
	c.In("kube-system").ApplyYAML(strings.NewReplacer(
		"replicas: 2", "replicas: 1",
		"readinessProbe:\n", "readinessProbe:\n          periodSeconds: 1\n          timeoutSeconds: 30\n",
	).Replace(manifest))
}

func (c *Cluster) addOn(name string) string {
	c.Helper()
	return c.Kubeadm("init", "phase", "addon", name, "--print-manifest", "--kubeconfig", AdminKubeconfig)
}
