// Package network connects pods through CNI plugins, with a built-in bridge
// configuration or the user's own. Read [Network.Attach] first. Calls block
// while a plugin runs.
package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	cnitypes "github.com/containernetworking/cni/pkg/types/100"
	v1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// pluginPatience bounds a plugin that hangs.
const pluginPatience = 2 * time.Minute

const portCapability = "portMappings"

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
	firewall         chan struct{} // closed once the rules have been tried
	damaged, closing chan struct{}
	keeping          sync.WaitGroup
	// portRules is held while a pod gets host ports: two runs of the plugin race to make its shared chains.
	portRules sync.Mutex
}

// Open installs the bridge's firewall rules in the background, and keeps them until Close or Remove.
func Open(cfg Config) *Network {
	plugins := &invoke.DefaultExec{RawExec: &invoke.RawExec{Stderr: os.Stderr}} // given none, libcni makes one at first use, without a lock
	n := &Network{Config: cfg, cni: libcni.NewCNIConfigWithCacheDir(cfg.BinDirs, filepath.Join(cfg.Dir, "cache"), plugins), firewall: make(chan struct{})}
	n.damaged, n.closing = make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(n.firewall)
		if cfg.ConfDir != "" {
			return
		}
		if clash := n.Clash(); clash != nil {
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

func (p Pod) runtimeConf() *libcni.RuntimeConf {
	type mapping struct {
		HostPort      int32  `json:"hostPort"`
		ContainerPort int32  `json:"containerPort"`
		Protocol      string `json:"protocol"`
		HostIP        string `json:"hostIP,omitempty"`
	}
	var mappings []mapping
	for _, port := range p.Ports {
		mappings = append(mappings, mapping{port.HostPort, port.ContainerPort, strings.ToLower(string(port.Protocol)), port.HostIP})
	}
	conf := &libcni.RuntimeConf{ContainerID: p.UID, NetNS: p.Netns, IfName: "eth0", Args: [][2]string{
		{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", p.Namespace}, {"K8S_POD_NAME", p.Name}, {"K8S_POD_UID", p.UID},
	}}
	if len(mappings) > 0 {
		conf.CapabilityArgs = map[string]any{portCapability: mappings}
	}
	return conf
}

// Attach connects a pod that is not connected, and returns its address.
func (n *Network) Attach(ctx context.Context, pod Pod) (string, error) {
	defer func() { <-n.firewall }() // the pod's first packet needs the rules
	ctx, cancel := context.WithTimeout(ctx, pluginPatience)
	defer cancel()
	list, err := n.configuration(pod)
	if err != nil {
		return "", err
	}
	if len(pod.Ports) > 0 {
		if !slices.ContainsFunc(list.Plugins, func(p *libcni.PluginConfig) bool { return p.Network.Capabilities[portCapability] }) {
			return "", fmt.Errorf("the pod has host ports, and no plugin of network %q has the capability %s", list.Name, portCapability)
		}
		n.portRules.Lock()
		defer n.portRules.Unlock()
	}
	raw, err := n.cni.AddNetworkList(ctx, list, pod.runtimeConf())
	if err != nil {
		return "", err
	}
	result, err := cnitypes.NewResultFromResult(raw)
	if err != nil {
		return "", err
	}
	for _, ip := range result.IPs {
		if ip.Address.IP.To4() != nil {
			return ip.Address.IP.String(), nil
		}
	}
	return "", fmt.Errorf("network %q gave the pod no IPv4 address", list.Name)
}

// Detach undoes as much of Attach as was done, with the configuration of that time if it is known.
func (n *Network) Detach(ctx context.Context, pod Pod) error {
	ctx, cancel := context.WithTimeout(ctx, pluginPatience)
	defer cancel()
	attachments, _ := n.cni.GetCachedAttachments(pod.UID)
	for _, attachment := range attachments {
		list, err := libcni.ConfListFromBytes(attachment.Config)
		if err != nil {
			continue
		}
		conf := pod.runtimeConf()
		conf.CapabilityArgs = attachment.CapabilityArgs
		return n.cni.DelNetworkList(ctx, list, conf)
	}
	// No attach has finished since boot. What made it fail must not keep the pod from going.
	list, err := n.configuration(pod)
	if err == nil {
		err = n.cni.DelNetworkList(ctx, list, pod.runtimeConf())
	}
	if err != nil {
		n.Logger.Debug("could not detach a pod that was not attached", "pod", pod.Namespace+"/"+pod.Name, "reason", err)
	}
	return nil
}

// configuration is read for each pod, so that a mended file needs no restart.
func (n *Network) configuration(pod Pod) (*libcni.NetworkConfigList, error) {
	if n.ConfDir == "" {
		return n.builtIn(len(pod.Ports) > 0)
	}
	files, err := libcni.ConfFiles(n.ConfDir, []string{".conf", ".conflist", ".json"})
	if err != nil || len(files) == 0 {
		return nil, errors.Join(fmt.Errorf("no CNI configuration in %s", n.ConfDir), err)
	}
	first := slices.Min(files)
	list, err := load(first)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", first, err)
	}
	return list, nil
}

func load(path string) (*libcni.NetworkConfigList, error) {
	if filepath.Ext(path) == ".conflist" {
		return libcni.NetworkConfFromFile(path)
	}
	single, err := libcni.ConfFromFile(path) //nolint:staticcheck // old, but users still have such files
	if err != nil {
		return nil, err
	}
	return libcni.ConfListFromConf(single) //nolint:staticcheck // as above
}

// builtIn leaves out the port plugin unless it is needed, to keep iptables off the start path.
func (n *Network) builtIn(withPorts bool) (*libcni.NetworkConfigList, error) {
	type ipam struct {
		Type    string `json:"type"`
		Subnet  string `json:"subnet"`
		DataDir string `json:"dataDir"`
	}
	type plugin struct {
		Type             string          `json:"type"`
		Bridge           string          `json:"bridge,omitempty"`
		IsDefaultGateway bool            `json:"isDefaultGateway,omitempty"`
		ForceAddress     bool            `json:"forceAddress,omitempty"`
		HairpinMode      bool            `json:"hairpinMode,omitempty"`
		IPAM             ipam            `json:"ipam,omitzero"`
		Capabilities     map[string]bool `json:"capabilities,omitempty"`
	}
	plugins := []plugin{{
		Type: "bridge", Bridge: n.Bridge, IsDefaultGateway: true, ForceAddress: true, HairpinMode: true,
		IPAM: ipam{Type: "host-local", Subnet: n.Subnet.String(), DataDir: filepath.Join(n.Dir, "leases")},
	}}
	if withPorts {
		plugins = append(plugins, plugin{Type: "portmap", Capabilities: map[string]bool{portCapability: true}})
	}
	text, err := json.Marshal(struct {
		Version string   `json:"cniVersion"`
		Name    string   `json:"name"`
		Plugins []plugin `json:"plugins"`
	}{"0.4.0", "podherd", plugins})
	if err != nil {
		return nil, err
	}
	return libcni.ConfListFromBytes(text)
}

// HostIP returns the node's own address: that of its default route.
func HostIP() string {
	if ip, err := utilnet.ChooseHostInterface(); err == nil {
		return ip.String()
	}
	return "127.0.0.1"
}
