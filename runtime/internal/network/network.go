// Package network connects pods to a built-in bridge, or through the user's CNI
// plugins. Read [Network.Attach] first. Calls block while a plugin runs.
package network

import (
	"context"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	v1 "k8s.io/api/core/v1"
)

// networkName is the built-in bridge's, in the names of files and of port rules.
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
	bridging         sync.Mutex
	firewall         chan struct{} // closed once the rules have been tried
	damaged, closing chan struct{}
	keeping          sync.WaitGroup
	// portRules is held while host ports change: two runs of the plugin race to make
	// its shared chains, and a restore must not bring back the ports of a pod that goes.
	portRules sync.Mutex
}

// Open installs the bridge's firewall rules in the background, and keeps them until Close or Remove.
func Open(cfg Config) *Network {
	plugins := &invoke.DefaultExec{RawExec: &invoke.RawExec{Stderr: os.Stderr}} // given none, libcni makes one at first use, without a lock
	n := &Network{Config: cfg, cni: libcni.NewCNIConfigWithCacheDir(cfg.BinDirs, filepath.Join(cfg.Dir, "cache"), plugins), firewall: make(chan struct{})}
	n.leases.dir, n.leases.subnet = filepath.Join(cfg.Dir, "leases", networkName), cfg.Subnet
	n.damaged, n.closing = make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(n.firewall)
		if cfg.ConfDir != "" {
			return
		}
		if clash := n.SubnetConflict(); clash != nil {
			cfg.Logger.Warn("the pod subnet clashes with a route of this machine", "reason", clash)
		}
		if err := n.installRules(); err != nil {
			cfg.Logger.Warn("pods cannot reach other machines: the firewall rules could not be installed", "reason", err)
		}
		n.keeping.Go(n.keepRules)
	}()
	return n
}

// Close leaves the network as it is.
func (n *Network) Close() {
	<-n.firewall
	close(n.closing)
	n.keeping.Wait()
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
	defer func() { <-n.firewall }() // the pod's first packet needs the rules
	if n.ConfDir != "" {
		list, err := n.usersPlugins()
		if err != nil {
			return "", err
		}
		return n.add(ctx, list, pod)
	}
	ip, err := n.plug(pod)
	if err != nil || len(pod.Ports) == 0 { // which keeps iptables off the start path
		return ip.String(), err
	}
	list, err := n.portPlugin(pod, ip)
	if err != nil {
		return "", err
	}
	return n.add(ctx, list, pod)
}

// Detach undoes as much of Attach as was done, whichever network the agent had then.
func (n *Network) Detach(ctx context.Context, pod Pod) error {
	if err := n.del(ctx, pod); err != nil {
		return err
	}
	return n.unplug(pod)
}
