package network

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	oldtypes "github.com/containernetworking/cni/pkg/types/040"
	cnitypes "github.com/containernetworking/cni/pkg/types/100"

	"podherd/runtime/internal/procs"
	"podherd/runtime/internal/startqueue"
)

// pluginTimeout bounds a plugin that hangs.
const pluginTimeout = 2 * time.Minute

const (
	portCapability = "portMappings"
	namespaceArg   = "K8S_POD_NAMESPACE"
	nameArg        = "K8S_POD_NAME"
)

// pluginExec returns when its context ends. libcni's own would wait for any
// child of the killed plugin, such as iptables.
type pluginExec struct{ invoke.Exec }

func (e pluginExec) ExecPlugin(ctx context.Context, path string, stdin []byte, env []string) ([]byte, error) {
	return procs.UntilDone(ctx, func() ([]byte, error) { return e.Exec.ExecPlugin(ctx, path, stdin, env) })
}

// runPlugins calls run with a timeout: one call at a time for a pod and, up to
// portChanges.MaxHold, one at a time among the pods that have host ports.
func (n *Network) runPlugins(ctx context.Context, uid string, hostPorts bool, run func(context.Context) error) error {
	return n.pods.Do(ctx, uid, func() error {
		if hostPorts {
			leave, err := n.portChanges.Enter(ctx, startqueue.Sandboxes)
			if err != nil {
				return err
			}
			defer leave()
		}
		timeout, cutOff := pluginTimeout, n.cluster().CutOff
		if cutOff {
			timeout = cutOffTimeout
		}
		ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %v", timeout))
		defer cancel()
		err := run(ctx)
		if cutOff && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			n.hungAt.Store(new(time.Now()))
		}
		return err
	})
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
	conf := &libcni.RuntimeConf{ContainerID: p.UID, NetNS: p.Netns, IfName: podInterface, Args: [][2]string{
		{"IgnoreUnknown", "1"}, {namespaceArg, p.Namespace}, {nameArg, p.Name}, {"K8S_POD_UID", p.UID}, {"K8S_POD_INFRA_CONTAINER_ID", p.UID},
	}}
	if len(p.wanted) > 0 {
		conf.Args = append(conf.Args, [2]string{"IP", cmp.Or(kept{IPs: p.wanted}.ipv4(), p.wanted[0]).String()})
	}
	if conf.CapabilityArgs = map[string]any{}; len(mappings) > 0 {
		conf.CapabilityArgs[portCapability] = mappings
	}
	if p.Details != nil {
		p.Details.addTo(conf.CapabilityArgs)
	}
	return conf
}

// addPlugins runs a list of plugins for a pod, and returns the addresses in their result.
func (n *Network) addPlugins(ctx context.Context, list *libcni.NetworkConfigList, pod Pod) ([]netip.Addr, error) {
	// An add-on may forward host ports by itself, as Cilium does.
	if len(pod.Ports) > 0 && !n.AddOn && !slices.ContainsFunc(list.Plugins, func(p *libcni.PluginConfig) bool { return p.Network.Capabilities[portCapability] }) {
		return nil, fmt.Errorf("the pod has host ports, and no plugin of network %q has the capability %s", list.Name, portCapability)
	}
	var raw types.Result
	err := n.runPlugins(ctx, pod.UID, len(pod.Ports) > 0, func(ctx context.Context) (err error) {
		raw, err = n.cni.AddNetworkList(ctx, withoutIdlePlugins(list, pod), pod.runtimeConf())
		return err
	})
	if err != nil {
		return nil, err
	}
	ips, err := n.addressesIn(raw, list)
	for _, ip := range ips {
		if ip.Is4() {
			n.takeFlows(pod, ip)
		}
	}
	return ips, err
}

// withoutIdlePlugins leaves out a portmap that would only pass on the result of the plugin before it.
func withoutIdlePlugins(list *libcni.NetworkConfigList, pod Pod) *libcni.NetworkConfigList {
	if len(pod.Ports) > 0 || len(list.Plugins) < 2 {
		return list
	}
	needed := *list
	needed.Plugins = slices.Concat(list.Plugins[:1], slices.DeleteFunc(slices.Clone(list.Plugins[1:]), func(p *libcni.PluginConfig) bool {
		return p.Network.Type == "portmap" && !bytes.Contains(p.Bytes, []byte(`"runtimeConfig"`))
	}))
	return &needed
}

// addressesIn returns the first address of each family on the pod's interface, beginning with the node's family.
func (n *Network) addressesIn(raw types.Result, list *libcni.NetworkConfigList) (ips []netip.Addr, err error) {
	if !n.AddOn { // the built-in Services know only IPv4
		ip, err := addressIn(raw, list)
		if err != nil {
			return nil, err
		}
		return []netip.Addr{ip}, nil
	}
	result, err := cnitypes.NewResultFromResult(raw)
	if err != nil {
		return nil, err
	}
	for _, is6 := range []bool{n.HostIP().Is6(), !n.HostIP().Is6()} {
		if i := slices.IndexFunc(result.IPs, func(ip *cnitypes.IPConfig) bool {
			at := ip.Interface
			elsewhere := at != nil && *at >= 0 && *at < len(result.Interfaces) && result.Interfaces[*at].Name != podInterface
			return !elsewhere && addressOf(ip.Address.IP).Is6() == is6
		}); i >= 0 {
			ips = append(ips, addressOf(result.IPs[i].Address.IP))
		}
	}
	if len(ips) == 0 {
		return nil, fmt.Errorf("network %q gave the pod no address on %s", list.Name, podInterface)
	}
	return ips, nil
}

func addressIn(raw types.Result, list *libcni.NetworkConfigList) (netip.Addr, error) {
	result, err := cnitypes.NewResultFromResult(raw)
	if err != nil {
		return netip.Addr{}, err
	}
	for _, ip := range result.IPs {
		if ip.Address.IP.To4() != nil {
			return addressOf(ip.Address.IP), nil
		}
	}
	return netip.Addr{}, fmt.Errorf("network %q gave the pod no IPv4 address", list.Name)
}

// delPlugins undoes as much of addPlugins as was done, with the configuration of that time if it is known.
func (n *Network) delPlugins(ctx context.Context, pod Pod) error {
	attachments, err := n.cni.GetCachedAttachments(pod.UID)
	if err != nil {
		return err
	}
	for _, attachment := range attachments {
		list, err := libcni.ConfListFromBytes(attachment.Config)
		if err != nil {
			continue
		}
		conf := pod.runtimeConf()
		conf.CapabilityArgs = attachment.CapabilityArgs
		defer n.releaseFlows(pod, n.publishedAt(pod, list, conf))
		return n.cni.DelNetworkList(ctx, list, conf)
	}
	n.delUnfinished(ctx, pod)
	return nil
}

// delUnfinished is for a pod whose attach has not finished since boot. What made that fail must not keep the pod from being removed.
func (n *Network) delUnfinished(ctx context.Context, pod Pod) {
	if n.ConfDir == "" && len(pod.Ports) == 0 || n.pluginsHang() {
		return
	}
	list, err := n.portmapPlugin(pod, netip.Prefix{})
	if n.ConfDir != "" {
		list, err = n.loadUserPlugins()
	}
	if err == nil {
		err = n.cni.DelNetworkList(ctx, list, pod.runtimeConf())
	}
	if err != nil {
		n.Logger.Debug("could not detach a pod that was not attached", "pod", pod.Namespace+"/"+pod.Name, "reason", err)
	}
}

// loadUserPlugins is read for each pod, so that a mended file needs no restart.
func (n *Network) loadUserPlugins() (*libcni.NetworkConfigList, error) {
	files, err := libcni.ConfFiles(n.ConfDir, []string{".conf", ".conflist", ".json"})
	if err != nil || len(files) == 0 {
		return nil, errors.Join(fmt.Errorf("no CNI configuration in %s", n.ConfDir), err)
	}
	first := slices.Min(files)
	list, err := loadConfFile(first)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", first, err)
	}
	return list, nil
}

func loadConfFile(path string) (*libcni.NetworkConfigList, error) {
	if filepath.Ext(path) == ".conflist" {
		return libcni.NetworkConfFromFile(path)
	}
	single, err := libcni.ConfFromFile(path) //nolint:staticcheck // old, but users still have such files
	if err != nil {
		return nil, err
	}
	return libcni.ConfListFromConf(single) //nolint:staticcheck // as above
}

// portmapPlugin forwards host ports to a pod that podherd has attached. The plugin
// learns the pod's address, if it has one, as if from a plugin before it.
func (n *Network) portmapPlugin(pod Pod, ip netip.Prefix) (*libcni.NetworkConfigList, error) {
	const version = "0.4.0" // the oldest that caches results, for the sake of old plugins
	type plugin struct {
		Type         string          `json:"type"`
		Capabilities map[string]bool `json:"capabilities"`
		PrevResult   types.Result    `json:"prevResult,omitempty"`
	}
	portmap := plugin{Type: "portmap", Capabilities: map[string]bool{portCapability: true}}
	if ip.IsValid() {
		portmap.PrevResult = &oldtypes.Result{
			CNIVersion: version, Interfaces: []*oldtypes.Interface{{Name: podInterface, Sandbox: pod.Netns}},
			IPs: []*oldtypes.IPConfig{{Version: "4", Interface: new(0), Address: net.IPNet{IP: ip.Addr().AsSlice(), Mask: net.CIDRMask(ip.Bits(), 32)}}},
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
