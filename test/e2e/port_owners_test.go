//go:build root

package e2e

import (
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"podherd/test/internal/node"
)

// hostProgram answers with its name, as a greeter does, over TCP and UDP until it is stopped.
func hostProgram(n *node.Node, name, address string) (stop func()) {
	n.Helper()
	packets, err := net.ListenPacket("udp4", address)
	n.Must(err)
	streams, err := net.Listen("tcp4", address)
	n.Must(err)
	go func() {
		for {
			_, caller, err := packets.ReadFrom(make([]byte, 100))
			if err != nil {
				return
			}
			_, _ = packets.WriteTo([]byte(name+" "), caller)
		}
	}()
	go func() {
		for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
			_, _ = conn.Read(make([]byte, 100))
			_, _ = io.WriteString(conn, name+" ")
			_ = conn.Close()
		}
	}()
	return func() { _, _ = packets.Close(), streams.Close() }
}

// udpClient sends from one port, so that the kernel sees one flow that never ends.
type udpClient struct {
	*net.UDPConn
	n  *node.Node
	to netip.AddrPort
}

func newUDPClient(n *node.Node, from, to string) udpClient {
	n.Helper()
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(from)))
	n.Must(err)
	return udpClient{conn, n, netip.MustParseAddrPort(to)}
}

func (c udpClient) ask() string {
	_ = c.SetDeadline(time.Now().Add(100 * time.Millisecond))
	_, _ = c.WriteToUDPAddrPort([]byte("?"), c.to)
	reply := make([]byte, 100)
	size, _ := c.Read(reply)
	name, _, _ := strings.Cut(string(reply[:size]), " ")
	return name
}

// waitOwner keeps every flow alive while it waits.
func waitOwner(name string, clients ...udpClient) {
	clients[0].n.Helper()
	clients[0].n.Wait("every flow to reach "+name, func() bool {
		all := true
		for _, c := range clients {
			all = c.ask() == name && all
		}
		return all
	})
}

func TestPort53BesideTheNodesNameServers(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		outside := n.AddRemoteHost()
		n.AddImages(n.Server())
		const guests = "198.51.100.1"
		n.Exec("sh", "-ec", "ip link add virbr0 up type bridge; ip address add "+guests+"/24 dev virbr0")
		own := []string{"127.0.0.53", "127.0.0.54", "127.0.1.1", "127.0.0.1", guests}
		listen := func() (stop func()) {
			var stops []func()
			for _, address := range own {
				stops = append(stops, hostProgram(n, address, address+":53"))
			}
			return func() {
				for _, stop := range stops {
					stop()
				}
			}
		}
		wantAllWork := func(owner string) {
			for _, network := range []string{"udp", "tcp"} {
				waitGreeters(n, network, node.Address+":53", owner)
				for _, address := range own {
					waitGreeters(n, network, address+":53", address)
				}
				outside.Do(func() {
					waitGreeters(n, network, node.Address+":53", owner)
					waitGreeters(n, network, guests+":53", guests)
				})
				n.Wait("the pods' name server", func() bool {
					return lookUp(network, "kube-dns.kube-system.svc.cluster.local", dns.TypeA) == nameServer
				})
			}
		}
		ports := server(containerFields("ports: [{containerPort: 6060, hostPort: 53}, {containerPort: 6060, hostPort: 53, protocol: UDP}]"))

		stop := listen()
		p := n.Apply(pod("dns", ports)) // as at a boot, the pod is there before the agent's rules
		n.Start()
		waitUp(p)
		wantEqual(n, "the pod had to wait", strings.Contains(n.CLI("get", "events"), "FailedScheduling"), false)
		wantEqual(n, "the stub as soon as the pod runs", answer("tcp", "127.0.0.53:53"), "127.0.0.53 ")
		wantAllWork("dns")

		stop()
		flow := newUDPClient(n, "0.0.0.0:0", guests+":53")
		waitOwner("dns", flow)
		waitGreeters(n, "tcp", "127.0.0.1:53", "dns")
		wantEqual(n, "the stub's address while it is down", refused("127.0.0.53:53"), true)
		stop = listen()
		waitOwner(guests, flow)
		wantAllWork("dns")
		p.Remove()
		p.WaitGone()

		start(n, greeter("balanced", "dns"))
		addService(n, "dns", "type: LoadBalancer, selector: {app: dns}, ports: [{name: a, port: 53, targetPort: 6060}, {name: b, port: 53, targetPort: 6060, protocol: UDP}]")
		wantAllWork("balanced")
		wantEqual(n, "the Service has problems", strings.Contains(n.CLI("describe", "svc", "dns"), "Problems:"), false)
		stop()
		waitOwner("balanced", flow)
		n.Exec("ip", "link", "delete", "virbr0")
	})
}

func TestFlowsFollowAPortsOwner(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		outside := n.AddRemoteHost()
		n.AddImages(n.Server())
		n.Start()
		const port = ":30053"
		clients := []udpClient{newUDPClient(n, "0.0.0.0:0", "127.0.0.1"+port), newUDPClient(n, "0.0.0.0:0", node.Address+port)}
		outside.Do(func() { clients = append(clients, newUDPClient(n, "0.0.0.0:0", node.Address+port)) })
		// greeted adds a peer to which the node's program speaks first.
		greeted := func() {
			var peer udpClient
			outside.Do(func() { peer = newUDPClient(n, node.RemoteHostAddress+":0", node.Address+port) })
			program := newUDPClient(n, node.Address+port, peer.LocalAddr().String())
			program.ask()
			n.Must(program.Close())
			clients = append(clients, peer)
		}
		toProgram := func() {
			defer hostProgram(n, "program", port)()
			waitOwner("program", clients...)
		}
		hostPort := server(containerFields("ports: [{containerPort: 6060, hostPort: 30053, protocol: UDP}]"))

		waitOwner("", clients...)
		greeted()
		first := start(n, pod("first", hostPort))
		waitOwner("first", clients...)
		// Packets that arrive while the rules are missing start flows that lead to the node.
		n.Kill(n.Agent)
		n.Exec("iptables", "-t", "nat", "-F")
		outside.Do(func() { clients = append(clients, newUDPClient(n, "0.0.0.0:0", node.Address+port)) })
		waitOwner("", clients[len(clients)-1])
		greeted()
		n.StartAgent()
		waitOwner("first", clients...)
		second := n.Apply(pod("second", hostPort))
		second.WaitEvent("FailedScheduling", "taken by pod default/first")
		first.Remove()
		waitOwner("second", clients...)
		second.Remove()
		second.WaitGone()
		toProgram()

		greeted()
		a := start(n, greeter("a", "web"))
		const spec = "type: NodePort, selector: {app: web}, ports: [{port: 53, targetPort: 6060, nodePort: 30053, protocol: UDP}]"
		cluster := newUDPClient(n, "0.0.0.0:0", addService(n, "web", spec).Spec.ClusterIP+":53")
		waitOwner("a", append(clients, cluster)...)
		a.Remove()
		start(n, greeter("b", "web"))
		waitOwner("b", append(clients, cluster)...)

		n.Kill(n.Agent)
		n.Must(os.Remove(node.ManifestDir + "/service-web.yaml"))
		n.StartAgent()
		toProgram()
		waitOwner("", cluster)
	})
}

func TestAWaitShowsItsReason(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		defer hostProgram(n, "program", ":18000")()
		port := containerFields("ports: [{containerPort: 80, hostPort: 18000}]")
		n.Apply(pod("port", app("web", exitsOnTerm, port)))
		n.Apply(pod("init", initStep("first", exitsAtOnce), app("web", exitsOnTerm, port)))
		n.Apply(pod("label", specFields("nodeSelector: {disk: ssd}"), app("web", exitsOnTerm)))
		for name, reason := range map[string]string{"port": "HostPortTaken", "init": "HostPortTaken", "label": "Unschedulable"} {
			n.Wait(name+" to show "+reason, func() bool {
				row, _ := n.Try(node.Podherd, "get", "pods", name)
				return strings.Contains(row, " "+reason+" ")
			})
		}
		wantMatch(n, n.Kubectl("get", "pods"), `^port +0/1 +HostPortTaken `)
		described := n.CLI("describe", "pod", "port")
		wantMatch(n, described, `^Reason: +HostPortTaken`, `PodScheduled +False \(host port 18000/TCP is taken`)
		wantEqual(n, "describe says ContainerCreating", strings.Contains(described, "ContainerCreating"), false)
		why, _ := n.Try(node.Podherd, "why", "port")
		wantMatch(n, why, "host port 18000/TCP is taken", `ports\[0\]\.hostPort`)
	})
}
