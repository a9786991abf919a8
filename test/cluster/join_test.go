//go:build root && cluster

package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

const (
	credentials = node.StateDir + "/cluster"
	serviceFile = node.ManifestDir + "/front.yaml"
	fileService = "{apiVersion: v1, kind: Service, metadata: {name: front}, spec: {selector: {app: web}, ports: [{port: 80}]}}\n"
)

// failing runs a podherd command that must fail, and returns all that it printed.
func failing(c *cluster.Cluster, args ...string) string {
	c.Helper()
	out, err := c.Try(node.Podherd, args...)
	if err == nil {
		c.Fatalf("podherd %v succeeded:\n%s", args, out)
	}
	_, stderr, _ := strings.Cut(err.Error(), "exit status")
	return out + stderr
}

// doctorSays ignores the exit code, which depends on the machine too.
func doctorSays(c *cluster.Cluster) string {
	out, _ := c.Try(node.Podherd, "doctor")
	return out
}

// wantToolsWithoutTheAPIServer is given a running pod named shop, with the container web.
func wantToolsWithoutTheAPIServer(c *cluster.Cluster) {
	c.Helper()
	wantMatch(c, c.CLI("timeline", "shop", "-n", c.Namespace), `web`)
	wantMatch(c, c.CLI("why", "shop", "-n", c.Namespace), `^pod/shop \(cluster\) is `)
	wantMatch(c, c.CLI("exec", "shop", "-n", c.Namespace, "--", "hostname"), `^shop$`)
	wantMatch(c, c.CLI("top", "pod", "-n", c.Namespace), `^shop +\d+m`)
	c.CLI("logs", "shop", "-n", c.Namespace)
	wantMatch(c, failing(c, "why"), `Cannot reach the API server at https://`+cluster.Address)
	wantMatch(c, doctorSays(c), `^FAIL +cluster +cannot reach the API server`)
}

func secretEnv(secret string) build.Option {
	return func(c *v1.Container) {
		c.EnvFrom = []v1.EnvFromSource{{SecretRef: &v1.SecretEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: secret}}}}
	}
}

func applySecret(c *cluster.Cluster) {
	cluster.Apply(c, &v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, StringData: map[string]string{"PASSWORD": "correct-horse"}})
}

func init() {
	share("JoinIsRefused", func(c *cluster.Cluster) {
		state := c.TempDir() + "/state"
		for want, flags := range map[string][]string{
			`the name "node" is in use`: nil,
			`the token is wrong`:        {"--token", "podhrd.aaaaaaaaaaaaaaaa"},
		} {
			wantMatch(c, failing(c, slices.Concat([]string{"join", "--state-dir", state}, c.JoinArgs(), flags)...), want)
		}
		if _, err := os.Stat(state); err == nil {
			c.Fatal("a join that failed has made the state folder")
		}
		wantMatch(c, failing(c, append([]string{"join"}, c.JoinArgs()...)...), `has already joined the cluster at https://`+cluster.Address)
	})

	share("OwnTools", func(c *cluster.Cluster) {
		in := func(args ...string) []string { return append([]string{"-n", c.Namespace}, args...) }
		applySecret(c)
		failed := c.Pod(build.Pod("failed", build.Policy(v1.RestartPolicyNever), build.App("job", "echo cannot log in with $PASSWORD; exit 3", secretEnv("login"))))
		crashing := c.Pod(build.Pod("crashing", build.App("job", "echo cannot log in with $PASSWORD; exit 3", secretEnv("login"))))
		waiting := c.Pod(build.Pod("waiting", build.App("job", build.ExitsOnTerm, secretEnv("absent"))))
		c.StartPod(build.Pod("web", build.App("web", build.ExitsOnTerm)))

		waiting.WaitWaiting("job", "CreateContainerConfigError")
		wantMatch(c, c.CLI(in("why", "waiting")...), `Secret "absent", and the cluster has none`, `with kubectl: spec.containers\[0\].envFrom`)
		crashing.WaitFor("job to be restarted", func(s node.State) bool { return s.Container("job").RestartCount > 0 })
		c.Wait("the output, without the Secret", func() bool { return strings.Contains(c.CLI(in("why", "crashing")...), "cannot log in with [secret]") })
		failed.WaitPhase(v1.PodFailed)
		wantMatch(c, c.CLI(in("logs", "failed")...), `cannot log in with correct-horse`)
		if report := c.CLI(in("why", "failed")...); strings.Contains(report, "correct-horse") {
			c.Fatalf("why shows a Secret:\n%s", report)
		}
		wantMatch(c, c.CLI(in("debug", "web", "--image", node.BusyboxImage, "--", "hostname")...), `^web$`)

		wantMatch(c, failing(c, in("delete", "pod", "web")...), `"kubectl delete pod web -n `+c.Namespace)
		wantMatch(c, failing(c, in("stop", "web")...), `belongs to the cluster`)
		for _, verb := range []string{"restart", "status"} {
			wantMatch(c, failing(c, in("rollout", verb, "deploy/web")...), `for the cluster's objects, use kubectl`)
		}

		findings := doctorSays(c)
		wantMatch(c, findings, `^ok +cluster +https://\S+ answers Node node`, `^ok +cluster +the node's certificate is valid until`, `^ok +cni `)
		if regexp.MustCompile(`(?m)^\S+ +(nftables|subnet|network) `).MatchString(findings) {
			c.Fatalf("doctor checks what is off:\n%s", findings)
		}
	})

	alone("JoinAndLeaveWhileRunning", func(c *cluster.Cluster) {
		join := append([]string{"join"}, c.JoinArgs()...)
		services := func() string { return c.CLI("get", "services") }
		c.UsePodNetwork()
		c.WriteFile(serviceFile, fileService)
		wantMatch(c, failing(c, join...), `front.yaml defines Service default/front`)
		c.StartAgent()
		own := c.Apply(build.Pod("own", build.App("web", build.ExitsOnTerm), func(s *v1.PodSpec) { s.ServiceAccountName = "robot" }))
		before := own.WaitUp()
		hasToken := func() bool {
			return strings.Contains(c.CLI("exec", "own", "--", "ls", "/var/run/secrets/kubernetes.io/serviceaccount"), "token")
		}
		wantEqual(c, "a token before the join", hasToken(), true)
		wantMatch(c, failing(c, join...), `front.yaml defines Service default/front`)
		wantMatch(c, failing(c, "leave"), `has not joined`)
		c.Must(os.Remove(serviceFile))
		c.Wait("the Service to go", func() bool { return !strings.Contains(services(), "front") })

		wantMatch(c, c.CLI(join...), `has joined the cluster at \S+, as Node "node"`)
		c.WaitNodeReady()
		applySecret(c)
		last := c.Pod(build.Pod("last", build.App("web", build.ExitsOnTerm), func(s *v1.PodSpec) { s.PriorityClassName = "system-node-critical" }))
		first := c.StartPod(build.Pod("first", build.Grace(600), build.App("web", build.StopsAfter("await go"), build.Mounts("login")),
			build.Volume("login", v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "login"}})))
		last.WaitUp()
		wantMatch(c, c.CLI("exec", "own", "--", "cat", "/etc/resolv.conf"), `^nameserver `+cluster.DNS)
		c.Wait("the node's token to be taken from the file's pod", func() bool { return !hasToken() })

		c.WriteFile(serviceFile, fileService)
		c.Wait("why to report the Service", func() bool {
			out, _ := c.Try(node.Podherd, "why")
			return strings.Contains(out, "does not act on service/default/front")
		})
		wantMatch(c, failing(c, "apply", "-f", serviceFile), `create it with kubectl`)

		left := make(chan string)
		go func() { left <- fmt.Sprint(c.Try(node.Podherd, "leave")) }()
		first.WaitMark("web term")
		last.WantCount("web term", 0)
		first.Set("go")
		wantMatch(c, <-left, `has left the cluster`, `kubectl delete node node`, `<nil>$`)
		last.WantCount("web exit", 1)
		wantEqual(c, "the number of pods", len(c.Pods()), 1)
		if found, _ := c.Try("grep", "-rl", "-e", "correct-horse", "-e", "PRIVATE KEY", "--exclude-dir=tls", "--devices=skip", node.StateDir, node.RunDir); found != "" {
			c.Fatalf("a Secret or a key is left in:\n%s", found)
		}
		wantMatch(c, services(), `^front +ClusterIP +10\.96\.`)
		c.Wait("the token to be back", hasToken)

		// The name is free at once. Without an agent, both commands only change the state.
		c.Must(os.Remove(serviceFile))
		c.Stop(c.Agent)
		wantMatch(c, c.CLI(join...), `No agent is running`)
		c.StartAgent()
		c.WaitNodeReady()
		again := c.StartPod(build.Pod("again", build.Grace(600), build.App("web", build.StopsAfter("await go"), build.Mounts("login")),
			build.Volume("login", v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "login", Optional: new(true)}})))
		c.Stop(c.Agent)
		wantMatch(c, c.CLI("leave"), `the next one to start stops the cluster's pods`)

		// A pod that is still stopping neither loses its Secret, nor gets a file's of the same name.
		c.WriteFile(node.ManifestDir+"/login.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: "+c.Namespace+"}, stringData: {PASSWORD: of-a-file}}")
		c.StartAgent()
		again.WaitMark("web term")
		wantEqual(c, "its Secret", shellIn(c, "again", "cat /login/PASSWORD"), "correct-horse")
		wantMatch(c, c.CLI("debug", "again", "-n", c.Namespace, "--image", node.BusyboxImage, "--", "hostname"), `^again$`)
		again.Set("go")
		again.WaitMark("web exit")
		again.OnAgent().WaitGone()

		wantEqual(c, "the UID of the file's pod", own.State().UID, before.UID)
		own.WantCount("web start", 1)
		c.Kubectl("delete", "pods", "--all", "--force")
		cluster.Delete[v1.Node](c, c.Host)
		c.Kubectl("delete", "pods", "--all", "--force", "--namespace", "default") // the mirror
	})
}

// The node has no cluster until its own static pods make one.
func TestOwnControlPlane(t *testing.T) {
	cluster.RunBare(t, func(c *cluster.Cluster) {
		const kubeconfig = cluster.Dir + "/kubelet.conf"
		c.WriteFile("/tmp/etcd.yaml", strings.Replace(c.ReadFile(cluster.Dir+"/kubeadm.yaml"), "etcd: {external:", "#", 1))
		c.Exec(cluster.Programs+"/kubeadm", "init", "phase", "etcd", "local", "--config", "/tmp/etcd.yaml")
		if verdict := c.CLI("validate", cluster.Dir+"/manifests", "/etc/kubernetes/manifests/etcd.yaml"); strings.Contains(verdict, "warning") {
			c.Fatalf("kubeadm's manifests have warnings:\n%s", verdict)
		}
		wantMatch(c, failing(c, "agent", "--kubeconfig", kubeconfig, "--node-name", "other"), `the credential is that of Node "node", but this node is named "other"`)

		c.AddControlPlaneImages()
		for _, name := range []string{"kube-apiserver", "kube-controller-manager"} {
			// The test's own flags name files that the pods do not mount.
			text := regexp.MustCompile(`.*--audit-.*\n`).ReplaceAllString(c.ReadFile(cluster.Dir+"/manifests/"+name+".yaml"), "")
			c.WriteFile(node.ManifestDir+"/"+name+".yaml", strings.ReplaceAll(text, "controller-manager.conf", "super-admin.conf"))
		}
		c.Launch(c.Etcd)
		c.Agent.Flags = []string{"--kubeconfig", kubeconfig}
		c.UsePodNetwork()
		c.Start()
		ready := func(name string) {
			c.Wait(name+" to be ready", func() bool {
				return slices.ContainsFunc(c.Pods(), func(pod v1.Pod) bool { return pod.Name == name && (node.State{Pod: pod}).Is(v1.PodReady) })
			})
		}
		c.Wait("the API server's start", func() bool {
			return slices.ContainsFunc(c.Pods(), func(pod v1.Pod) bool { return pod.Name == "kube-apiserver" && pod.Status.Phase == v1.PodRunning })
		})
		ready("kube-apiserver")
		c.InviteNodes()
		c.WaitNodeReady()
		wantEqual(c, "the times that it stood in for a cluster that it never knew", strings.Count(c.Agent.Log(), "StandingIn"), 0)
		c.Wait("the agent to learn the cluster's settings", func() bool { return strings.Contains(c.Agent.Log(), "kubelet-config has changed") })
		c.Wait("the agent to answer again", func() bool { return strings.Count(c.Agent.Log(), "agent started") == 2 })
		p := c.StartPod(build.Pod("web", onNode(c.Host), build.App("web", build.ExitsOnTerm)))
		wantMatch(c, c.CLI("exec", "web", "--", "cat", "/etc/resolv.conf"), `^nameserver `+cluster.DNS)

		// A certificate near its end is put in the kubeconfig's place.
		writeAgedCertificate(c, cluster.Dir+"/aged.pem")
		c.Exec(node.KubectlProgram, "--kubeconfig", kubeconfig, "config", "set-credentials", "system:node:node",
			"--client-certificate", cluster.Dir+"/aged.pem", "--client-key", cluster.Dir+"/aged.pem")
		c.Wait("the certificate's renewal", func() bool { return strings.Count(c.Agent.Log(), "using a new credential") == 2 })
		renewed, err := tls.LoadX509KeyPair(credentials+"/client.pem", credentials+"/client.pem")
		c.Must(err)
		wantMatch(c, doctorSays(c), `^ok +cluster +\S+ answers Node node`, `valid until `+renewed.Leaf.NotAfter.UTC().Format(time.RFC3339))
		p.Remove()
		p.WaitGone()
		_, sinceNewCredential, _ := strings.Cut(c.Agent.Log(), "using a new credential")
		wantEqual(c, "the times that a new credential cut it off", strings.Count(sinceNewCredential, "CutOff"), 0)

		wantMatch(c, failing(c, "leave"), `the agent has --kubeconfig`)
		for _, pod := range c.Pods() {
			wantEqual(c, "the restarts of "+pod.Name, pod.Status.ContainerStatuses[0].RestartCount, 0)
		}
	})
}

func writeAgedCertificate(c *cluster.Cluster, path string) {
	ca, err := tls.LoadX509KeyPair(cluster.Dir+"/pki/ca.crt", cluster.Dir+"/pki/ca.key")
	c.Must(err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.Must(err)
	signed, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:   pkix.Name{CommonName: "system:node:" + c.Host, Organization: []string{"system:nodes"}},
		NotBefore: time.Now().Add(-20 * time.Hour), NotAfter: time.Now().Add(time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, ca.Leaf, key.Public(), ca.PrivateKey)
	c.Must(err)
	keyBytes, err := x509.MarshalECPrivateKey(key)
	c.Must(err)
	c.WriteFile(path, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}))+string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyBytes})))
}
