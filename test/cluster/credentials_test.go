//go:build root && cluster

package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

// verifyPort connects as a client does that trusts only the cluster's CA.
func verifyPort(c *cluster.Cluster, name string) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(c.ReadFile(cluster.Dir + "/pki/ca.crt")))
	conn, err := tls.Dial("tcp", c.IP+":10250", &tls.Config{RootCAs: roots, ServerName: name})
	if err != nil {
		return err
	}
	return conn.Close()
}

func init() {
	alone("ServingCertificate", func(c *cluster.Cluster) {
		waiting := func() string {
			var found []string
			c.Wait("doctor to name a request", func() bool {
				found = regexp.MustCompile(`kubectl certificate approve (csr-\w+)`).FindStringSubmatch(doctorSays(c))
				return found != nil
			})
			return found[1]
		}
		requests := func() string {
			return c.Kubectl("get", "csr", "--field-selector=spec.signerName=kubernetes.io/kubelet-serving", "-o=jsonpath={.items[*].metadata.name}")
		}
		c.SetKubeletConfig("serverTLSBootstrap: true")
		c.Join()
		request := waiting()
		wantEqual(c, "/healthz meanwhile", c.Kubectl("get", "--raw", "/api/v1/nodes/"+c.Host+"/proxy/healthz"), "ok")
		wantEqual(c, "whether the port is trusted", verifyPort(c, c.Host) == nil, false)
		c.Stop(c.Agent)
		c.StartAgent()
		wantEqual(c, "the request after a restart", waiting(), request)

		c.Kubectl("certificate", "approve", request)
		c.Wait("the port to be trusted", func() bool { return verifyPort(c, c.IP) == nil })
		c.Must(verifyPort(c, c.Host))
		c.Stop(c.Agent)
		c.StartAgent()
		c.Wait("the port to be trusted after a restart", func() bool { return verifyPort(c, c.IP) == nil })
		wantMatch(c, doctorSays(c), `^ok +cluster +\S+ answers Node node`)

		c.CLI("leave")
		wantEqual(c, "the requests", requests(), request)
		if _, err := os.Stat(credentials); err == nil {
			c.Fatal("the leave has kept the node's keys")
		}
	})

	alone("DamagedKubeconfig", func(c *cluster.Cluster) {
		dir, whole := c.TempDir(), c.ReadFile(cluster.Dir+"/kubelet.conf")
		kubeconfig := dir + "/kubeconfig"
		wantMatch(c, failing(c, "agent", "--kubeconfig", kubeconfig), `read the kubeconfig `+kubeconfig)
		c.WriteFile(kubeconfig, whole)
		c.Agent.Flags = append(c.Agent.Flags, "--kubeconfig", kubeconfig)
		c.UsePodNetwork()
		c.StartAgent()
		c.WaitNodeReady()
		web := c.StartPod(build.Pod("web", build.App("web", build.ExitsOnTerm)))
		c.Stop(c.Agent)

		// An exec plugin hangs throughout one run of the agent.
		c.WriteFile(dir+"/hang", "")
		c.WriteFile(kubeconfig, fmt.Sprintf(`{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: "https://%s", certificate-authority: %s/pki/ca.crt}}],
  users: [{name: u, user: {exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: sh,
    args: [-c, "exec 2>&-; touch %[3]s/ran; while [ -e %[3]s/hang ]; do sleep 0.1; done"]}}}]}`, cluster.Address, cluster.Dir, dir))
		c.StartAgent()
		c.Wait("the plugin to run", func() bool { _, err := os.Stat(dir + "/ran"); return err == nil })
		c.Stop(c.Agent)
		c.Must(os.Remove(dir + "/hang"))
		wantEqual(c, "whether the exit was held up", strings.Contains(c.Agent.Log(), "some work has not ended"), false)

		c.Must(os.Remove(kubeconfig))
		c.StartAgent()
		wantMatch(c, doctorSays(c), `^FAIL +cluster +the node is cut off .*`+kubeconfig)
		c.WriteFile(kubeconfig, whole)
		c.StartPod(build.Pod("next", build.App("web", build.ExitsOnTerm)))
		web.WantCount("web start", 1)
		web.WantCount("web term", 0)
	})

	alone("DamagedCredentials", func(c *cluster.Cluster) {
		c.SetKubeletConfig("clusterDomain: shop.example")
		c.Join()
		own := c.Apply(build.Pod("own", build.App("web", build.ExitsOnTerm)))
		web := c.StartPod(build.Pod("web", build.App("web", build.ExitsOnTerm)))
		own.WaitUp()
		damage := func(file string) {
			c.Stop(c.Agent)
			c.WriteFile(credentials+"/"+file, "garbled")
			c.StartAgent()
		}
		for _, file := range []string{"client.pem", "membership.json"} {
			damage(file)
			wantMatch(c, doctorSays(c), `^FAIL +cluster +the node is cut off .*`+credentials+"/"+file, `"podherd join" with a new token`)
			wantMatch(c, failing(c, "why"), credentials+"/"+file, `podherd join`)
			c.Wait("the pods to be listed", func() bool { return len(c.Pods()) == 2 })
			wantMatch(c, c.CLI("exec", "web", "-n", c.Namespace, "--", "cat", "/etc/resolv.conf"), `^nameserver `+cluster.DNS, `svc\.shop\.example`)

			wantMatch(c, c.CLI(append([]string{"join"}, c.JoinArgs()...)...), `has joined the cluster at https://\S+, as Node "node"`)
			wantMatch(c, doctorSays(c), `^ok +cluster +\S+ answers Node node`)
			c.StartPod(build.Pod(strings.ReplaceAll(file, ".", "-"), build.App("web", build.ExitsOnTerm))).Remove()
			c.Wait("that pod to go", func() bool { return len(c.Pods()) == 2 })
		}
		for _, p := range []*node.Pod{own, web} {
			p.WantCount("web start", 1)
			p.WantCount("web term", 0)
		}

		damage("membership.json")
		wantMatch(c, c.CLI("leave"), `has left the cluster`, `kubectl delete node node`)
		web.WantCount("web exit", 1)
		own.WantCount("web term", 0)
		c.Kubectl("delete", "pods", "--all", "--force")
		cluster.Delete[v1.Node](c, c.Host)
		c.Kubectl("delete", "pods", "--all", "--force", "--namespace", "default") // the mirror
	})
}
