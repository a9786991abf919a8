package agent

import (
	"cmp"
	"net/netip"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/runtime"
)

// The network counts as cut off after this long without an answer: since the agent's start, or since the last one. The Lease asks every 10 s.
const firstAnswerTimeout, answerTimeout = 5 * time.Second, 15 * time.Second

// network does not block.
func (c *cluster) network() runtime.Cluster {
	link, self := c.client.Link(), cmp.Or(c.node.Current(), &v1.Node{})
	now := runtime.Cluster{LastAnswer: link.LastSuccess, CutOff: !link.Up() && time.Since(link.LastSuccess) > answerTimeout}
	if link.LastSuccess.IsZero() {
		now.CutOff = time.Since(c.opened) > firstAnswerTimeout
	}
	for _, address := range self.Status.Addresses {
		if ip, _ := netip.ParseAddr(address.Address); address.Type == v1.NodeInternalIP {
			if ip.Is4() { // else the node goes by its IPv6 address
				now.NodeIP = ip
			}
			break
		}
	}
	for _, text := range self.Spec.PodCIDRs {
		if subnet, _ := netip.ParsePrefix(text); subnet.Addr().Is4() {
			now.PodCIDR = subnet
		}
	}
	return now
}
