package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	oldtypes "github.com/containernetworking/cni/pkg/types/040"
	cnitypes "github.com/containernetworking/cni/pkg/types/100"
)

// pluginPatience bounds a plugin that hangs.
const pluginPatience = 2 * time.Minute

const portCapability = "portMappings"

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
	conf := &libcni.RuntimeConf{ContainerID: p.UID, NetNS: p.Netns, IfName: podLink, Args: [][2]string{
		{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", p.Namespace}, {"K8S_POD_NAME", p.Name}, {"K8S_POD_UID", p.UID},
	}}
	if len(mappings) > 0 {
		conf.CapabilityArgs = map[string]any{portCapability: mappings}
	}
	return conf
}

// add runs a list of plugins for a pod, and returns the address in their result.
func (n *Network) add(ctx context.Context, list *libcni.NetworkConfigList, pod Pod) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, pluginPatience)
	defer cancel()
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

// del undoes as much of add as was done, with the configuration of that time if it is known.
func (n *Network) del(ctx context.Context, pod Pod) error {
	ctx, cancel := context.WithTimeout(ctx, pluginPatience)
	defer cancel()
	attachments, _ := n.cni.GetCachedAttachments(pod.UID)
	for _, attachment := range attachments {
		list, err := libcni.ConfListFromBytes(attachment.Config)
		if err != nil {
			continue
		}
		conf := pod.runtimeConf()
		if conf.CapabilityArgs = attachment.CapabilityArgs; len(conf.CapabilityArgs) > 0 {
			n.portRules.Lock()
			defer n.portRules.Unlock()
		}
		return n.cni.DelNetworkList(ctx, list, conf)
	}
	if n.ConfDir == "" && len(pod.Ports) == 0 {
		return nil
	}
	// No add has finished since boot. What made it fail must not keep the pod from going.
	list, err := n.portPlugin(pod, netip.Addr{})
	if n.ConfDir != "" {
		list, err = n.usersPlugins()
	}
	if err == nil {
		err = n.cni.DelNetworkList(ctx, list, pod.runtimeConf())
	}
	if err != nil {
		n.Logger.Debug("could not detach a pod that was not attached", "pod", pod.Namespace+"/"+pod.Name, "reason", err)
	}
	return nil
}

// usersPlugins is read for each pod, so that a mended file needs no restart.
func (n *Network) usersPlugins() (*libcni.NetworkConfigList, error) {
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

// portPlugin forwards host ports to a pod on the built-in bridge. The plugin
// learns the pod's address, if it has one, as if from a plugin before it.
func (n *Network) portPlugin(pod Pod, ip netip.Addr) (*libcni.NetworkConfigList, error) {
	const version = "0.4.0" // the oldest that caches results, for the sake of old plugins
	type plugin struct {
		Type         string          `json:"type"`
		Capabilities map[string]bool `json:"capabilities"`
		PrevResult   types.Result    `json:"prevResult,omitempty"`
	}
	portmap := plugin{Type: "portmap", Capabilities: map[string]bool{portCapability: true}}
	if ip.IsValid() {
		portmap.PrevResult = &oldtypes.Result{
			CNIVersion: version, Interfaces: []*oldtypes.Interface{{Name: podLink, Sandbox: pod.Netns}},
			IPs: []*oldtypes.IPConfig{{Version: "4", Interface: new(0), Address: *n.inSubnet(ip).IPNet}},
		}
	}
	text, err := json.Marshal(struct {
		Version string   `json:"cniVersion"`
		Name    string   `json:"name"`
		Plugins []plugin `json:"plugins"`
	}{version, networkName, []plugin{portmap}})
	if err != nil {
		return nil, err
	}
	return libcni.ConfListFromBytes(text)
}
