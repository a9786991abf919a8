package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	v1 "k8s.io/api/core/v1"
)

// portsForwarded reports whether a listing of the nat table still leads a pod's
// host ports through the plugin's chains, whose names the plugin promises to keep.
func portsForwarded(listing, uid string) bool {
	rules := strings.Split(listing, "\n")
	has := func(chain, word string) bool {
		return slices.ContainsFunc(rules, func(rule string) bool {
			return strings.HasPrefix(rule, "-A "+chain+" ") && strings.Contains(rule, word)
		})
	}
	const forwards = "CNI-HOSTPORT-DNAT"
	return has("PREROUTING", forwards) && has("OUTPUT", forwards) && has("POSTROUTING", "CNI-HOSTPORT-MASQ") && has(forwards, uid)
}

// restorePorts runs the plugin again for each pod on the built-in bridge that has lost its rules.
func (n *Network) restorePorts() error {
	attachments, err := n.cni.GetCachedAttachments("")
	if err != nil || len(attachments) == 0 {
		return err
	}
	listing, err := iptables("--table", "nat", "--list-rules")
	if err != nil {
		return fmt.Errorf("list the nat table: %w", err)
	}
	var errs []error
	for _, attachment := range attachments {
		if uid := attachment.ContainerID; attachment.Network == networkName && !portsForwarded(string(listing), uid) {
			errs = append(errs, n.runPlugins(context.Background(), uid, true, func(ctx context.Context) error { return n.restorePodPorts(ctx, uid) }))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("restore the rules of host ports: %w", err)
	} else if len(errs) > 0 {
		n.Repaired("iptables", fmt.Sprintf("The iptables rules of %d pods' host ports were deleted; restored them", len(errs)))
	}
	return nil
}

func (n *Network) restorePodPorts(ctx context.Context, uid string) error {
	attachments, err := n.cni.GetCachedAttachments(uid)
	if err != nil || len(attachments) == 0 { // the pod was detached meanwhile
		return err
	}
	a := attachments[0]
	list, err := libcni.ConfListFromBytes(a.Config)
	if err != nil || a.Network != networkName || len(list.Plugins) != 1 { // other plugins must not run twice
		return err
	}
	result, err := n.cni.AddNetworkList(ctx, list, &libcni.RuntimeConf{
		ContainerID: a.ContainerID, NetNS: a.NetNS, IfName: a.IfName, Args: a.CniArgs, CapabilityArgs: a.CapabilityArgs,
	})
	if err != nil {
		return err
	}
	pod, podErr := attachedPod(a)
	ip, err := addressIn(result, list)
	if err = errors.Join(podErr, err); err == nil {
		n.takeFlows(pod, ip)
	}
	n.warnOfFlows(pod, err)
	return nil
}

// attachedPod reads back the name and the ports that [Pod.runtimeConf] gave the plugins.
func attachedPod(a *libcni.NetworkAttachment) (Pod, error) {
	pod := Pod{UID: a.ContainerID}
	for _, arg := range a.CniArgs {
		switch arg[0] {
		case namespaceArg:
			pod.Namespace = arg[1]
		case nameArg:
			pod.Name = arg[1]
		}
	}
	text, err := json.Marshal(a.CapabilityArgs[portCapability])
	if err == nil {
		err = json.Unmarshal(text, &pod.Ports) // a mapping has a ContainerPort's keys
	}
	for i, port := range pod.Ports {
		pod.Ports[i].Protocol = v1.Protocol(strings.ToUpper(string(port.Protocol)))
	}
	return pod, err
}
