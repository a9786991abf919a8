//go:build root

package e2e

import (
	"net"
	"os"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func TestNamespacesAndNames(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		own := func(kind string) string {
			link, err := os.Readlink("/proc/self/ns/" + kind)
			n.Must(err)
			return link
		}
		const resolver = "cat /etc/resolv.conf"
		wantOutputs(n, map[string]outputCase{
			"host-network": {"hostNetwork: true", "", "readlink /proc/self/ns/net; hostname; grep -c " + node.Address + " /etc/hosts", own("net") + " " + node.Hostname + " 1"},
			"host-pid":     {"hostPID: true", "", "readlink /proc/self/ns/pid", own("pid")},
			"host-ipc":     {"hostIPC: true, hostNetwork: true", "", "readlink /proc/self/ns/ipc", own("ipc")},
			"subdomain":    {"hostname: a, subdomain: b", "", "hostname; tail -1 /etc/hosts | cut -f 2-", "a a.b.default.svc.cluster.local a"},
			"fqdn":         {"hostname: a, subdomain: b, setHostnameAsFQDN: true", "", "hostname; echo $HOSTNAME", "a.b.default.svc.cluster.local a.b.default.svc.cluster.local"},
			"override":     {"hostname: a, hostnameOverride: c.example", "", "hostname; cat /etc/hostname", "c.example c.example"},
			"aliases":      {"hostAliases: [{ip: 192.0.2.99, hostnames: [x, y.example]}]", "", "tail -1 /etc/hosts", "192.0.2.99 x y.example"},
			"node-dns":     {"dnsPolicy: Default, dnsConfig: {nameservers: [192.0.2.53]}", "", resolver, "nameserver " + node.Address + " nameserver 192.0.2.53"},
			"host-dns":     {"hostNetwork: true", "", resolver, "nameserver " + node.Address},
			"host-cluster-dns": {"hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet", "", "grep -v nameserver /etc/resolv.conf; grep -c " + node.Address + " /etc/resolv.conf || true",
				"search default.svc.cluster.local svc.cluster.local cluster.local options ndots:5 0"},
			"own-dns": {"dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.53], searches: [example], options: [{name: ndots, value: '2'}, {name: edns0}]}", "",
				resolver, "search example nameserver 192.0.2.53 options ndots:2 edns0"},
		})
	})
}

func TestSharedProcessNamespace(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		// The proxy's shell forks all the time, so only its command line counts, and only orphans as zombies.
		const look = `(sleep 0.1 &); sleep 1; say sees $(ps -o args | sort -u | grep -c '[N]AME=proxy') zombies $(ps -o ppid,stat | grep -c '^ *1 Z') files $(ls /proc/1/root/etc 2>/dev/null | wc -l); `
		p := start(n, pod("shared", specFields("shareProcessNamespace: true"), sidecar("proxy", exitsOnTerm),
			app("web", look+exitsOnTerm, containerFields("securityContext: {capabilities: {add: [SYS_PTRACE]}}"))))
		p.WaitMark("web sees 1 zombies 0 files 0")
		n.CrashAgent()
		p.WantCount("proxy start", 1)

		n.KillProcess(n.OnlyProcess("hold-pids").PID)
		p.WaitMarks("web start", 2)
		p.WaitReady()
	})
}

// answer returns what a TCP or UDP server says, or "".
func answer(network, address string) string {
	conn, err := net.DialTimeout(network, address, time.Second)
	if err != nil {
		return ""
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = conn.Write([]byte("?"))
	reply := make([]byte, 100)
	size, _ := conn.Read(reply)
	return string(reply[:size])
}

func TestHostPorts(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		outside := n.AddRemoteHost()
		n.DenyByDefault()
		n.AddImages(n.Server())
		n.Start()
		p := start(n, pod("exposed", server(containerFields(`ports: [
			{containerPort: 6060, hostPort: 16060}, {containerPort: 6060, hostPort: 16060, protocol: UDP},
			{containerPort: 6060, hostPort: 16061, hostIP: 127.0.0.1}]`))))

		for _, network := range []string{"tcp", "udp"} {
			for _, host := range []string{node.Address, "127.0.0.1"} {
				n.Wait(network+" at "+host, func() bool { return strings.HasPrefix(answer(network, host+":16060"), "exposed ") })
			}
			outside.Do(func() {
				wantEqual(n, network+" from outside", answer(network, node.Address+":16060"), "exposed "+node.RemoteHostAddress)
			})
		}
		wantMatch(n, answer("tcp", "127.0.0.1:16061"), "^exposed ")
		wantEqual(n, "a localhost port at the node's address", answer("tcp", node.Address+":16061"), "")
		outside.Do(func() {
			wantEqual(n, "the pod's own address from outside", answer("tcp", p.State().Status.PodIP+":6060"), "")
		})

		// Out through the firewall, under the node's address.
		var listener net.Listener
		outside.Do(func() {
			var err error
			listener, err = net.Listen("tcp", ":7000")
			n.Must(err)
		})
		defer func() { _ = listener.Close() }()
		n.Apply(pod("caller", app("web", "nc "+node.RemoteHostAddress+" 7000; "+exitsOnTerm)))
		conn, err := listener.Accept()
		n.Must(err)
		wantMatch(n, conn.RemoteAddr().String(), "^"+node.Address+":")
		n.Must(conn.Close())
	})
}

func TestHostPortsOutlastAFirewallReload(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		outside := n.AddRemoteHost()
		n.AddImages(n.Server())
		n.Start()
		withHostPort := func(name, port string) *node.Pod {
			return start(n, pod(name, server(containerFields("ports: [{containerPort: 6060, hostPort: "+port+"}]"))))
		}
		withHostPort("front", "16060")
		back := withHostPort("back", "16061")
		waitOpen := func(after string) {
			for name, port := range map[string]string{"front": ":16060", "back": ":16061"} {
				open := func(host string) bool { return strings.HasPrefix(answer("tcp", host+port), name+" ") }
				n.Wait(name+" on localhost after "+after, func() bool { return open("127.0.0.1") })
				outside.Do(func() { n.Wait(name+" from outside after "+after, func() bool { return open(node.Address) }) })
			}
		}
		for _, reload := range []string{"nft flush ruleset", "iptables -t nat -F", "iptables -t nat -F PREROUTING", "iptables -t nat -F OUTPUT"} {
			n.Exec("sh", "-ec", reload)
			waitOpen(reload)
		}
		n.Kill(n.Agent)
		n.Exec("nft", "flush", "ruleset")
		n.StartAgent()
		waitOpen("a reload while the agent was down")

		back.Remove()
		back.WaitGone()
		n.Exec("nft", "flush", "ruleset")
		n.Wait("the other pod's port", func() bool { return strings.HasPrefix(answer("tcp", "127.0.0.1:16060"), "front ") })
		wantEqual(n, "rules for a pod that has gone", strings.Contains(n.Exec("iptables", "-t", "nat", "-S"), "16061"), false)
	})
}

func TestSubnetClash(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Exec("ip", "route", "add", "10.86.7.0/24", "dev", "uplink")
		n.Apply(pod("web", app("web", exitsOnTerm))).WaitEvent("SubnetClash", "10.86.7.0/24 on uplink")
	})
}

// An earlier release ran the built-in bridge through these plugins.
func TestPodsThatThePluginsAttachedStayOnTheBridge(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.WriteFile("/tmp/networks/earlier.conflist", `{"cniVersion": "0.4.0", "name": "podherd", "plugins": [
			{"type": "bridge", "bridge": "podherd0", "isDefaultGateway": true, "forceAddress": true, "hairpinMode": true,
			 "ipam": {"type": "host-local", "subnet": "10.86.0.0/16", "dataDir": "`+node.RunDir+`/network/leases"}},
			{"type": "portmap", "capabilities": {"portMappings": true}}]}`)
		n.Agent.Flags = []string{"--cni-conf-dir", "/tmp/networks"}
		n.AddImages(n.Server())
		n.Start()
		withHostPort := server(containerFields("ports: [{containerPort: 6060, hostPort: 16060}]"))
		old := start(n, pod("old", withHostPort))
		finish(n, pod("ended", app("job", "true")))

		n.Agent.Flags = nil
		n.CrashAgent()
		caller := n.Apply(pod("caller", app("web", "until echo | nc 10.86.0.2 6060 | grep -q old; do sleep 0.1; done; say from $(hostname -i)"), policy(v1.RestartPolicyNever)))
		caller.WaitMark("web from 10.86.0.4")
		wantMatch(n, answer("tcp", node.Address+":16060"), "^old ")

		old.Remove()
		old.WaitGone()
		start(n, pod("new", withHostPort))
		n.Wait("the host port's new pod", func() bool { return strings.HasPrefix(answer("tcp", node.Address+":16060"), "new ") })
	})
}
