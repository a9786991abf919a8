//go:build root

package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

const (
	nameServer    = "10.96.0.10"
	nameServerJob = "name-server"
	greeterPorts  = "[{name: tcp, port: 80, targetPort: greet}, {name: udp, port: 80, targetPort: 6060, protocol: UDP}]"
)

// putFile writes a manifest in one step.
func putFile(n *node.Node, name, text string) {
	n.Helper()
	n.WriteFile(node.ManifestDir+"/../"+name+".draft", text)
	n.Must(os.Rename(node.ManifestDir+"/../"+name+".draft", node.ManifestDir+"/"+name+".yaml"))
}

// addService writes a Service with the fields of a spec, and returns it as the agent shows it.
func addService(n *node.Node, name, spec string) (shown v1.Service) {
	n.Helper()
	putFile(n, "service-"+name, fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {%s}}", name, spec))
	n.Wait("Service "+name, func() bool {
		var err error
		shown, err = node.Get[v1.Service]("/api/v1/namespaces/default/services/" + name)
		return err == nil
	})
	return shown
}

// greeter is a pod whose port "greet" says who it is and who is calling.
func greeter(name, label string, parts ...part) *v1.Pod {
	p := pod(name, append(parts, server(containerFields("ports: [{name: greet, containerPort: 6060}]")))...)
	p.Labels = map[string]string{"app": label}
	return p
}

// waitGreeters waits until a run of calls is answered by exactly these pods.
func waitGreeters(n *node.Node, network, address string, want ...string) {
	n.Helper()
	n.Wait(fmt.Sprint(want, " at ", network, " ", address), func() bool {
		var heard []string
		for len(heard) < 20 && !slices.Contains(heard, "") {
			name, _, _ := strings.Cut(answer(network, address), " ")
			heard = append(heard, name)
		}
		slices.Sort(heard)
		return slices.Equal(slices.Compact(heard), want)
	})
}

func refused(address string) bool {
	conn, err := net.DialTimeout("tcp", address, 5*time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// lookUp asks the pods' name server, and returns the data of its answers, or else its verdict.
func lookUp(network, name string, kind uint16) string {
	reply, _, err := (&dns.Client{Net: network}).Exchange(new(dns.Msg).SetQuestion(name+".", kind), nameServer+":53")
	if err != nil {
		return "no reply"
	} else if len(reply.Answer) == 0 {
		return dns.RcodeToString[reply.Rcode]
	}
	var data []string
	for _, record := range reply.Answer {
		data = append(data, strings.TrimPrefix(record.String(), record.Header().String()))
	}
	slices.Sort(data)
	return strings.Join(data, ", ")
}

// serveHostDNS is the node's own resolver, on port 53 of every address. It knows one name.
func serveHostDNS(n *node.Node) {
	n.Helper()
	packets, err := net.ListenPacket("udp4", ":53")
	n.Must(err)
	streams, err := net.Listen("tcp4", ":53")
	n.Must(err)
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
		if q := query.Question[0]; q.Name == "far.example." {
			record, _ := dns.NewRR("far.example. A " + node.Address)
			if reply.Rcode = dns.RcodeSuccess; q.Qtype == dns.TypeA {
				reply.Answer = []dns.RR{record}
			}
		}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = dns.ActivateAndServe(nil, packets, handler) }()
	go func() { _ = dns.ActivateAndServe(streams, nil, handler) }()
}

// inPod makes a pod run a script for each job that the returned function gives it.
func inPod(n *node.Node, spec *v1.Pod) (*node.Pod, func(script string) string) {
	app("shell", `trap exit TERM; say start; i=0; while :; do i=$((i+1)); until [ -e /trace/go$i ]; do sleep 0.05; done; sh /trace/job >/trace/out 2>&1; say done $i; done`)(&spec.Spec)
	p, jobs := start(n, spec), 0
	return p, func(script string) string {
		jobs++
		n.WriteFile(p.Dir()+"/job", script)
		p.Set(fmt.Sprint("go", jobs))
		p.WaitMark(fmt.Sprint("shell done ", jobs))
		return strings.TrimSpace(n.ReadFile(p.Dir() + "/out"))
	}
}

func TestServicesForward(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		outside := n.AddRemoteHost()
		n.DenyByDefault()
		n.AddImages(n.Server())
		n.Start()
		web := addService(n, "web", "type: LoadBalancer, selector: {app: web}, externalIPs: [203.0.113.77], ports: "+greeterPorts)
		cluster, nodePort := web.Spec.ClusterIP+":80", fmt.Sprintf("%s:%d", node.Address, web.Spec.Ports[0].NodePort)
		wantEqual(n, "refused without endpoints", refused(cluster), true)
		outside.Do(func() { wantEqual(n, "refused from outside", refused(nodePort), true) })

		a, inA := inPod(n, greeter("a", "web"))
		client, inClient := inPod(n, pod("client"))
		for _, network := range []string{"tcp", "udp"} {
			for _, address := range []string{cluster, node.Address + ":80", "127.0.0.1:80"} {
				waitGreeters(n, network, address, "a")
			}
			outside.Do(func() {
				for _, address := range []string{node.Address + ":80", "203.0.113.77:80"} {
					wantEqual(n, network+" from outside to "+address, answer(network, address), "a "+node.RemoteHostAddress)
				}
			})
		}
		outside.Do(func() {
			wantEqual(n, "the node port", answer("tcp", nodePort), "a "+node.RemoteHostAddress)
			wantEqual(n, "the cluster IP from outside", answer("tcp", cluster), "")
		})
		const call, bridged = "echo | timeout 10 nc web 80", "/proc/sys/net/bridge/bridge-nf-call-iptables"
		if _, err := os.Stat(bridged); err == nil {
			n.WriteFile(bridged, "1")
			wantEqual(n, "from a pod", inClient(call), "a "+client.State().Status.PodIP)
			wantMatch(n, inA(call), "^a ")
			n.WriteFile(bridged, "0")
		}
		wantMatch(n, inClient(call), "^a ")
		wantMatch(n, inA(call), "^a ")
		wantMatch(n, inClient("echo $WEB_SERVICE_HOST:$WEB_SERVICE_PORT_TCP $WEB_PORT_80_UDP"), "^"+cluster+" udp://"+cluster+"$")

		// A UDP flow, and a connection that is open, as their pod leaves.
		flow, err := net.Dial("udp", cluster)
		n.Must(err)
		ask := func(conn net.Conn) string {
			_ = conn.SetDeadline(time.Now().Add(time.Second))
			_, _ = conn.Write([]byte("?"))
			reply := make([]byte, 100)
			size, _ := conn.Read(reply)
			return string(reply[:size])
		}
		wantMatch(n, ask(flow), "^a ")
		open, err := net.Dial("tcp", cluster)
		n.Must(err)
		start(n, greeter("b", "web"))
		start(n, greeter("c", "web"))
		waitGreeters(n, "tcp", cluster, "a", "b", "c")
		removed := n.Now()
		a.Remove()
		waitGreeters(n, "tcp", cluster, "b", "c")
		wantAtLeast(n, "the time that an open connection gets", a.WaitMark("server term")-removed, 3*time.Second)
		wantMatch(n, ask(flow), "^[bc] ")
		n.Must(errors.Join(flow.Close(), open.Close()))

		picky := addService(n, "picky", "type: LoadBalancer, selector: {app: web}, sessionAffinity: ClientIP, loadBalancerSourceRanges: [198.51.100.0/24], ports: [{port: 81, targetPort: 6060}]")
		chosen, _, _ := strings.Cut(answer("tcp", picky.Spec.ClusterIP+":81"), " ")
		n.CrashAgent()
		wantMatch(n, chosen, "^[bc]$")
		waitGreeters(n, "tcp", picky.Spec.ClusterIP+":81", chosen)
		outside.Do(func() { wantEqual(n, "a source that is not listed", answer("tcp", node.Address+":81"), "") })

		// Present owners keep their ports.
		own, err := net.Listen("tcp", ":82")
		n.Must(err)
		late := addService(n, "late", "type: LoadBalancer, clusterIP: 172.20.0.5, selector: {app: web}, ports: [{name: a, port: 80}, {name: b, port: 82, targetPort: 6060}]")
		wantMatch(n, n.CLI("describe", "svc", "late"), "80/TCP is taken by Service default/web", "82/TCP is taken by a program", "172.20.0.5 is outside", `^IP: +`+late.Spec.ClusterIP, `^Endpoints: +10.86.*:6060`)
		n.Apply(pod("rival", app("web", exitsOnTerm, containerFields("ports: [{containerPort: 1, hostPort: 80}]")))).WaitEvent("FailedScheduling", "taken by Service default/web")
		n.Must(own.Close())
		waitGreeters(n, "tcp", node.Address+":82", "b", "c")
		wantMatch(n, n.CLI("get", "svc"), `^web +LoadBalancer +`+web.Spec.ClusterIP+` +192.0.2.10,203.0.113.77 +80:3\d+/TCP,80:3\d+/UDP`)
		wantMatch(n, n.CLI("get", "endpointslices"), `^web-\w+ +IPv4 +6060,6060 +10.86.\S+,10.86.`)
		wantMatch(n, n.Kubectl("describe", "svc", "web"), `^Endpoints: +10.86.\S+:6060,`)
		report, _ := n.Try(node.Podherd, "doctor")
		wantMatch(n, report, "Service default/web is open to other machines.*203.0.113.77:80/TCP")

		for _, damage := range []string{"nft flush table ip podherd", "nft delete table ip podherd; iptables -F FORWARD"} {
			n.Exec("sh", "-ec", damage)
			outside.Do(func() { waitGreeters(n, "tcp", nodePort, "b", "c") })
		}
		n.Kill(n.Agent)
		wantMatch(n, inClient(call), "^[bc] ")
		n.StartAgent()

		// A drained pod has no deletionTimestamp, and stays out of its Services across a crash.
		slow := start(n, greeter("slow", "slow", app("web", stopsAfter("await go"), preStop(execHook("mark hook; await go")))))
		slowAt := addService(n, "slow", "selector: {app: slow}, publishNotReadyAddresses: true, ports: [{port: 80, targetPort: 6060}]").Spec.ClusterIP + ":80"
		waitGreeters(n, "tcp", slowAt, "slow")
		drain := exec.Command(node.Podherd, "drain")
		n.Must(drain.Start())
		slow.WaitMark("hook")
		wantEqual(n, "the endpoints of a drained pod", strings.Contains(n.Exec("nft", "list", "table", "ip", "podherd"), "endpoint/default/slow"), false)
		n.CrashAgent()
		_ = drain.Wait() // it has lost its agent
		wantEqual(n, "the endpoints after a crash", strings.Contains(n.Exec("nft", "list", "table", "ip", "podherd"), "endpoint/default/slow"), false)
		slow.Set("go")
		n.CLI("drain")
		n.CLI("uncordon")
		waitGreeters(n, "tcp", cluster, "b", "c")

		n.PowerCut()
		n.Start()
		waitGreeters(n, "tcp", cluster, "b", "c")
		waitGreeters(n, "tcp", nodePort, "b", "c")
	})
}

func TestServiceNames(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		outside := n.AddRemoteHost()
		serveHostDNS(n)
		n.Start()
		member := pod("db-0", specFields("hostname: db-0, subdomain: db"))
		member.Labels = map[string]string{"app": "db"}
		p, run := inPod(n, member)
		ip := p.State().Status.PodIP
		web := addService(n, "web", "selector: {app: db}, ports: [{name: http, port: 80}]").Spec.ClusterIP
		addService(n, "db", "clusterIP: None, selector: {app: db}, ports: [{name: sql, port: 5432}]")
		addService(n, "far", "type: ExternalName, externalName: far.example")

		const zone = ".default.svc.cluster.local"
		reverse, _ := dns.ReverseAddr(web)
		n.Wait("the pod's name", func() bool { return lookUp("udp", "db"+zone, dns.TypeA) == ip })
		check := func() {
			for _, c := range []struct {
				name string
				kind uint16
				want string
			}{
				{"WEB" + zone, dns.TypeA, web}, {"web.default", dns.TypeA, web}, {"web" + zone, dns.TypeAAAA, "NOERROR"},
				{"db-0.db" + zone, dns.TypeA, ip}, {"missing" + zone, dns.TypeA, "NXDOMAIN"},
				{"_sql._tcp.db" + zone, dns.TypeSRV, "0 100 5432 db-0.db" + zone + "."},
				{strings.TrimSuffix(reverse, "."), dns.TypePTR, "web" + zone + "."},
				{"far" + zone, dns.TypeA, node.Address + ", far.example."}, {"far.example", dns.TypeA, node.Address},
			} {
				for _, network := range []string{"udp", "tcp"} {
					wantEqual(n, network+" "+c.name, lookUp(network, c.name, c.kind), c.want)
				}
			}
			// With its final dot a name is sent as it is, which is all that nginx can do.
			wantMatch(n, run("nslookup -type=a web. "+nameServer), "^Address: +"+web+"$")
			wantMatch(n, run("for name in web far.example; do wget http://$name/; done"), `to web \(`+web, `to far.example \(`+node.Address)
		}
		check()
		outside.Do(func() {
			wantEqual(n, "the name server from outside", lookUp("udp", "web"+zone, dns.TypeA), "no reply")
			_, _, err := new(dns.Client).Exchange(new(dns.Msg).SetQuestion("web"+zone+".", dns.TypeA), nameServer+":61053")
			wantEqual(n, "no reply at its own port", err != nil, true)
		})

		n.KillProcess(n.OnlyProcess(nameServerJob).PID)
		n.Wait("a new name server", func() bool { return lookUp("udp", "web"+zone, dns.TypeA) == web })
		first := n.OnlyProcess(nameServerJob).PID
		n.CrashAgent()
		n.Kill(n.Agent)
		check()
		wantEqual(n, "the adopted server", n.OnlyProcess(nameServerJob).PID, first)

		// An upgrade, to an agent that leaves nothing behind.
		n.Exec("cp", node.Podherd, "/tmp/podherd-next")
		n.Agent.Program, n.Agent.Flags = "/tmp/podherd-next", []string{"--drain-on-exit"}
		n.Launch(n.Agent)
		n.Wait("the server of the new build", func() bool {
			for range 20 {
				wantEqual(n, "a name during the upgrade", lookUp("udp", "web"+zone, dns.TypeA), web)
			}
			servers := n.Processes(nameServerJob)
			return len(servers) == 1 && servers[0].PID != first
		})
		check()
		n.Stop(n.Agent)
		n.Stop(n.Containerd)
		n.WantBare()
	})
}

func TestPodsRunWithoutNft(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		nft, err := exec.LookPath("nft")
		n.Must(err)
		n.Must(syscall.Mount("/dev/null", nft, "", syscall.MS_BIND, ""))
		n.Start()
		_, run := inPod(n, pod("plain"))
		wantEqual(n, "the resolver", run("cat /etc/resolv.conf"), "nameserver "+node.Address)
		address := addService(n, "web", "selector: {app: web}, ports: [{port: 80}]").Spec.ClusterIP
		wantMatch(n, n.CLI("describe", "svc", "web"), "^Problems: .*nftables installed")

		n.Must(syscall.Unmount(nft, 0))
		n.Wait("the problem to go", func() bool { return !strings.Contains(n.CLI("describe", "svc", "web"), "Problems:") })
		wantEqual(n, "its name", lookUp("udp", "web.default", dns.TypeA), address)
	})
}
