package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"podherd/agent"
	"podherd/cmd/podherd/internal/logline"
	"podherd/runtime"
)

const keeperCommand = "log-keeper"

// gcPercent trades processor time for memory: the heap is small, so a collection is short.
const gcPercent = 30

func newAgentCommand() *cobra.Command {
	cfg := agent.DefaultConfig()
	cfg.KeeperCommand = []string{"/proc/self/exe", keeperCommand}
	cfg.HolderArgs = []string{holderCommand}
	cfg.NameServerArgs = []string{nameServerCommand}
	var subnet, serviceSubnet, logFormat, logLevel string
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run the pods in the manifest folder",
		Long: `Run the pods in the manifest folder, and follow every change to it. Needs root.

SIGTERM or Ctrl-C ends the agent and leaves the pods running, unless
--drain-on-exit is given. The socket defaults to ` + socketName + ` in the run folder.`,
		Example: `  sudo podherd agent
  sudo podherd agent --manifests ./pods --private-containerd --drain-on-exit`,
		Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cfg.PodSubnet, err = parseSubnet(subnet); err != nil {
				return misuse(cmd, "%w", err)
			}
			if cfg.ServiceSubnet, err = parseServiceSubnet(serviceSubnet, &cfg); err != nil {
				return misuse(cmd, "%w", err)
			}
			if cfg.Logger, err = newLogger(logFormat, logLevel); err != nil {
				return misuse(cmd, "%w", err)
			}
			cfg.Socket = socketPath(cmd, filepath.Join(cfg.RunDir, socketName))
			cfg.Containerd = strings.TrimPrefix(cfg.Containerd, "unix://")
			if err := errors.Join(anchorPaths(&cfg), checkValues(&cfg), checkConflicts(cmd, &cfg)); err != nil {
				return misuse(cmd, "%w", err)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, release := untilSignalled(cmd.Context(), cfg.Logger)
			defer release()
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(gcPercent)
			}
			klog.SetSlogLogger(slog.New(slog.DiscardHandler)) // the streaming library would repeat what it tells each client
			return agent.Run(ctx, cfg)
		},
	}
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
	f.StringVar(&cfg.OCIRuntime, "oci-runtime", "", "`program` that runs pods with no runtimeClassName, such as crun (default runc)")
	f.StringVar(&cfg.CNIConfDir, "cni-conf-dir", cfg.CNIConfDir, "`folder` of CNI configuration to use instead of the built-in bridge")
	f.StringSliceVar(&cfg.CNIBinDirs, "cni-bin-dir", cfg.CNIBinDirs, "`folders` to search for CNI plugins")
	f.StringVar(&subnet, "pod-subnet", cfg.PodSubnet.String(), "IPv4 `subnet` of the built-in bridge")
	f.StringVar(&serviceSubnet, "service-subnet", cfg.ServiceSubnet.String(), "IPv4 `subnet` for the cluster IPs of Services")
	f.StringVar(&cfg.Bridge, "bridge", cfg.Bridge, "`name` of the built-in bridge")
	f.StringVar(&cfg.NodeName, "node-name", cfg.NodeName, "`name` of this node (default the host name)")
	addNodeFlags(f, &cfg)
	f.StringVar(&cfg.MetricsAddress, "metrics-address", "", "`host:port` at which to serve /metrics and /healthz, to anyone (default none)")
	f.DurationVar(&cfg.MaxRestartBackoff, "max-restart-backoff", cfg.MaxRestartBackoff, "longest wait before a container restarts, from 1s to 5m")
	f.BoolVar(&cfg.DrainOnExit, "drain-on-exit", false, "on SIGTERM or Ctrl-C, stop the pods in order and clean up the machine")
	f.StringVar(&logFormat, "log-format", "text", "`format` of the agent's own log: text or json")
	f.StringVar(&logLevel, "log-level", "info", "least `level` to log: debug, info, warn or error")
	return cmd
}

func newKeeperCommand() *cobra.Command {
	return &cobra.Command{
		Use:    keeperCommand + " DIR",
		Short:  "Write the containers' logs (the agent starts this itself)",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			logger := slog.New(logline.New(os.Stderr, logline.StderrStamp(), slog.LevelInfo))
			ctx, release := untilSignalled(cmd.Context(), logger)
			defer release()
			return runtime.KeepLogs(ctx, args[0], logger)
		},
	}
}

func newLogger(format, levelName string) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(levelName)) != nil {
		return nil, fmt.Errorf("--log-level must be debug, info, warn or error, not %q", levelName)
	}
	switch format {
	case "text":
		return slog.New(logline.New(os.Stderr, logline.StderrStamp(), level)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level})), nil
	}
	return nil, fmt.Errorf("--log-format must be text or json, not %q", format)
}

func parseSubnet(text string) (netip.Prefix, error) {
	subnet, err := netip.ParsePrefix(text)
	switch {
	case err != nil || !subnet.Addr().Is4():
		return subnet, fmt.Errorf("--pod-subnet must be an IPv4 subnet such as 10.86.0.0/16, not %q", text)
	case subnet.Bits() < 8 || subnet.Bits() > 30:
		return subnet, fmt.Errorf("--pod-subnet must be from /8 to /30, not /%d", subnet.Bits())
	case subnet != subnet.Masked():
		return subnet, fmt.Errorf("--pod-subnet %s has host bits set; did you mean %s?", subnet, subnet.Masked())
	}
	return subnet, nil
}

// anchorPaths makes paths absolute: containerd and the log keeper are given
// them too, and work in other folders.
func anchorPaths(cfg *agent.Config) error {
	var problems []error
	anchor := func(flag string, path *string) {
		if *path == "" {
			problems = append(problems, fmt.Errorf("--%s must not be empty", flag))
		} else if absolute, err := filepath.Abs(*path); err != nil {
			problems = append(problems, fmt.Errorf("--%s: %w", flag, err))
		} else {
			*path = absolute
		}
	}
	anchor("manifests", &cfg.ManifestDir)
	anchor("images", &cfg.ImageDir)
	anchor("seccomp-dir", &cfg.SeccompDir)
	anchor("state-dir", &cfg.StateDir)
	anchor("run-dir", &cfg.RunDir)
	anchor("log-dir", &cfg.LogDir)
	anchor("socket", &cfg.Socket)
	anchor("containerd", &cfg.Containerd)
	if cfg.CNIConfDir != "" {
		anchor("cni-conf-dir", &cfg.CNIConfDir)
	}
	if cfg.OCIRuntime != "" {
		if found, err := exec.LookPath(cfg.OCIRuntime); err != nil {
			problems = append(problems, fmt.Errorf("--oci-runtime %q cannot be run: %w", cfg.OCIRuntime, errors.Unwrap(err)))
		} else {
			cfg.OCIRuntime = found
			anchor("oci-runtime", &cfg.OCIRuntime)
		}
	}
	for i := range cfg.CNIBinDirs {
		anchor("cni-bin-dir", &cfg.CNIBinDirs[i])
	}
	return errors.Join(problems...)
}

func checkValues(cfg *agent.Config) error {
	const maxSocketPath, maxNamespace = 107, 76
	switch {
	case cfg.MaxRestartBackoff < time.Second || cfg.MaxRestartBackoff > 5*time.Minute:
		return fmt.Errorf("--max-restart-backoff must be from 1s to 5m, not %s", cfg.MaxRestartBackoff)
	case cfg.MetricsAddress != "" && !isHostPort(cfg.MetricsAddress):
		return fmt.Errorf("--metrics-address must be HOST:PORT, as in 127.0.0.1:9464 or :9464, not %q", cfg.MetricsAddress)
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
	case cfg.PrivateContainerd && given("containerd"):
		return errors.New("--containerd and --private-containerd exclude each other")
	case cfg.CNIConfDir != "" && (given("pod-subnet") || given("bridge")):
		return errors.New("--pod-subnet and --bridge describe the built-in bridge, which --cni-conf-dir replaces")
	}
	return nil
}
