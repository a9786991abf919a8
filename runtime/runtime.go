// Package runtime is the machine: containerd, images, sandboxes, volumes and
// logs. It carries out what it is told and decides nothing. Read [Runtime]
// first, then sandbox.go and container.go.
//
// Every call is safe to repeat after a crash of the agent or of containerd,
// and removing what is gone succeeds. For one pod, the calls that create,
// start, release or remove must not overlap; all others may.
//
// Calls wait, until their context ends, for a containerd that is down or hung.
// What can hang for one pod alone, its shim or a mount, has a timeout. The call
// then fails and may be repeated or, if it stops the pod, bypasses the shim.
package runtime

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	goruntime "runtime"
	"sync"

	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/cgroup"
	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/images"
	"podherd/runtime/internal/images/keyring"
	"podherd/runtime/internal/keylock"
	"podherd/runtime/internal/logs"
	"podherd/runtime/internal/network"
	"podherd/runtime/internal/sandbox"
	"podherd/runtime/internal/startqueue"
	"podherd/runtime/internal/task"
)

// Config describes the machine. Its paths are absolute.
type Config struct {
	// StateDir outlasts a reboot; RunDir does not.
	StateDir, RunDir, LogDir string

	// Containerd is a socket. It is not used with PrivateContainerd.
	Containerd          string
	PrivateContainerd   bool
	ContainerdNamespace string

	// CNIConfDir, if set, replaces the built-in Bridge and its PodSubnet.
	CNIConfDir string
	CNIBinDirs []string
	Bridge     string
	PodSubnet  netip.Prefix
	// NetworkAddOn says that a cluster's add-on fills CNIConfDir. Pods wait for it, and may have IPv6.
	// Those that are on the built-in bridge keep it.
	NetworkAddOn bool
	// NodeRules, with NetworkAddOn, keeps other machines from 127.0.0.0/8, as every Node does.
	NodeRules bool
	// Cluster, with NetworkAddOn, lets the node and its pods keep their addresses while it is cut off. It must not block.
	Cluster func() Cluster
	// NodeIPs, at most one for each family, are the node's addresses in place of that of the default route.
	NodeIPs []netip.Addr
	// ServiceSubnet, if set, is routed to the bridge while the node has no default route.
	ServiceSubnet netip.Prefix
	// PodMTU is that of the bridge and its pods. Zero follows the uplink.
	PodMTU int
	// Forwarding is "published" to forward only the pods' traffic and published ports, or "all" to set no limit.
	// Otherwise it is the first where podherd turned ip_forward on.
	Forwarding string
	// NetworkChanged, if set, is called after the node's links or addresses have changed. Like the next two, it must not block.
	NetworkChanged func()
	// NetworkRepaired, if set, is told of each thing that was put back.
	NetworkRepaired func(what, message string)
	// NetworkProblem, if set, is told why a part cannot be put back, and of nil while it works.
	NetworkProblem func(part string, err error)
	// ClusterDNS, if set, returns the name server of pods with a ClusterFirst policy, if there is one.
	ClusterDNS func() netip.Addr
	// NameServers, if set, take the place of ClusterDNS.
	NameServers []netip.Addr
	// ClusterDomain defaults to cluster.local.
	ClusterDomain string
	// ResolvConf, if set, names the file that pods inherit from, or is empty for none.
	ResolvConf *string
	// Cgroupfs makes cgroups without systemd, also on a machine that has it.
	Cgroupfs bool
	// MaxLogSize is the size at which a log is rotated, and MaxLogFiles how many files it keeps. Zero means 10 MiB, and 5.
	MaxLogSize  int64
	MaxLogFiles int
	// OCIRuntime, if set, is the path of the program that takes runc's place for pods with no RuntimeClass.
	OCIRuntime string
	// SeccompDir holds the profiles that pods name.
	SeccompDir string
	// Allocatable is the CPU, memory and disk that the node offers to pods.
	Allocatable v1.ResourceList
	// PodMemory, if set, is what all pods together may use, in place of the allocatable memory or [MaxPodMemory].
	PodMemory int64
	// PodMaxPIDs limits each pod's processes and threads. Zero is a quarter of the machine's, and less is no limit.
	PodMaxPIDs int64
	// PodsPerShim is the most pods that share a containerd shim, once UnsharedPods have one of their own. Below 2, none share.
	PodsPerShim, UnsharedPods int

	Objects Objects
	// Devices, if set, says how a container gets its devices. An error holds its start. It must not block.
	Devices func(pod *v1.Pod, container string) ([]DeviceEdits, error)

	// ImageCredentialProviderConfig and ImageCredentialProviderBinDir are as for the kubelet. Both are set, or neither.
	ImageCredentialProviderConfig, ImageCredentialProviderBinDir string
	// WantedImages lists the images to keep. None is removed while that is not known.
	WantedImages func() (uses []ImageUse, known bool)
	// ImageGCHigh and ImageGCLow are the percentages of the disk at which their removal starts and ends. Zero means 85, and 80.
	ImageGCHigh, ImageGCLow int
	// ImagesArrived is called when the user has imported or pulled an image.
	ImagesArrived func()

	// MakeRoom, if set, is called before each step that writes to the disk, and frees some of it if it is full.
	MakeRoom func(forRemoval bool)

	// KeeperCommand calls [KeepLogs] on the argument that is appended to it.
	KeeperCommand []string
	// HolderArgs make this same program call [HoldPIDs].
	HolderArgs []string
	// LogsDropped is told of lines that could not be written. It must not block.
	LogsDropped func(pod v1.ObjectReference, container string, lines int64)
	// Warn, if set, records a Warning event about a problem that a call got around. It must not block.
	Warn   func(pod *v1.Pod, reason, message string)
	Logger *slog.Logger
}

// Runtime is safe for concurrent use.
type Runtime struct {
	cfg        Config
	private    *daemon.Private // nil with the system's containerd
	conn       *daemon.Conn
	tasks      *task.Tasks
	images     *images.Store
	network    *network.Network
	logs       *logs.Client
	cgroups    cgroup.Driver
	moves      cgroup.Moves
	forks      *cgroup.ForkWatcher
	oomKills   *cgroup.PodOOMKills
	masked     []string
	privileges *privileges
	starts     *startqueue.Queue
	cleanups   *startqueue.Queue // for deletes, and never for signals

	sandboxStore *sandbox.Store
	storeFailed  sync.Once

	resolvers keylock.Locks // by UID: held while a pod's resolv.conf is written
	specs     keylock.Locks // by UID: held while a container's spec is built
	removals  keylock.Locks // by UID: keeps a snapshot from being made for a sandbox that is going
	sessions  *sessions
	layers    sync.Map // the writableLayer of each container that was measured, by its id
	debugPods sync.Map // the target of each debug pod, by the debug pod's UID
}

// Error is a failure for which Kubernetes has a name.
type Error struct {
	Reason string // such as "ErrImagePull" or "CreateContainerConfigError"
	Err    error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Open adopts what an earlier Runtime left running. It does not wait for containerd.
func Open(cfg Config) (r *Runtime, err error) {
	r = &Runtime{cfg: cfg, cgroups: cgroup.Detect(), sessions: newSessions()}
	r.starts, r.cleanups = startqueue.ForThisMachine()
	if r.privileges, err = detectPrivileges(); err != nil {
		return nil, err
	}
	providers, err := keyring.LoadProviders(cfg.ImageCredentialProviderConfig, cfg.ImageCredentialProviderBinDir)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(r.keepOldIDs(), r.chooseCgroupDriver()); err != nil {
		return nil, err
	}
	if r.sandboxStore, err = sandbox.OpenStore(filepath.Join(cfg.RunDir, "sandbox-mounts")); err != nil {
		return nil, err
	}
	r.masked, _ = filepath.Glob("/sys/devices/system/cpu/cpu[0-9]*/thermal_throttle")
	dial := daemon.Config{
		Socket: cfg.Containerd, Namespace: cfg.ContainerdNamespace, Logger: cfg.Logger,
		Owner: fmt.Sprintf("%.8x", sha256.Sum256([]byte(cfg.StateDir))),
	}
	runcRoot := "/run/containerd/runc"
	if cfg.PrivateContainerd {
		r.private = &daemon.Private{DataDir: filepath.Join(cfg.StateDir, "containerd"), RunDir: filepath.Join(cfg.RunDir, "containerd"), Logger: cfg.Logger}
		if err := r.private.Start(); err != nil {
			return nil, err
		}
		dial.Socket, dial.Restart, runcRoot = r.private.Socket(), r.private.Restart, filepath.Join(r.private.RunDir, "runc")
	}
	if r.conn, err = daemon.Dial(dial); err != nil {
		return nil, err
	}
	r.logs, err = logs.Open(logs.Config{
		Dir: keeperDir(cfg.RunDir), LogDir: cfg.LogDir, Command: cfg.KeeperCommand, Logger: cfg.Logger, Dropped: r.logsDropped,
		MaxSize: cfg.MaxLogSize, MaxFiles: cfg.MaxLogFiles,
	})
	if err != nil {
		return nil, errors.Join(err, r.conn.Close())
	}
	r.linkRuncState(runcRoot)
	r.limitPods()
	r.updateAppArmor()
	r.tasks = task.Open(task.Config{
		Conn: r.conn, Dir: tasksDir(cfg.RunDir), RuncRoot: runcRoot, SystemdCgroup: r.cgroups.Systemd,
		Sharing: task.Sharing{UnsharedPods: cfg.UnsharedPods, PodsPerShim: cfg.PodsPerShim, Filling: min(4, goruntime.NumCPU())},
	})
	r.images = images.NewStore(r.conn, images.Config{Wanted: cfg.WantedImages, Arrived: cfg.ImagesArrived, Providers: providers, GCHigh: cfg.ImageGCHigh, GCLow: cfg.ImageGCLow})
	r.openNetwork()
	return r, nil
}

// Close ends the sessions of clients, and leaves everything else running.
func (r *Runtime) Close() error {
	r.sessions.close()
	r.tasks.Close()
	r.network.Close()
	r.sandboxStore.Close()
	return errors.Join(r.forks.Close(), r.logs.Close(), r.conn.Close())
}

// Shutdown is Close for a machine on which no pod has a sandbox. It also
// removes the bridge and its rules, and ends the processes that Open started.
func (r *Runtime) Shutdown(ctx context.Context) error {
	r.sessions.close()
	r.tasks.Close()
	err := errors.Join(r.forks.Close(), r.logs.Shutdown(), r.conn.Close(), r.network.Remove(), r.cgroups.RemoveTop(ctx))
	if r.private != nil {
		err = errors.Join(err, r.private.Stop())
	}
	return err
}

// ContainerdVersion asks the containerd at socket for its version.
func ContainerdVersion(ctx context.Context, socket string) (string, error) {
	conn, err := daemon.Dial(daemon.Config{Socket: socket, Namespace: "default", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	return (&Runtime{conn: conn}).Version(ctx)
}

// Version asks containerd for its version. It waits for an answer until ctx ends.
func (r *Runtime) Version(ctx context.Context) (string, error) {
	version, err := r.conn.Version(ctx)
	return version.Version, daemon.Native(err)
}
