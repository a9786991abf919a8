package cluster

import (
	"os"

	"podherd/test/internal/node"
)

// JoinKubelet is Join with the real kubelet in podherd's place, and the same pod network. It starts containerd,
// so it is for a story under RunBare that has called StartControlPlane. See node.StartKubelet for the rest.
func (c *Cluster) JoinKubelet() {
	c.Helper()
	const kubeconfig = Dir + "/worker.conf"
	c.WriteFile(kubeconfig, c.Kubeadm("kubeconfig", "user", "--client-name", "system:node:"+c.Host, "--org", "system:nodes"))
	c.WriteFile(node.KubeletNetworkFile, c.PodNetwork())
	c.Must(os.Setenv("PATH", Programs+":"+os.Getenv("PATH")))
	// Port 10250 is as kubeadm sets it up.
	c.Agent.Flags = append(c.Agent.Flags, "--kubeconfig", kubeconfig, "--enable-server", "--anonymous-auth=false",
		"--client-ca-file", Dir+"/pki/ca.crt", "--authentication-token-webhook", "--authorization-mode=Webhook")
	c.StartKubelet("clusterDNS: ["+DNS+"]", "clusterDomain: cluster.local")
	c.WaitNodeReady()
}
