package node

import (
	"runtime"

	"github.com/vishvananda/netns"
)

// RemoteHostAddress is that of the machine that AddRemoteHost makes.
const RemoteHostAddress = "192.0.2.20"

// A RemoteHost is another machine on the node's uplink, with its default route through the node.
type RemoteHost struct {
	node *Node
	net  netns.NsHandle
}

// AddRemoteHost makes one. Call it once, before the agent starts.
func (n *Node) AddRemoteHost() *RemoteHost {
	n.Helper()
	for _, command := range [][]string{
		{"netns", "add", "remote"},
		{"link", "add", "to-remote", "master", "uplink", "up", "type", "veth", "peer", "name", "eth0", "netns", "remote"},
		{"-n", "remote", "address", "add", RemoteHostAddress + "/24", "dev", "eth0"},
		{"-n", "remote", "link", "set", "eth0", "up"},
		{"-n", "remote", "route", "add", "default", "via", Address},
	} {
		n.Exec("ip", command...)
	}
	handle, err := netns.GetFromName("remote")
	n.Must(err)
	n.bare = n.inventory()
	return &RemoteHost{n, handle}
}

// Do runs act on the remote host. The sockets that its goroutine opens stay there.
func (h *RemoteHost) Do(act func()) {
	h.node.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	h.node.Must(err)
	defer func() { _ = home.Close() }()
	h.node.Must(netns.Set(h.net))
	defer func() { h.node.Must(netns.Set(home)) }()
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
