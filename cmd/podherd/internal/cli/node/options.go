package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"podherd/agent"
	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/logline"
	"podherd/lifecycle/podspec"
)

// agentOptions are the agent's flags, which doctor takes too.
type agentOptions struct {
	config                                        agent.Config
	podSubnet, serviceSubnet, logFormat, logLevel string
	saveSecrets                                   bool
}

func (o *agentOptions) addFlags(cmd *cobra.Command) {
	o.config = agent.DefaultConfig()
	cfg := &o.config
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&cfg.ManifestDir, "manifests", cfg.ManifestDir, "`folder` of manifests to run")
	f.StringVar(&cfg.ImageDir, "images", cfg.ImageDir, "`folder` of image archives (*.tar) to import")
	f.StringVar(&cfg.StateDir, "state-dir", cfg.StateDir, "`folder` for what outlasts a reboot")
	f.StringVar(&cfg.RunDir, "run-dir", cfg.RunDir, "`folder` for what lasts until a reboot")
	f.StringVar(&cfg.LogDir, "log-dir", cfg.LogDir, "`folder` for the containers' logs")
	f.StringVar(&cfg.SocketGroup, "socket-group", "", "`group` that may use the socket beside root, which gives it root's powers")
	f.Var(loopbackFlag{&cfg.APIAddress}, "api-address", "loopback `address` for kubectl, or \"\" for none")
	f.StringVar(&cfg.Containerd, "containerd", cfg.Containerd, "`path` of containerd's socket")
	f.BoolVar(&cfg.PrivateContainerd, "private-containerd", false, "start a containerd of podherd's own, under the state folder")
	f.StringVar(&cfg.ContainerdNamespace, "containerd-namespace", cfg.ContainerdNamespace, "containerd `namespace` for images and containers")
	f.StringVar(&cfg.ImageCredentialProviderConfig, "image-credential-provider-config", "", "`file` or folder with the kubelet's CredentialProviderConfig")
	f.StringVar(&cfg.ImageCredentialProviderBinDir, "image-credential-provider-bin-dir", "", "`folder` of the image credential providers")
	f.StringVar(&cfg.OCIRuntime, "oci-runtime", "", "`program` that runs pods with no runtimeClassName, such as crun (default runc)")
	f.StringVar(&cfg.CNIConfDir, "cni-conf-dir", cfg.CNIConfDir, "`folder` of CNI configuration to use instead of the built-in bridge")
	f.StringSliceVar(&cfg.CNIBinDirs, "cni-bin-dir", cfg.CNIBinDirs, "`folders` to search for CNI plugins")
	f.StringVar(&o.podSubnet, "pod-subnet", cfg.PodSubnet.String(), "IPv4 `subnet` of the built-in bridge")
	f.StringVar(&o.serviceSubnet, "service-subnet", cfg.ServiceSubnet.String(), "IPv4 `subnet` for the cluster IPs of Services")
	f.StringVar(&cfg.Bridge, "bridge", cfg.Bridge, "`name` of the built-in bridge")
	f.IntVar(&cfg.PodMTU, "pod-mtu", 0, "`MTU` of the built-in bridge and its pods (default that of the uplink, up to 1500)")
	f.StringVar(&cfg.Forwarding, "forwarding", cfg.Forwarding, "`what` the node forwards for other machines: published (ports), all, or auto for published where podherd turned ip_forward on")
	f.StringVar(&cfg.Kubeconfig, "kubeconfig", "", "`file` with a Node's credential, to be a Node of its cluster without \"podherd join\"")
	f.StringVar(&cfg.KubeletConfig, "kubelet-config", "", "`file` with a KubeletConfiguration, for a Node to use in place of its cluster's")
	f.BoolVar(&o.saveSecrets, "save-secrets", true, "save a cluster's Secrets and tokens, so that their pods start after a reboot with no API server")
	f.StringVar(&cfg.SecretsKey, "secrets-key", "", "`file` of 32 or more random bytes, off this disk, with which to encrypt the saved Secrets and tokens")
	f.StringVar(&cfg.NodeName, "node-name", cfg.NodeName, "`name` of this node (default the host name)")
	addNodeFlags(f, cfg)
	addEvictionFlags(f, cfg)
	f.StringVar(&cfg.MetricsAddress, "metrics-address", "", "`host:port` at which to serve /metrics and /healthz, to anyone (default none)")
	f.DurationVar(&cfg.MaxRestartBackoff, "max-restart-backoff", cfg.MaxRestartBackoff, "longest wait before a container restarts, from 1s to 5m")
	f.BoolVar(&cfg.DrainOnExit, "drain-on-exit", false, "on SIGTERM or Ctrl-C, stop the pods in order and clean up the machine")
	f.StringVar(&o.logFormat, "log-format", "text", "`format` of the agent's own log: text or json")
	f.StringVar(&o.logLevel, "log-level", "info", "least `level` to log: debug, info, warn or error")
}

// addNodeFlags adds the flags that say which pods the node takes.
func addNodeFlags(f *pflag.FlagSet, cfg *agent.Config) {
	f.Var(&listFlag{add: func(item string) error {
		ip, err := netip.ParseAddr(item)
		if ip = ip.Unmap(); err != nil || !ip.IsGlobalUnicast() || ip.Zone() != "" {
			return fmt.Errorf("%q is no address at which other machines can reach this one", item)
		} else if slices.ContainsFunc(cfg.NodeIPs, func(other netip.Addr) bool { return other.Is6() == ip.Is6() }) {
			return errors.New("give one IPv4 and one IPv6 address at most")
		}
		cfg.NodeIPs = append(cfg.NodeIPs, ip)
		return nil
	}}, "node-ip", "`addresses` of this node, one for each family (default that of the default route)")
	f.Var(&listFlag{add: func(item string) error {
		key, value, err := parseLabel(item)
		if cfg.NodeLabels == nil {
			cfg.NodeLabels = map[string]string{}
		}
		cfg.NodeLabels[key] = value
		return err
	}}, "node-labels", "`labels` of this node beside the standard ones, as KEY=VALUE,...")
	f.Var(&listFlag{add: func(item string) error {
		taint, err := parseTaint(item)
		cfg.NodeTaints = append(cfg.NodeTaints, taint)
		return err
	}}, "node-taints", "`taints` of this node, as KEY[=VALUE]:EFFECT,...")
	f.Var(&listFlag{add: func(item string) error {
		cfg.AllowedUnsafeSysctls = append(cfg.AllowedUnsafeSysctls, item)
		if !podspec.OwnsSysctl(&v1.PodSpec{}, item) {
			return errors.New("only sysctls under net., kernel.shm, kernel.msg, kernel.sem and fs.mqueue. belong to a pod")
		}
		return nil
	}}, "allowed-unsafe-sysctls", "`sysctls` that pods may set beside the safe ones, such as net.core.somaxconn,kernel.msg*")
	f.Int64Var(&cfg.PodMaxPIDs, "pod-max-pids", 0, "`number` of processes and threads that a pod may have, or -1 for any (default a quarter of the machine's)")
	f.IntVar(&cfg.PodsPerShim, "pods-per-shim", cfg.PodsPerShim, "`number` of pods that may share a containerd shim, or 1 to give each its own")
	f.IntVar(&cfg.UnsharedPods, "unshared-pods", cfg.UnsharedPods, "`number` of pods that get a containerd shim of their own before any share")
	f.StringVar(&cfg.SeccompDir, "seccomp-dir", cfg.SeccompDir, "`folder` of the seccomp profiles that pods name")
}

// complete checks the flags, and fills in the parts of config that follow from them.
func (o *agentOptions) complete(cmd *cobra.Command) error {
	cfg := &o.config
	cfg.Version = cmd.Root().Annotations["version"]
	cmd.Flags().Visit(func(flag *pflag.Flag) { cfg.GivenFlags = append(cfg.GivenFlags, flag.Name) })
	cfg.SaveNoSecrets = !o.saveSecrets
	var podErr, serviceErr, overlapErr, logErr error
	cfg.PodSubnet, podErr = podSubnetRule.parse(o.podSubnet)
	cfg.ServiceSubnet, serviceErr = serviceSubnetRule.parse(o.serviceSubnet)
	if cfg.CNIConfDir == "" && cfg.ServiceSubnet.Overlaps(cfg.PodSubnet) {
		overlapErr = fmt.Errorf("--service-subnet %s overlaps --pod-subnet %s", cfg.ServiceSubnet, cfg.PodSubnet)
	}
	cfg.Logger, logErr = newLogger(o.logFormat, o.logLevel)
	cfg.Socket = cli.SocketPath(cmd, filepath.Join(cfg.RunDir, cli.SocketName))
	cfg.Containerd = strings.TrimPrefix(cfg.Containerd, "unix://")
	if err := cmp.Or(podErr, serviceErr, overlapErr, logErr, errors.Join(makePathsAbsolute(cfg), checkValues(cfg), cfg.Eviction.Check(), checkConflicts(cmd, cfg))); err != nil {
		return cli.UsageError(cmd, err)
	}
	return nil
}

func newLogger(format, levelName string) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(levelName)) != nil {
		return nil, fmt.Errorf("--log-level must be debug, info, warn or error, not %q", levelName)
	}
	switch format {
	case "text":
		return slog.New(logline.New(os.Stderr, logline.StderrPrefix(), level)), nil
	case "json":
		return slog.New(logline.NewJSON(os.Stderr, level)), nil
	}
	return nil, fmt.Errorf("--log-format must be text or json, not %q", format)
}

// subnetRule is what a flag that takes a subnet accepts.
type subnetRule struct {
	flag, example    string
	minBits, maxBits int
	globalUnicast    bool
}

var (
	podSubnetRule     = subnetRule{flag: "--pod-subnet", example: "10.86.0.0/16", minBits: 8, maxBits: 30}
	serviceSubnetRule = subnetRule{flag: "--service-subnet", example: "10.96.0.0/16", minBits: 12, maxBits: 27, globalUnicast: true}
)

func (r subnetRule) parse(text string) (netip.Prefix, error) {
	subnet, err := netip.ParsePrefix(text)
	switch {
	case err != nil || !subnet.Addr().Is4() || r.globalUnicast && !subnet.Addr().IsGlobalUnicast():
		return subnet, fmt.Errorf("%s must be an IPv4 subnet such as %s, not %q", r.flag, r.example, text)
	case subnet.Bits() < r.minBits || subnet.Bits() > r.maxBits:
		return subnet, fmt.Errorf("%s must be from /%d to /%d, not /%d", r.flag, r.minBits, r.maxBits, subnet.Bits())
	case subnet != subnet.Masked():
		return subnet, fmt.Errorf("%s %s has host bits set; did you mean %s?", r.flag, subnet, subnet.Masked())
	}
	return subnet, nil
}

// makePathsAbsolute is needed because containerd and the log keeper are given
// the paths too, and have other working directories.
func makePathsAbsolute(cfg *agent.Config) error {
	var problems []error
	resolve := func(flag string, path *string) {
		if *path == "" {
			problems = append(problems, fmt.Errorf("--%s must not be empty", flag))
		} else if absolute, err := filepath.Abs(*path); err != nil {
			problems = append(problems, fmt.Errorf("--%s: %w", flag, err))
		} else {
			*path = absolute
		}
	}
	resolve("manifests", &cfg.ManifestDir)
	resolve("images", &cfg.ImageDir)
	resolve("seccomp-dir", &cfg.SeccompDir)
	resolve("state-dir", &cfg.StateDir)
	resolve("run-dir", &cfg.RunDir)
	resolve("log-dir", &cfg.LogDir)
	resolve("socket", &cfg.Socket)
	resolve("containerd", &cfg.Containerd)
	if cfg.CNIConfDir != "" {
		resolve("cni-conf-dir", &cfg.CNIConfDir)
	}
	if cfg.Kubeconfig != "" {
		resolve("kubeconfig", &cfg.Kubeconfig)
	}
	if cfg.SecretsKey != "" {
		resolve("secrets-key", &cfg.SecretsKey)
	}
	if cfg.KubeletConfig != "" {
		resolve("kubelet-config", &cfg.KubeletConfig)
	}
	if (cfg.ImageCredentialProviderConfig == "") != (cfg.ImageCredentialProviderBinDir == "") {
		problems = append(problems, errors.New("--image-credential-provider-config and --image-credential-provider-bin-dir must be given together"))
	} else if cfg.ImageCredentialProviderConfig != "" {
		resolve("image-credential-provider-config", &cfg.ImageCredentialProviderConfig)
		resolve("image-credential-provider-bin-dir", &cfg.ImageCredentialProviderBinDir)
	}
	if cfg.OCIRuntime != "" {
		if found, err := exec.LookPath(cfg.OCIRuntime); err != nil {
			problems = append(problems, fmt.Errorf("--oci-runtime %q cannot be run: %w", cfg.OCIRuntime, errors.Unwrap(err)))
		} else {
			cfg.OCIRuntime = found
			resolve("oci-runtime", &cfg.OCIRuntime)
		}
	}
	for i := range cfg.CNIBinDirs {
		resolve("cni-bin-dir", &cfg.CNIBinDirs[i])
	}
	return errors.Join(problems...)
}

func checkValues(cfg *agent.Config) error {
	const maxSocketPath, maxNamespace = 107, 76
	const minPodPIDs = 16 // runc needs several threads to start a container
	switch {
	case cfg.MaxRestartBackoff < time.Second || cfg.MaxRestartBackoff > 5*time.Minute:
		return fmt.Errorf("--max-restart-backoff must be from 1s to 5m, not %s", cfg.MaxRestartBackoff)
	case cfg.MetricsAddress != "" && !isHostPort(cfg.MetricsAddress):
		return fmt.Errorf("--metrics-address must be HOST:PORT, as in 127.0.0.1:9464 or :9464, not %q", cfg.MetricsAddress)
	case cfg.PodMaxPIDs < -1 || cfg.PodMaxPIDs > 0 && cfg.PodMaxPIDs < minPodPIDs:
		return fmt.Errorf("--pod-max-pids must be at least %d, or -1 for no limit, not %d", minPodPIDs, cfg.PodMaxPIDs)
	case cfg.PodsPerShim < 1:
		return fmt.Errorf("--pods-per-shim must be at least 1, not %d", cfg.PodsPerShim)
	case cfg.UnsharedPods < 0:
		return fmt.Errorf("--unshared-pods must be at least 0, not %d", cfg.UnsharedPods)
	case cfg.PodMTU != 0 && (cfg.PodMTU < 576 || cfg.PodMTU > 65535):
		return fmt.Errorf("--pod-mtu must be from 576 to 65535, or 0 to follow the uplink, not %d", cfg.PodMTU)
	case !slices.Contains([]string{"auto", "published", "all"}, cfg.Forwarding):
		return fmt.Errorf("--forwarding must be auto, published or all, not %q", cfg.Forwarding)
	case len(cfg.CNIBinDirs) == 0:
		return errors.New("--cni-bin-dir must name at least one folder")
	case len(cfg.Socket) > maxSocketPath:
		return fmt.Errorf("the socket's path %q is longer than the %d bytes that Linux allows; choose another with --socket", cfg.Socket, maxSocketPath)
	case !regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,14}$`).MatchString(cfg.Bridge):
		return fmt.Errorf("--bridge must be up to 15 letters, digits, '.', '_' or '-', starting with a letter or digit, not %q", cfg.Bridge)
	case len(cfg.ContainerdNamespace) > maxNamespace || !regexp.MustCompile(`^[A-Za-z0-9]+([._-][A-Za-z0-9]+)*$`).MatchString(cfg.ContainerdNamespace):
		return fmt.Errorf("--containerd-namespace must be up to %d letters and digits, joined by single '.', '_' or '-', not %q", maxNamespace, cfg.ContainerdNamespace)
	case cfg.NodeName != "" && len(validation.IsDNS1123Subdomain(cfg.NodeName)) > 0:
		return fmt.Errorf("--node-name must be a lower-case DNS name, not %q", cfg.NodeName)
	}
	return nil
}

func isHostPort(address string) bool {
	_, port, _ := net.SplitHostPort(address)
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number > 0
}

// checkConflicts refuses a flag that another one would leave without effect.
func checkConflicts(cmd *cobra.Command, cfg *agent.Config) error {
	given := cmd.Flags().Changed
	switch {
	case cfg.SaveNoSecrets && cfg.SecretsKey != "":
		return errors.New("--secrets-key and --save-secrets=false exclude each other")
	case cfg.PrivateContainerd && given("containerd"):
		return errors.New("--containerd and --private-containerd exclude each other")
	case cfg.CNIConfDir != "" && (given("pod-subnet") || given("bridge")):
		return errors.New("--pod-subnet and --bridge describe the built-in bridge, which --cni-conf-dir replaces")
	case cfg.CNIConfDir != "" && (given("pod-mtu") || given("forwarding")):
		return errors.New("--pod-mtu and --forwarding apply to the built-in bridge, which --cni-conf-dir replaces")
	}
	return nil
}
