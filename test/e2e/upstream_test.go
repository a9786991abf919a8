//go:build root

package e2e

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"podherd/test/internal/node"
)

func TestTheNameServer(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		// The upstream server gives another address for each query, and takes the TTL from the name.
		packets, err := net.ListenPacket("udp4", ":53")
		n.Must(err)
		var queries atomic.Int32
		go func() {
			_ = dns.ActivateAndServe(nil, packets, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
				name, reply, count := query.Question[0].Name, new(dns.Msg).SetReply(query), queries.Add(1)
				ttl, _, _ := strings.Cut(name, ".")
				if record, err := dns.NewRR(fmt.Sprintf("%s %s A 203.0.113.%d", name, ttl, count)); err == nil {
					reply.Answer = []dns.RR{record}
				} else {
					record, _ = dns.NewRR("example. 60 SOA ns. mail. 1 1 1 1 60")
					reply.Rcode, reply.Ns = dns.RcodeNameError, []dns.RR{record}
				}
				_ = w.WriteMsg(reply)
			}))
		}()
		n.Start()
		_, run := inPod(n, pod("client"))
		address := func(name string) string { return lookUp("udp", name, dns.TypeA) }

		// It has the name that it has on Kubernetes.
		const name = "kube-dns.kube-system.svc.cluster.local"
		for _, form := range []string{name, "kube-dns.kube-system.svc", "kube-dns.kube-system", "ns.dns.cluster.local"} {
			wantEqual(n, form, address(form), nameServer)
		}
		wantEqual(n, "SRV", lookUp("udp", "_dns._udp."+name, dns.TypeSRV), "0 100 53 "+name+".")
		wantEqual(n, "PTR", lookUp("udp", "10.0.96.10.in-addr.arpa", dns.TypePTR), name+".")
		wantMatch(n, run("nslookup -type=a 300.own.example. "+name), `^Address: +203\.0\.113\.`)
		putFile(n, "own", "{apiVersion: v1, kind: Service, metadata: {name: kube-dns, namespace: kube-system}, spec: {clusterIP: 10.96.0.5, ports: [{port: 53}]}}")
		n.Wait("the Service of that name", func() bool { return address(name) == "10.96.0.5" })

		// It keeps answers for their TTL.
		first := address("300.example")
		wantEqual(n, "a missing name", address("missing.example"), "NXDOMAIN")
		asked := queries.Load()
		wantMatch(n, run("nslookup -type=a 300.example."), "^Address: +"+first+"$")
		wantEqual(n, "over TCP", lookUp("tcp", "300.example", dns.TypeA), first)
		wantEqual(n, "the missing name again", address("missing.example"), "NXDOMAIN")
		wantEqual(n, "queries that went upstream", queries.Load(), asked)
		uncached := address("0.example")
		wantEqual(n, "an answer without a TTL is kept", uncached == address("0.example"), false)

		began, brief := n.Now(), address("2.example")
		n.Wait("the TTL to run out", func() bool { return address("2.example") != brief })
		wantAtLeast(n, "the time in the cache", n.Now()-began, 2*time.Second)
		reply, err := dns.Exchange(new(dns.Msg).SetQuestion("300.example.", dns.TypeA), nameServer+":53")
		n.Must(err)
		wantEqual(n, "the TTL counts down", reply.Answer[0].Header().Ttl <= 298, true)

		// A Service's name goes to no other machine, even with the node's search domain appended.
		n.WriteFile("/etc/resolv.conf", "nameserver "+node.Address+"\nsearch office.example\n")
		n.Wait("the pod's search domain", func() bool { return strings.Contains(run("cat /etc/resolv.conf"), "office.example") })
		asked = queries.Load()
		wantEqual(n, "with the search domain", address(name+".office.example"), "NXDOMAIN")
		wantMatch(n, run("wget http://"+name+"/"), `\(10\.96\.0\.5:80\)`)
		wantEqual(n, "local names that went upstream", queries.Load(), asked)

		second := address("300.example")
		wantEqual(n, "an answer outlasts a change of resolv.conf", second == first, false)
		n.Must(packets.Close())
		wantEqual(n, "while the upstream server is down", address("300.example"), second)
	})
}

// The far end of each link takes it for a full-sized one, and nobody tells it of the frames that are dropped.
func TestLargeTransfersCrossNarrowLinks(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		outside := n.AddRemoteHost()
		// Without gso_max_segs, a veth would pass segments of any size.
		n.Exec("sh", "-ec", `ip link set to-remote mtu 1400; ip link set uplink mtu 1400; ip -n remote link set eth0 gso_max_segs 1
			ip link add tunnel mtu 1200 up type veth peer name eth1 mtu 1500 netns remote; ip address add 198.51.100.1/24 dev tunnel
			ip -n remote address add 198.51.100.2/24 dev eth1; ip -n remote link set eth1 gso_max_segs 1 up`)
		const size = 1 << 20
		var listener net.Listener
		outside.Do(func() {
			var err error
			listener, err = net.Listen("tcp4", ":7000")
			n.Must(err)
		})
		defer func() { _ = listener.Close() }()
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = io.CopyN(conn, conn, size)
				_ = conn.Close()
			}
		}()
		n.Start()
		_, run := inPod(n, pod("client", app("echo", "nc -ll -p 7000 -e cat & "+exitsOnTerm, containerFields("ports: [{containerPort: 7000, hostPort: 7000}]"))))
		wantEchoes := func(link, near, far string) {
			wantEqual(n, "bytes out and back over "+link, run(fmt.Sprintf("head -c %d /dev/zero | timeout 30 nc %s 7000 | wc -c", size, far)), fmt.Sprint(size))
			var conn net.Conn
			outside.Do(func() {
				n.Wait("the host port", func() bool {
					conn, _ = net.DialTimeout("tcp", near+":7000", time.Second)
					return conn != nil
				})
			})
			_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
			go func() { _, _ = conn.Write(make([]byte, size)) }()
			received, _ := io.CopyN(io.Discard, conn, size)
			wantEqual(n, "bytes in and back over "+link, received, size)
			n.Must(conn.Close())
		}
		wantEchoes("the uplink", node.Address, node.RemoteHostAddress)
		wantEchoes("a narrower link", "198.51.100.1", "198.51.100.2")

		n.Exec("sh", "-ec", "ip link set to-remote mtu 1280; ip link set uplink mtu 1280")
		n.Wait("the new MTU", func() bool { return run("cat /sys/class/net/eth0/mtu") == "1280" })
		wantEchoes("an uplink that has shrunk", node.Address, node.RemoteHostAddress)

		n.Exec("iptables", "-t", "mangle", "-F")
		n.Wait("the clamp after a flush", func() bool { return strings.Count(n.Exec("iptables", "-t", "mangle", "-S"), "TCPMSS") == 2 })
		wantEchoes("a narrower link after a flush", "198.51.100.1", "198.51.100.2")
		n.Exec("ip", "link", "delete", "tunnel")
	})
}
