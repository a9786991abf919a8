//go:build root

package e2e

import (
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func nodeObject(n *node.Node) v1.Node {
	n.Helper()
	self, err := node.Get[v1.Node]("/api/v1/nodes/" + node.Hostname)
	n.Must(err)
	return self
}

func waitNetworkCondition(n *node.Node, status v1.ConditionStatus, text string) {
	n.Helper()
	n.Wait("NetworkUnavailable to be "+string(status), func() bool {
		return slices.ContainsFunc(nodeObject(n).Status.Conditions, func(c v1.NodeCondition) bool {
			return c.Type == v1.NodeNetworkUnavailable && c.Status == status && strings.Contains(c.Message, text)
		})
	})
}

// repairs returns the messages of the Node's Repaired events.
func repairs(n *node.Node) (messages string) {
	n.Helper()
	events, err := node.Get[v1.EventList]("/api/v1/events")
	n.Must(err)
	for _, event := range events.Items {
		if event.Reason == "Repaired" {
			messages += event.Message + "\n"
		}
	}
	return messages
}

func TestTheBridgeIsRepaired(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		outside := n.AddRemoteHost()
		n.AddImages(n.Server())
		n.Agent.Flags = []string{"--metrics-address", "10.86.0.1:9464"}
		n.Start()
		service := addService(n, "web", "type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: greet, nodePort: 30080}]")
		web := start(n, greeter("web", "web"))
		waitNetworkCondition(n, v1.ConditionFalse, "")
		wantEqual(n, "repairs after a cold start", repairs(n), "")
		waitWhole := func() {
			waitGreeters(n, "tcp", "127.0.0.1:30080", "web")
			outside.Do(func() { waitGreeters(n, "tcp", node.Address+":30080", "web") })
			n.Wait("the Service's name", func() bool {
				return lookUp("udp", "web.default.svc.cluster.local", dns.TypeA) == service.Spec.ClusterIP
			})
		}
		const veth = "$(ls /sys/class/net/podherd0/brif)"
		for _, c := range []struct{ damage, repair string }{
			{"ip link delete podherd0", "podherd0 was deleted"},
			{"ip link set podherd0 down", "podherd0 was down"},
			{"ip address flush dev podherd0", "had lost its address"},
			{"ip route delete 10.86.0.0/16", "route to the pod subnet"},
			{"ip link set " + veth + " nomaster", "attached 1 again"},
			{"ip link delete " + veth, "attached 1 again"},
			{"ip address delete " + nameServer + "/32 dev lo", "taken off lo"},
			{"echo 0 >/proc/sys/net/ipv4/ip_forward", "forwarding was turned off"},
		} {
			n.Exec("sh", "-ec", c.damage)
			n.Wait("the event for "+c.damage, func() bool { return strings.Contains(repairs(n), c.repair) })
			waitWhole()
		}

		n.Kill(n.Agent)
		n.Exec("sh", "-ec", "ip link delete podherd0; ip address delete "+nameServer+"/32 dev lo; echo 0 >/proc/sys/net/ipv4/ip_forward; ip link add podherd0 type veth")
		n.StartAgent()
		waitNetworkCondition(n, v1.ConditionTrue, "a veth has that name")
		n.Exec("ip", "link", "delete", "podherd0")
		waitNetworkCondition(n, v1.ConditionFalse, "")
		waitWhole()
		wantEqual(n, "restarts", web.State().Container("server").RestartCount, 0)
		metrics, err := net.Dial("tcp", "10.86.0.1:9464")
		n.Must(err)
		n.Must(metrics.Close())
	})
}

func TestPodsFollowTheUplink(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.AddImages(n.Server())
		n.Exec("sh", "-ec", "ip route delete default; ip link set uplink mtu 1400")
		n.Start()
		service := addService(n, "host", "type: LoadBalancer, selector: {app: host}, ports: [{port: 80, targetPort: greet}]")
		host := start(n, greeter("host", "host", specFields("hostNetwork: true")))
		client, run := inPod(n, pod("client"))
		follows := func(address string) {
			host.WaitFor("the address "+address, func(s node.State) bool { return s.Status.HostIP == address && s.Status.PodIP == address })
			client.WaitFor("the hostIP "+address, func(s node.State) bool { return s.Status.HostIP == address })
			n.Wait("the LoadBalancer and its endpoint at "+address, func() bool {
				return strings.Contains(n.CLI("get", "svc"), " "+address+" ") && strings.Contains(n.CLI("get", "endpointslices"), " "+address+" ")
			})
			wantEqual(n, "the Node's address", nodeObject(n).Status.Addresses[0].Address, address)
			waitGreeters(n, "tcp", service.Spec.ClusterIP+":80", node.Hostname)
			wantMatch(n, run("echo | nc host 80"), "^"+node.Hostname+" ")
		}
		follows(node.Address)
		const mtu = "cat /sys/class/net/eth0/mtu"
		wantEqual(n, "the pod's MTU", run(mtu), "1400")

		n.Exec("ip", "address", "flush", "dev", "uplink")
		follows("10.86.0.1")
		n.Exec("sh", "-ec", "ip address add 192.0.2.77/24 dev uplink; ip route add default dev uplink; ip link set uplink mtu 1300")
		follows("192.0.2.77")
		n.Wait("the new MTU", func() bool { return run(mtu) == "1300" })
		n.Wait("the route to the cluster IPs to go", func() bool { return !strings.Contains(n.Exec("ip", "route"), "10.96.") })

		n.Exec("sh", "-ec", `ip link add cable up type bridge; ip address add 198.51.100.7/24 dev cable; ip route replace default dev cable`)
		host.WaitFor("the cable's address as hostIP", func(s node.State) bool { return s.Status.HostIP == "198.51.100.7" })
		wantEqual(n, "the podIP while the node still has it", host.State().Status.PodIP, "192.0.2.77")
		n.Exec("ip", "address", "flush", "dev", "uplink")
		follows("198.51.100.7")

		n.Kill(n.Agent)
		n.Exec("sh", "-ec", "ip link delete cable; ip address add 192.0.2.78/24 dev uplink")
		n.Agent.Flags = []string{"--pod-mtu", "1450"}
		n.StartAgent()
		follows("192.0.2.78")
		n.Wait("the flag's MTU", func() bool { return run(mtu) == "1450" })
		wantEqual(n, "restarts", host.State().Container("server").RestartCount+client.State().Container("shell").RestartCount, 0)
	})
}

func TestForwardingIsLimitedWherePodherdTurnedItOn(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		outside := n.AddRemoteHost()
		n.AddImages(n.Server())
		n.Start()
		p := start(n, pod("web", server(containerFields("ports: [{containerPort: 6060, hostPort: 16060}]"))))
		reaches := func(address string) (reached bool) {
			outside.Do(func() { reached = answer("tcp", address) != "" })
			return reached
		}
		own := p.State().Status.PodIP + ":6060"
		wantLimited := func(when string) {
			n.Wait("the host port "+when, func() bool { return reaches(node.Address + ":16060") })
			n.Wait("the pod's own address to close "+when, func() bool { return !reaches(own) })
		}
		restart := func(flags ...string) {
			n.Agent.Flags = flags
			n.CrashAgent()
		}
		wantLimited("at first")

		// A second network behind the node, which Docker Compose makes later.
		n.Exec("sh", "-ec", `ip link add br-0123456789ab up type veth peer name eth1 netns remote; ip address add 198.51.100.1/24 dev br-0123456789ab
			ip netns add guest; ip -n remote link set eth1 netns guest
			ip -n guest address add 198.51.100.2/24 dev eth1; ip -n guest link set eth1 up; ip -n guest route add default via 198.51.100.1`)
		pings := func(from, to string) bool {
			_, err := n.Try("ip", "netns", "exec", from, "busybox", "ping", "-c1", "-W1", to)
			return err == nil
		}
		n.Wait("the guest to reach another machine", func() bool { return pings("guest", node.RemoteHostAddress) })
		wantEqual(n, "a neighbour routes through the node", pings("remote", "198.51.100.2"), false)
		n.Exec("iptables", "-A", "FORWARD", "-o", "br-0123456789ab", "-j", "ACCEPT")
		n.Wait("what the owner's rule accepts", func() bool { return pings("remote", "198.51.100.2") })
		n.Exec("sh", "-ec", "ip link delete br-0123456789ab; ip netns delete guest; iptables -F")
		wantLimited("after a flush")

		restart("--forwarding", "all")
		n.Wait("the pod's own address with --forwarding all", func() bool { return reaches(own) })
		restart()
		wantLimited("after a restart")

		n.Agent.Flags = []string{"--drain-on-exit"}
		n.CrashAgent()
		n.Stop(n.Agent)
		wantEqual(n, "ip_forward after a drain", n.ReadFile("/proc/sys/net/ipv4/ip_forward"), "0\n")
		n.WriteFile("/proc/sys/net/ipv4/ip_forward", "1")
		n.Agent.Flags = nil
		n.StartAgent()
		own = waitUp(p).Status.PodIP + ":6060"
		n.Wait("the pod's own address on a machine that routes", func() bool { return reaches(own) })
		n.WriteFile("/proc/sys/net/ipv4/ip_forward", "0")
		n.Wait("the pod's own address after a firewall script turned forwarding off", func() bool { return reaches(own) })

		const warning = "set --forwarding=published"
		wantEqual(n, "a warning although there is a record", strings.Contains(n.Agent.Log(), warning), false)
		n.Kill(n.Agent)
		n.Exec("sh", "-ec", "rm $(find "+node.RunDir+" -name found-ip-forward-on)") // as the first release leaves a node
		n.StartAgent()
		n.Wait("the warning after an upgrade", func() bool { return strings.Contains(n.Agent.Log(), warning) })
		wantEqual(n, "the pod's own address after an upgrade", reaches(own), true)
		restart("--forwarding", "published")
		wantLimited("with --forwarding published")
	})
}

func TestForwardingWorksWhereTheLimitFails(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		// An iptables-restore that refuses any input with the text in /tmp/refused.
		restore := strings.TrimSpace(n.Exec("sh", "-c", "command -v iptables-restore"))
		n.Must(os.Mkdir("/tmp/bin", 0o755))
		n.Must(os.WriteFile("/tmp/bin/iptables-restore", []byte("#!/bin/sh\ninput=$(cat)\n"+
			`if echo "$input" | grep -qf /tmp/refused; then exit 1; fi; echo "$input" | `+restore+` "$@"`), 0o755))
		n.Must(os.Setenv("PATH", "/tmp/bin:"+os.Getenv("PATH"))) //nolint:usetesting // the test is parallel, but has a process of its own
		n.WriteFile("/tmp/refused", "PODHERD")
		n.Agent.Flags = []string{"--drain-on-exit"}
		n.Start()
		waitNetworkCondition(n, v1.ConditionTrue, "forwarding cannot be limited")
		wantEqual(n, "ip_forward without the limit", n.ReadFile("/proc/sys/net/ipv4/ip_forward"), "1\n")

		n.WriteFile("/tmp/refused", "physdev")
		waitNetworkCondition(n, v1.ConditionFalse, "")
		n.Exec("ip", "link", "add", "br0", "type", "bridge")
		n.Wait("the rule for a new bridge", func() bool { return strings.Contains(n.Exec("iptables", "-S"), "-i br0 -o br0 -j RETURN") })
		n.Exec("ip", "link", "delete", "br0")

		const routerRule = " FORWARD -i wg0 -j ACCEPT"
		n.Exec("sh", "-ec", "iptables -I"+routerRule)
		n.Stop(n.Agent)
		wantEqual(n, "ip_forward after a drain beside a router", n.ReadFile("/proc/sys/net/ipv4/ip_forward"), "1\n")
		n.Exec("sh", "-ec", "iptables -D"+routerRule)
		n.StartAgent()
	})
}

func TestDoctorSendsPackets(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		waitNetworkCondition(n, v1.ConditionFalse, "")
		const allArrive = `^ok +network +packets arrive: pod to node, node to pod, pod to pod, pod to another network, pod to name server$`
		n.Wait("the name server", func() bool { return lookUp("udp", "none.default.svc.cluster.local", dns.TypeA) == "NXDOMAIN" })
		const network = "ip -br address | cut -d ' ' -f 1; ip -4 route show table all | sed 's/ linkdown//'"
		before := n.Exec("sh", "-c", network)
		wantMatch(n, n.CLI("doctor"), allArrive)

		n.Exec("nft", `table inet firewalld {
			chain filter_INPUT { type filter hook input priority 10; ct state established,related accept; iifname lo accept; reject with icmpx admin-prohibited; }
			chain filter_FORWARD { type filter hook forward priority 10; ct state established,related accept; reject with icmpx admin-prohibited; }
		}`)
		report, err := n.Try(node.Podherd, "doctor")
		wantEqual(n, "doctor failed", err != nil, true)
		wantMatch(n, report, `^warn +network +pod to node: .*inet firewalld, chain filter_INPUT \(reject`,
			`^FAIL +network +pod to another network: .*chain filter_FORWARD`, `^FAIL +network +pod to name server: `, `--zone=trusted --add-interface=podherd0`)
		n.Exec("nft", "delete table inet firewalld")

		n.Stop(n.Agent)
		n.WriteFile("/proc/sys/net/ipv4/ip_forward", "0")
		report, _ = n.Try(node.Podherd, "doctor")
		wantMatch(n, report, `^FAIL +network +pod to another network: .*ip_forward`)
		wantEqual(n, "links and routes after doctor", n.Exec("sh", "-c", network), before)
		n.StartAgent()
	})
}
