// Package network connects pods to a built-in bridge, or through the user's CNI
// plugins. It follows the node's address and MTU, and puts back what other programs
// break. Read [Network.Attach] first, then repair.go. Calls block while iptables or a plugin
// runs, each of which has a timeout.
package network

import (
	"context"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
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
	// AddOn says that a cluster's add-on brings that configuration: it may come late, and give addresses of
	// both families. Pods that are on the built-in bridge keep it.
	AddOn bool
	// NodeRules asks, with AddOn, for the firewall rules that every Node has.
	NodeRules bool
	// Cluster, with AddOn, must not block.
	Cluster func() Cluster
	// PodData has a folder on disk for each pod, in which those of an AddOn keep their addresses.
	PodData string
	// NodeIP, if set, is the node's address for as long as it has it.
	NodeIP  netip.Addr
	BinDirs []string
	Bridge  string
	Subnet  netip.Prefix
	// ServiceSubnet holds the cluster IPs.
	ServiceSubnet netip.Prefix
	// MTU is that of the bridge and its pods. Zero follows the uplink.
	MTU int
	// Forwarding is [ForwardPublished], [ForwardAll], or anything else to choose by who turned ip_forward on.
	Forwarding string
	// Netns returns the path of a pod's network namespace, or "" if it has none.
	Netns func(uid string) string
	// Changed is called after each change of the node's network. Like the next two, it must not block.
	Changed func()
	// Repaired is told of each thing that was put back.
	Repaired func(what, message string)
	// Problem is told why a part cannot be put back, and of nil while it works.
	Problem func(part string, err error)
	// Dir holds address leases and plugin results. It is emptied by a reboot, so none can leak.
	Dir    string
	Logger *slog.Logger
}

// Network is safe for concurrent use.
type Network struct {
	Config
	cni    *libcni.CNIConfig
	leases leases
	// routed has the addresses of the pods that were attached without the add-on. routing is held while one is chosen, or their rules are written.
	routed  leases
	routing sync.Mutex
	// hungAt is when a plugin last timed out on a node that was cut off.
	hungAt atomic.Pointer[time.Time]
	// tendedAt is when host-local's reservations were last put right, unless a plugin has failed since.
	tendedAt atomic.Pointer[time.Time]
	// keepsIP is set while the node goes by the address that its cluster knows. lostIP belongs to follow.
	keepsIP atomic.Bool
	lostIP  time.Time
	// These are closed after the first try to install the firewall rules, and to set up the bridge.
	rulesTried, bridgeTried   chan struct{}
	restore, recheck, closing chan struct{}
	notReady                  atomic.Pointer[error]
	// formerBridge is set while the built-in bridge is kept beside an add-on.
	formerBridge atomic.Bool
	maintainer   sync.WaitGroup
	hostIP       atomic.Pointer[netip.Addr]
	addresses    atomic.Pointer[[]string]
	mtu          atomic.Int64
	// podsBridge is the index of the bridge to which a pod was last attached.
	podsBridge atomic.Int64
	// bridgeIndex tells a new bridge from the last one. It belongs to maintainLinks.
	bridgeIndex int
	// wantedLimit holds the rules that limit forwarding as they were last worked out, or nil without a limit.
	wantedLimit atomic.Pointer[[]string]
	// forwardingRecord is turnedOnRecord or foundOnRecord once that is decided. It belongs to maintainRules.
	forwardingRecord string
	// veths keeps a repair away from a pod that is being attached or detached.
	veths keylock.Locks
	// pods keeps a restore from bringing back the host ports of a pod that is being detached.
	pods keylock.Locks
	// portChanges has one slot, since two runs of the plugin race to make its shared chains.
	portChanges *startqueue.Queue
}

// newNetwork touches nothing.
func newNetwork(cfg Config) *Network {
	plugins := pluginExec{&invoke.DefaultExec{RawExec: &invoke.RawExec{Stderr: os.Stderr}}}
	n := &Network{Config: cfg, cni: libcni.NewCNIConfigWithCacheDir(cfg.BinDirs, filepath.Join(cfg.Dir, "cache"), plugins), portChanges: startqueue.New(1)}
	n.portChanges.MaxHold = 10 * time.Second
	n.leases.dir, n.leases.subnet = filepath.Join(cfg.Dir, "leases", networkName), cfg.Subnet
	n.routed.dir = filepath.Join(cfg.Dir, "routed")
	n.rulesTried, n.bridgeTried, n.restore, n.closing = make(chan struct{}), make(chan struct{}), make(chan struct{}, 1), make(chan struct{})
	n.recheck = make(chan struct{}, 1)
	n.hostIP.Store(&netip.Addr{})
	n.notReady.Store(new(error))
	return n
}

// Open sets up the bridge and its firewall rules in the background, and keeps them until Close or Remove.
func Open(cfg Config) *Network {
	n := newNetwork(cfg)
	changed := n.watch()
	s, _ := readSnapshot() // the first check reads it again, and reports a failure
	if n.follow(s); cfg.AddOn {
		n.openAddOn()
	} else if err := n.setNodeRules(false); err != nil {
		n.Logger.Warn("cannot remove the firewall rules of a cluster's Node", "reason", err)
	}
	n.maintainer.Go(func() { n.maintainLinks(changed, sync.OnceFunc(func() { close(n.bridgeTried) })) })
	if cfg.ConfDir == "" {
		n.maintainer.Go(func() { n.maintainRules(sync.OnceFunc(func() { close(n.rulesTried) })) })
	}
	return n
}

// Close leaves the network as it is.
func (n *Network) Close() {
	close(n.closing)
	n.maintainer.Wait()
}

// HostIP returns the node's own address. It does not block.
func (n *Network) HostIP() netip.Addr { return *n.hostIP.Load() }

// Addresses returns all that a pod in the node's network may keep as its own. It does not block.
func (n *Network) Addresses() []string { return *n.addresses.Load() }

func (n *Network) podMTU() int { return int(n.mtu.Load()) }

// Pod is a pod as the plugins know it.
type Pod struct {
	UID, Namespace, Name string
	// Netns is empty if the namespace is gone.
	Netns string
	// Ports are forwarded from the node.
	Ports   []v1.ContainerPort
	Details *Details
	// Warn records an event. Only Attach needs it.
	Warn func(reason, message string)

	wanted []netip.Addr // what the plugins are asked for
}

// Attach connects a pod that is not connected, and returns its addresses, one for each family.
func (n *Network) Attach(ctx context.Context, pod Pod) ([]string, error) {
	if pod.Details != nil {
		if _, err := bandwidthOf(pod.Details.Annotations); err != nil {
			return nil, err
		}
	}
	if n.AddOn {
		return n.attachToAddOn(ctx, pod)
	} else if n.ConfDir != "" {
		list, err := n.loadUserPlugins()
		if err != nil {
			return nil, err
		}
		ips, err := n.addPlugins(ctx, list, pod)
		return texts(ips), err
	}
	defer func() { <-n.rulesTried }() // the pod's first packet needs the rules
	<-n.bridgeTried
	var ip netip.Addr
	err := n.veths.Do(ctx, pod.UID, func() (err error) {
		ip, err = n.attachToBridge(pod)
		return err
	})
	if err != nil || len(pod.Ports) == 0 { // which keeps iptables off the start path
		return []string{ip.String()}, err
	}
	list, err := n.portmapPlugin(pod, netip.PrefixFrom(ip, n.Subnet.Bits()))
	if err != nil {
		return nil, err
	}
	ips, err := n.addPlugins(ctx, list, pod)
	return texts(ips), err
}

// Detach undoes as much of Attach as was done, whichever network the agent had then.
func (n *Network) Detach(ctx context.Context, pod Pod) error {
	err := n.runPlugins(ctx, pod.UID, len(pod.Ports) > 0, func(ctx context.Context) error { return n.delPlugins(ctx, pod) })
	if err != nil {
		return err
	}
	if err := n.detachRouted(ctx, pod); err != nil {
		return err
	}
	if n.formerBridge.Load() {
		defer signal(n.recheck)
	}
	return n.veths.Do(ctx, pod.UID, func() error { return n.detachFromBridge(pod) })
}
