package node

import (
	"runtime"

	"github.com/vishvananda/netns"
)

// NeighbourAddress is that of the machine that Neighbour makes.
const NeighbourAddress = "192.0.2.20"

// A Neighbour is another machine on the node's uplink, with its default route through the node.
type Neighbour struct {
	node *Node
	net  netns.NsHandle
}

// Neighbour makes one. Call it once, before the agent starts.
func (n *Node) Neighbour() *Neighbour {
	n.Helper()
	for _, command := range [][]string{
		{"netns", "add", "neighbour"},
		{"link", "add", "cable", "master", "uplink", "up", "type", "veth", "peer", "name", "eth0", "netns", "neighbour"},
		{"-n", "neighbour", "address", "add", NeighbourAddress + "/24", "dev", "eth0"},
		{"-n", "neighbour", "link", "set", "eth0", "up"},
		{"-n", "neighbour", "route", "add", "default", "via", Address},
	} {
		n.Exec("ip", command...)
	}
	handle, err := netns.GetFromName("neighbour")
	n.Must(err)
	n.bare = n.inventory()
	return &Neighbour{n, handle}
}

// Do runs act on the neighbour. The sockets that its goroutine opens stay there.
func (b *Neighbour) Do(act func()) {
	b.node.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	b.node.Must(err)
	defer func() { _ = home.Close() }()
	b.node.Must(netns.Set(b.net))
	defer func() { b.node.Must(netns.Set(home)) }()
	act()
}

// DenyByDefault sets up a firewall like ufw's, and forwarding rules like Docker's.
func (n *Node) DenyByDefault() {
	n.Helper()
	n.Exec("sh", "-ec", `
		iptables -A INPUT -i lo -j ACCEPT
		iptables -A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
		iptables -P INPUT DROP
		iptables -N DOCKER-USER
		iptables -A DOCKER-USER -j RETURN
		iptables -A FORWARD -j DOCKER-USER
		iptables -A FORWARD -i docker0 -j ACCEPT
		iptables -P FORWARD DROP`)
	n.bare = n.inventory()
}
