package network

import (
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/continuity"
	"github.com/containernetworking/cni/libcni"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// keptFile is in each pod's folder under [Config.PodData], and goes with it.
const keptFile = "addresses.json"

// kept is what a pod last had of an add-on's network. It is a stored format: add fields, and change none.
type kept struct {
	IPs []netip.Addr `json:"ips"`
	MTU int          `json:"mtu,omitempty"`
}

func (k kept) ipv4() netip.Addr {
	if i := slices.IndexFunc(k.IPs, netip.Addr.Is4); i >= 0 {
		return k.IPs[i]
	}
	return netip.Addr{}
}

func (n *Network) keptPath(uid string) string { return filepath.Join(n.PodData, uid, keptFile) }

// keptBy returns nothing for a file that is missing or damaged. The pod then gets any address.
func (n *Network) keptBy(uid string) (k kept) {
	if text, err := os.ReadFile(n.keptPath(uid)); err != nil || json.Unmarshal(text, &k) != nil {
		return kept{}
	}
	return k
}

func (n *Network) allKept() map[string]kept {
	all := map[string]kept{}
	entries, _ := os.ReadDir(n.PodData) // missing until the first pod
	for _, entry := range entries {
		if k := n.keptBy(entry.Name()); len(k.IPs) > 0 {
			all[entry.Name()] = k
		}
	}
	return all
}

// keep saves a pod's addresses, if they are new. A pod that had one of them before, and has no sandbox, loses its claim.
func (n *Network) keep(pod Pod, now kept) {
	if before := n.keptBy(pod.UID); before.MTU == now.MTU && slices.Equal(before.IPs, now.IPs) {
		return
	}
	var err error
	for uid, other := range n.allKept() {
		if uid != pod.UID && slices.ContainsFunc(other.IPs, func(ip netip.Addr) bool { return slices.Contains(now.IPs, ip) }) {
			err = errors.Join(err, os.RemoveAll(n.keptPath(uid)), syncDir(filepath.Join(n.PodData, uid)))
		}
	}
	path := n.keptPath(pod.UID)
	text, _ := json.Marshal(now) // it has nothing that could fail
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), continuity.AtomicWriteFile(path, text, 0o600), syncDir(filepath.Dir(path))); err != nil {
		n.Logger.Warn("a pod may get another address after a reboot", "pod", pod.Namespace+"/"+pod.Name, "reason", err)
	}
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// keepAttached saves the addresses of pods that a release without such records has attached.
func (n *Network) keepAttached() {
	attachments, _ := n.cni.GetCachedAttachments("") // then they get any address after a reboot, as they would have
	for _, a := range attachments {
		path := n.Netns(a.ContainerID)
		if a.Network == networkName || path == "" || len(n.keptBy(a.ContainerID).IPs) > 0 {
			continue
		}
		list, err := libcni.ConfListFromBytes(a.Config)
		if err != nil {
			continue
		}
		pod, _ := attachedPod(a) // its ports do not matter
		if result, _ := n.cni.GetNetworkListCachedResult(list, pod.runtimeConf()); result != nil {
			if ips, err := n.addressesIn(result, list); err == nil {
				n.keep(pod, kept{ips, interfaceMTU(path)})
			}
		}
	}
}

// inNetns calls act with a handle on a pod's network namespace, and with its interface.
func inNetns(path string, act func(*netlink.Handle, netlink.Link) error) error {
	namespace, err := netns.GetFromPath(path)
	if err != nil {
		return err
	}
	defer func() { _ = namespace.Close() }()
	return inOpenNetns(namespace, act)
}

func inOpenNetns(namespace netns.NsHandle, act func(*netlink.Handle, netlink.Link) error) error {
	pod, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer pod.Close()
	link, err := pod.LinkByName(podInterface)
	if err != nil {
		return err
	}
	return act(pod, link)
}

// interfaceMTU returns 0 if that cannot be read.
func interfaceMTU(netnsPath string) (mtu int) {
	_ = inNetns(netnsPath, func(_ *netlink.Handle, link netlink.Link) error {
		mtu = link.Attrs().MTU
		return nil
	})
	return mtu
}

// askingFor returns list with the addresses in "args", where CNI's conventions have them. CNI_ARGS has room for only one.
func askingFor(list *libcni.NetworkConfigList, ips []netip.Addr) *libcni.NetworkConfigList {
	if len(ips) < 2 {
		return list
	}
	asking := *list
	asking.Plugins = slices.Clone(list.Plugins)
	for i, plugin := range list.Plugins {
		var own struct{ Args json.RawMessage }
		if json.Unmarshal(plugin.Bytes, &own) != nil || own.Args != nil {
			continue
		}
		if with, err := libcni.InjectConf(plugin, map[string]any{"args": map[string]any{"cni": map[string]any{"ips": ips}}}); err == nil {
			asking.Plugins[i] = with
		}
	}
	return &asking
}
