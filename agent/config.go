// Package agent makes a folder of manifests true on one machine. It connects
// the other packages: files become desired pods, a worker drives each pod's
// lifecycle on the runtime, and the results are served as the Kubernetes API.
//
// [Run] blocks until its context ends. Read [Config] first, then wire.go, which
// lists the parts, and run.go, which starts and stops them. All logic is under internal/.
package agent

import (
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/builtin/services"
	"podherd/agent/internal/pods/eviction"
	"podherd/agent/internal/source/files"
	"podherd/runtime"
)

// Config says how an agent runs. Start from [DefaultConfig]; paths must be absolute.
type Config struct {
	ManifestDir string
	// ImageDir holds archives that are imported before pods start.
	ImageDir string
	// StateDir outlasts a reboot; RunDir does not.
	StateDir, RunDir, LogDir string
	// Socket is where the API listens.
	Socket string
	// SocketGroup, a name or a number, may use the socket beside root.
	SocketGroup string
	// APIAddress is where it listens for kubectl, on loopback. The zero value is nowhere.
	APIAddress netip.AddrPort

	// MetricsAddress, if set, is the HOST:PORT at which /metrics and /healthz are served, to anyone.
	MetricsAddress string

	// Containerd is a socket. With PrivateContainerd the agent starts its own instead.
	Containerd          string
	PrivateContainerd   bool
	ContainerdNamespace string

	// CNIConfDir, if set, replaces the built-in Bridge and its PodSubnet.
	CNIConfDir string
	CNIBinDirs []string
	PodSubnet  netip.Prefix
	Bridge     string
	// PodMTU is that of the built-in bridge and its pods. Zero follows the uplink.
	PodMTU int
	// Forwarding is "published" to forward only the pods' traffic and published ports, or "all" to set no limit.
	// With "auto" or "", it is the first where podherd turned ip_forward on.
	Forwarding string
	// ServiceSubnet holds the cluster IPs, and the address of the pods' name server.
	ServiceSubnet netip.Prefix

	// Kubeconfig, if set, is the path of a Node's credential, which takes the place of a [Join].
	Kubeconfig string
	// KubeletConfig, if set, is the path of a KubeletConfiguration that a Node uses in place of its cluster's.
	KubeletConfig string
	// SaveNoSecrets keeps a cluster's Secrets and tokens off the disk. After a reboot their pods then wait for the API server.
	SaveNoSecrets bool
	// SecretsKey, if set, is the path of the key with which they are encrypted.
	SecretsKey string

	// NodeName defaults to the name in a Node's credential, or else to the host name.
	NodeName string
	// NodeIPs, at most one for each family, are the node's addresses in place of that of the default route.
	NodeIPs []netip.Addr
	// NodeLabels come on top of the standard ones.
	NodeLabels map[string]string
	NodeTaints []v1.Taint
	// AllowedUnsafeSysctls may be set by pods. A final "*" matches any ending.
	AllowedUnsafeSysctls []string
	// OCIRuntime, if set, is the path of the program that takes runc's place for pods with no RuntimeClass.
	OCIRuntime string
	// ImageCredentialProviderConfig and ImageCredentialProviderBinDir are as for the kubelet. Both are set, or neither.
	ImageCredentialProviderConfig, ImageCredentialProviderBinDir string
	// SeccompDir holds the profiles that pods name.
	SeccompDir string

	// Eviction says when the node is short of memory, disk or PIDs.
	Eviction EvictionSettings
	// SystemReserved and KubeReserved are both taken from what the node offers to pods.
	SystemReserved, KubeReserved v1.ResourceList

	// PodMaxPIDs limits each pod's processes and threads. Zero is a quarter of the machine's, and less is no limit.
	PodMaxPIDs int64
	// PodsPerShim is the most pods that share a containerd shim, once UnsharedPods have one of their own. Below 2, none share.
	PodsPerShim, UnsharedPods int

	MaxRestartBackoff time.Duration
	// GivenFlags names the flags that were given. They win over a cluster's kubelet-config even where they have their default.
	GivenFlags []string
	// Version is podherd's, which a cluster is told.
	Version string
	// DrainOnExit stops the pods and clears up the machine when Run's context ends.
	DrainOnExit bool
	// KeeperCommand calls [runtime.KeepLogs] on the argument that is appended to it. It has no default.
	KeeperCommand []string
	// HolderArgs make this same program call [runtime.HoldPIDs]. They have no default.
	HolderArgs []string
	// NameServerArgs make this same program call [ServeNames] on the two arguments that are appended. They have no default.
	NameServerArgs []string
	Logger         *slog.Logger
}

// DefaultConfig returns the settings of the system's service.
func DefaultConfig() Config {
	return Config{
		PodsPerShim:         16,
		UnsharedPods:        8,
		ManifestDir:         "/etc/podherd/manifests",
		ImageDir:            "/etc/podherd/images",
		SeccompDir:          "/etc/podherd/seccomp",
		StateDir:            "/var/lib/podherd",
		RunDir:              "/run/podherd",
		LogDir:              "/var/log/pods",
		Socket:              "/run/podherd/podherd.sock",
		APIAddress:          netip.MustParseAddrPort("127.0.0.1:7443"),
		Containerd:          "/run/containerd/containerd.sock",
		ContainerdNamespace: "podherd",
		CNIBinDirs:          []string{"/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"},
		PodSubnet:           netip.MustParsePrefix("10.86.0.0/16"),
		ServiceSubnet:       netip.MustParsePrefix("10.96.0.0/16"),
		Bridge:              "podherd0",
		Eviction:            eviction.DefaultSettings(),
		Forwarding:          "auto",
		MaxRestartBackoff:   5 * time.Minute,
		Logger:              slog.Default(),
	}
}

// containerdName is saved with the state, so its wording must not change.
func (cfg *Config) containerdName() string {
	if cfg.PrivateContainerd {
		return fmt.Sprintf("the private containerd (namespace %s)", cfg.ContainerdNamespace)
	}
	return fmt.Sprintf("the containerd at %s (namespace %s)", canonicalSocket(cfg.Containerd), cfg.ContainerdNamespace)
}

func (cfg *Config) runtime() runtime.Config {
	return runtime.Config{
		StateDir: cfg.StateDir, RunDir: cfg.RunDir, LogDir: cfg.LogDir,
		Containerd: cfg.Containerd, PrivateContainerd: cfg.PrivateContainerd, ContainerdNamespace: cfg.ContainerdNamespace,
		CNIConfDir: cfg.CNIConfDir, CNIBinDirs: cfg.CNIBinDirs, Bridge: cfg.Bridge, PodSubnet: cfg.PodSubnet,
		ServiceSubnet: cfg.ServiceSubnet, PodMTU: cfg.PodMTU, Forwarding: cfg.Forwarding,
		ImageCredentialProviderConfig: cfg.ImageCredentialProviderConfig, ImageCredentialProviderBinDir: cfg.ImageCredentialProviderBinDir,
		OCIRuntime: cfg.OCIRuntime, SeccompDir: cfg.SeccompDir, KeeperCommand: cfg.KeeperCommand, HolderArgs: cfg.HolderArgs, Logger: cfg.Logger,
		PodMaxPIDs: cfg.PodMaxPIDs, NodeIPs: cfg.NodeIPs, PodsPerShim: cfg.PodsPerShim, UnsharedPods: cfg.UnsharedPods,
	}
}

// canonicalSocket gives one name to a socket that need not exist at present.
func canonicalSocket(path string) string {
	if rest, ok := strings.CutPrefix(path, "/var/run/"); ok {
		return "/run/" + rest
	}
	return path
}

func (cfg *Config) statePath(name string) string { return filepath.Join(cfg.StateDir, name) }

func (cfg *Config) files() files.Config {
	return files.Config{Dir: cfg.ManifestDir, StateDir: cfg.statePath("manifests"), Logger: cfg.Logger}
}

func (cfg *Config) services() services.Config {
	s := services.Config{StateDir: cfg.StateDir, RunDir: cfg.RunDir, Subnet: cfg.ServiceSubnet, Table: "podherd", ServerArgs: cfg.NameServerArgs, Logger: cfg.Logger}
	if cfg.CNIConfDir == "" {
		s.Bridge, s.PodSubnet = cfg.Bridge, cfg.PodSubnet
	}
	if cfg.Bridge != DefaultConfig().Bridge {
		s.Table += "-" + cfg.Bridge
	}
	return s
}
