package cluster

import (
	"crypto/sha256"
	"crypto/x509"
	_ "embed" // for kubeadm.yaml
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"podherd/test/internal/node"
)

// What kubeadm.yaml gives every cluster.
const (
	Address = node.Address + ":6443"
	Token   = "podhrd.0123456789abcdef"
	DNS     = "10.96.0.10"
)

const (
	// Dir holds what kubeadm writes to /etc/kubernetes, which the worker finds empty.
	Dir = "/tmp/control-plane"
	// AdminKubeconfig has every right.
	AdminKubeconfig = Dir + "/super-admin.conf"
	// Programs holds kubeadm, kubelet and the rest.
	Programs = node.Checkout + "/.cache/test/kubernetes"

	usualDir      = "/etc/kubernetes"
	kubeletConfig = "kube-system/kubelet-config"
)

//go:embed kubeadm.yaml
var kubeadmConfig string

type controlPlane struct {
	// A flag added to one of these before its start overrides kubeadm's.
	Etcd, APIServer, ControllerManager, Scheduler, CoreDNS *node.Daemon

	CAHash string       // as --discovery-token-ca-cert-hash takes it
	Admin  *http.Client // has every right, and trusts the cluster's CA

	services  sync.Mutex
	resources sync.Map // the metav1.APIResource of each Go type
}

// Kubeadm runs kubeadm with the cluster's configuration.
func (c *Cluster) Kubeadm(args ...string) string {
	c.Helper()
	return c.Exec(Programs+"/kubeadm", append(args, "--config", Dir+"/kubeadm.yaml")...)
}

func (c *Cluster) configure() {
	c.Helper()
	c.WriteFile(Dir+"/kubeadm.yaml", kubeadmConfig)
	c.removeNodeFiles() // the host's own would show through the node's /etc
	c.WriteFile(Dir+"/audit.log", "")
	c.WriteFile(Dir+"/audit.yaml", auditPolicy)
	c.Must(os.Symlink(Dir, usualDir))
	for _, phase := range []string{"certs", "kubeconfig", "control-plane"} {
		c.Kubeadm("init", "phase", phase, "all")
	}
	c.Must(os.Remove(usualDir))

	fromManifest := func(name string) *node.Daemon {
		path := Dir + "/manifests/" + name + ".yaml"
		c.WriteFile(path, strings.ReplaceAll(c.ReadFile(path), usualDir, Dir))
		var pod v1.Pod
		c.Must(yaml.Unmarshal([]byte(c.ReadFile(path)), &pod))
		// Much of a start goes into collecting garbage.
		return c.NewDaemon(name, append([]string{"env", "GOGC=400", Programs + "/" + name}, pod.Spec.Containers[0].Command[1:]...)...)
	}
	const etcdURL = "http://127.0.0.1:2379"
	c.Etcd = c.NewDaemon("etcd", Programs+"/etcd", "--data-dir", Dir+"/etcd", "--unsafe-no-fsync",
		"--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL)
	c.APIServer = fromManifest("kube-apiserver")
	c.ControllerManager = fromManifest("kube-controller-manager")
	c.Scheduler = fromManifest("kube-scheduler")
	for _, d := range c.daemons() {
		c.KeepDaemon(d)
	}
	c.CoreDNS = c.NewDaemon("coredns", Programs+"/coredns", "-conf", Dir+"/Corefile")

	block, _ := pem.Decode([]byte(c.ReadFile(Dir + "/pki/ca.crt")))
	ca, err := x509.ParseCertificate(block.Bytes)
	c.Must(err)
	c.CAHash = fmt.Sprintf("sha256:%x", sha256.Sum256(ca.RawSubjectPublicKeyInfo))
	c.Admin = c.adminClient(ca)
}

func (p *controlPlane) daemons() []*node.Daemon {
	return []*node.Daemon{p.Etcd, p.APIServer, p.ControllerManager, p.Scheduler}
}

// StartControlPlane returns once a node can join and a pod can be made. The control plane outlasts PowerCut.
func (c *Cluster) StartControlPlane() {
	c.Helper()
	for _, d := range c.daemons() {
		switch {
		case d.Running():
		case d == c.APIServer:
			c.StartAPIServer()
		default:
			c.Launch(d)
		}
	}
	c.InviteNodes()
}

// RestartWith starts the API server, the controller manager or the scheduler again, with flags that override kubeadm's.
func (c *Cluster) RestartWith(d *node.Daemon, flags ...string) {
	c.Helper()
	c.Kill(d)
	d.Flags = flags
	c.StartControlPlane()
}

// InviteNodes gives a running control plane its token and the nodes' settings, unless it has them.
func (c *Cluster) InviteNodes() {
	c.Helper()
	if Find[v1.ConfigMap](c, "kube-public/cluster-info") == nil {
		c.Kubeadm("init", "phase", "upload-config", "all", "--kubeconfig", AdminKubeconfig)
		c.Kubeadm("init", "phase", "bootstrap-token", "--kubeconfig", AdminKubeconfig)
		// kubeadm adds this only when it is left to find its own kubeconfig. The API server needs it on port 10250.
		Apply(c, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: "kubeadm:cluster-admins"},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: "kubeadm:cluster-admins"}},
		})
	}
	id, _, _ := strings.Cut(Token, ".")
	WaitFor(c, "kube-public/cluster-info", "its signature", func(m *v1.ConfigMap) bool { return m.Data["jws-kubeconfig-"+id] != "" })
	c.waitForNamespace()
}

// StartAPIServer returns once the API server is ready.
func (c *Cluster) StartAPIServer() {
	c.Helper()
	c.Launch(c.APIServer)
	// A start needs seconds of CPU, so each of its halves has a Timeout of its own.
	for _, path := range []string{"/livez/ping", "/readyz"} {
		c.Wait("the API server to pass "+path, func() bool {
			if !c.APIServer.Running() {
				c.Fatal("the API server exited at its start")
			}
			return c.request(http.MethodGet, path, "", nil, nil) == nil
		})
	}
}

// StopAPIServer kills the API server. The rest of the control plane waits for it.
func (c *Cluster) StopAPIServer() {
	c.Helper()
	c.Kill(c.APIServer)
	c.Admin.CloseIdleConnections()
}

// SetKubeletConfig replaces fields of the cluster's KubeletConfiguration, each given as YAML, such as "maxPods: 5".
func (c *Cluster) SetKubeletConfig(settings ...string) {
	c.Helper()
	stored := Get[v1.ConfigMap](c, kubeletConfig)
	var config, changes map[string]any
	c.Must(yaml.Unmarshal([]byte(stored.Data["kubelet"]), &config))
	c.Must(yaml.Unmarshal([]byte(strings.Join(settings, "\n")), &changes))
	maps.Copy(config, changes)
	text, err := yaml.Marshal(config)
	c.Must(err)
	stored.Data["kubelet"] = string(text)
	Apply(c, stored)
}

// KubectlArgs puts the flags that make node.KubectlProgram the cluster's admin, in c.Namespace, before args.
func (c *Cluster) KubectlArgs(args ...string) []string {
	return slices.Concat([]string{"--kubeconfig", AdminKubeconfig, "--cache-dir", Dir + "/kubectl-cache", "--namespace", c.Namespace}, args)
}

// TryKubectl runs kubectl as the cluster's admin, and returns its output. The error holds its stderr.
func (c *Cluster) TryKubectl(args ...string) (string, error) {
	return c.Try(node.KubectlProgram, c.KubectlArgs(args...)...)
}

// Kubectl is TryKubectl for a command that must succeed.
func (c *Cluster) Kubectl(args ...string) string {
	c.Helper()
	return c.Exec(node.KubectlProgram, c.KubectlArgs(args...)...)
}

// ApplyYAML runs "kubectl apply" on text, whose objects go into c.Namespace.
func (c *Cluster) ApplyYAML(text string) {
	c.Helper()
	path := c.TempDir() + "/objects.yaml"
	c.WriteFile(path, text)
	// Validation, and a patch made by the client, would fetch the OpenAPI documents.
	c.Kubectl("apply", "--server-side", "--force-conflicts", "--validate=false", "--filename", path)
}
