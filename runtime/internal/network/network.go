// Package network connects pods to a built-in bridge, or through the user's CNI
// plugins. Read [Network.Attach] first. Calls block while iptables or a plugin
// runs, each of which has a timeout.
package network

import (
	"context"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/keylock"
	"podherd/runtime/internal/startqueue"
)

// networkName names the built-in bridge's network in the names of files and of port rules.
const networkName = "podherd"

// Config describes the pods' network.
type Config struct {
	// ConfDir holds the user's CNI configuration. Empty means the built-in bridge.
	ConfDir string
	BinDirs []string
	Bridge  string
	Subnet  netip.Prefix
	// Dir holds address leases and plugin results. It is emptied by a reboot, so none can leak.
	Dir    string
	Logger *slog.Logger
}

// Network is safe for concurrent use.
type Network struct {
	Config
	cni              *libcni.CNIConfig
	leases           leases
	rulesTried       chan struct{} // closed after the first try to install the firewall rules
	restore, closing chan struct{}
	maintainer       sync.WaitGroup
	// pods keeps a restore from bringing back the host ports of a pod that is being detached.
	pods keylock.Locks
	// portChanges has one slot, since two runs of the plugin race to make its shared chains.
	portChanges *startqueue.Queue
}

// Open installs the bridge's firewall rules in the background, and keeps them until Close or Remove.
func Open(cfg Config) *Network {
	plugins := pluginExec{&invoke.DefaultExec{RawExec: &invoke.RawExec{Stderr: os.Stderr}}}
	n := &Network{Config: cfg, cni: libcni.NewCNIConfigWithCacheDir(cfg.BinDirs, filepath.Join(cfg.Dir, "cache"), plugins), portChanges: startqueue.New(1)}
	n.portChanges.MaxHold = 10 * time.Second
	n.leases.dir, n.leases.subnet = filepath.Join(cfg.Dir, "leases", networkName), cfg.Subnet
	n.rulesTried, n.restore, n.closing = make(chan struct{}), make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(n.rulesTried)
		if cfg.ConfDir != "" {
			return
		}
		if conflict := n.SubnetConflict(); conflict != nil {
			cfg.Logger.Warn("the pod subnet clashes with a route of this machine", "reason", conflict)
		}
		if err := n.setRules(true); err != nil {
			cfg.Logger.Warn("pods cannot reach other machines: the firewall rules could not be installed", "reason", err)
		}
		n.maintainer.Go(n.maintainRules)
	}()
	return n
}

// Close leaves the network as it is.
func (n *Network) Close() {
	<-n.rulesTried
	close(n.closing)
	n.maintainer.Wait()
}

// Pod is a pod as the plugins know it.
type Pod struct {
	UID, Namespace, Name string
	// Netns is empty if the namespace is gone.
	Netns string
	// Ports are forwarded from the node.
	Ports []v1.ContainerPort
}

// Attach connects a pod that is not connected, and returns its address.
func (n *Network) Attach(ctx context.Context, pod Pod) (string, error) {
	defer func() { <-n.rulesTried }() // the pod's first packet needs the rules
	if n.ConfDir != "" {
		list, err := n.loadUserPlugins()
		if err != nil {
			return "", err
		}
		return n.addPlugins(ctx, list, pod)
	}
	ip, err := n.attachToBridge(pod)
	if err != nil || len(pod.Ports) == 0 { // which keeps iptables off the start path
		return ip.String(), err
	}
	list, err := n.portmapPlugin(pod, ip)
	if err != nil {
		return "", err
	}
	return n.addPlugins(ctx, list, pod)
}

// Detach undoes as much of Attach as was done, whichever network the agent had then.
func (n *Network) Detach(ctx context.Context, pod Pod) error {
	err := n.runPlugins(ctx, pod.UID, len(pod.Ports) > 0, func(ctx context.Context) error { return n.delPlugins(ctx, pod) })
	if err != nil {
		return err
	}
	return n.detachFromBridge(pod)
}
