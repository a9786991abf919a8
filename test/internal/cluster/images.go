package cluster

import (
	"os/exec"
	"path/filepath"

	"podherd/test/internal/image"
)

// The names by which manifests ask for images.
const (
	KubeProxyImage     = "registry.k8s.io/kube-proxy:" + version
	CoreDNSImage       = "registry.k8s.io/coredns/coredns:v1.12.1" // holds 1.8.4
	MetricsServerImage = "registry.k8s.io/metrics-server/metrics-server:v0.8.1"
	RegistrarImage     = "registry.k8s.io/sig-storage/csi-node-driver-registrar:test"
	CSIDriverImage     = "docker.io/library/csidriver:1"

	version = "v1.34.3"
)

// AddControlPlaneImages adds the images of the static pods in Dir/manifests.
func (c *Cluster) AddControlPlaneImages() {
	c.Helper()
	for _, program := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		c.AddImages(c.imageOf("registry.k8s.io/"+program+":"+version, program, map[string]string{}))
	}
}

// AddCoreDNSImage adds CoreDNSImage.
func (c *Cluster) AddCoreDNSImage() {
	c.Helper()
	c.AddImages(c.imageOf(CoreDNSImage, "coredns", map[string]string{}))
}

// AddMetricsServerImage adds MetricsServerImage.
func (c *Cluster) AddMetricsServerImage() {
	c.Helper()
	c.AddImages(c.imageOf(MetricsServerImage, "metrics-server", map[string]string{}))
}

// AddCSIImages adds RegistrarImage and CSIDriverImage.
func (c *Cluster) AddCSIImages() {
	c.Helper()
	c.AddImages(c.imageOf(RegistrarImage, "csi-node-driver-registrar", map[string]string{}))
	c.AddImages(c.imageOf(CSIDriverImage, "csidriver", map[string]string{}))
}

// AddKubeProxyImage adds KubeProxyImage, with this machine's iptables and nft.
func (c *Cluster) AddKubeProxyImage() {
	c.Helper()
	sources := map[string]string{}
	for _, name := range []string{"iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore", "nft"} {
		path, err := exec.LookPath(name)
		c.Must(err)
		sources["/usr/local/bin/"+name] = path
	}
	// iptables loads a library for each match and target.
	for _, pattern := range []string{"/usr/lib*/xtables/*.so", "/usr/lib/*/xtables/*.so"} {
		extensions, err := filepath.Glob(pattern)
		c.Must(err)
		for _, path := range extensions {
			sources[path] = path
		}
	}
	c.AddImages(c.imageOf(KubeProxyImage, "kube-proxy", sources))
}

// imageOf returns Busybox with one of Programs as its entrypoint, and more files as image.Programs takes them.
func (c *Cluster) imageOf(name, program string, sources map[string]string) image.Image {
	c.Helper()
	path := "/usr/local/bin/" + program
	sources[path] = Programs + "/" + program
	files, err := image.Programs(sources)
	c.Must(err)
	made := c.Busybox().With(name, files...)
	made.Config.Env = []string{"PATH=/usr/local/bin:/bin"}
	made.Config.Entrypoint, made.Config.Cmd = []string{path}, nil
	return made
}
