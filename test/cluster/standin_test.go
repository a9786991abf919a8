//go:build root && cluster

package cluster

import (
	"bufio"
	"flag"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

var proxyMode = flag.String("proxy-mode", "iptables", "the `mode` of the kube-proxy to which Services are handed back: iptables or nftables")

// As flannel's does, this plugin calls the bridge plugin, and needs a file that a reboot takes. Only web needs it here, so that both ways are tried.
const overlayPlugin = `#!/bin/sh
case $CNI_COMMAND$CNI_ARGS in ADD*POD_NAME=web*)
	[ -e /run/subnet.env ] || { echo '{"code": 999, "msg": "subnet.env is missing"}'; exit 1; }
esac
PATH=$CNI_PATH exec bridge
`

const overlayNetwork = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [
	{"type": "overlay", "bridge": "cni0", "isGateway": true, "mtu": 1450, "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}},
	{"type": "portmap", "capabilities": {"portMappings": true}}]}`

const webServices = `
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: 8080, nodePort: 30080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: each}, spec: {clusterIP: None, selector: {app: web}}}
---
{apiVersion: v1, kind: Service, metadata: {name: remote}, spec: {clusterIP: 10.96.0.77, selector: {app: remote}, ports: [{port: 80}]}}
`

// keepsAsking looks up and fetches once /trace/ask exists, and tries nothing twice.
const keepsAsking = `trap exit TERM; while await ask; do
	for url in web/ok each:8080/ok web/ok; do wget -qO- $url 2>/tmp/why || say lost $url $(cat /tmp/why); done
	say round; sleep 0.1
done`

// anotherMachine begins a script in a new network namespace, which routes the pods' addresses to the node as another node would.
const anotherMachine = `ip link add eth0 up type veth peer name to-other netns 1
nsenter --target 1 --net ip link set to-other master uplink up
ip address add 192.0.2.30/24 dev eth0
ip route add default via ` + node.Address + "\n"

func init() {
	alone("StandsInForAddOns", func(c *cluster.Cluster) {
		const reservations = "/var/lib/cni/networks/pods/"
		c.AddImages(c.Server())
		c.WriteFile("/opt/cni/bin/overlay", overlayPlugin)
		c.Must(os.Chmod("/opt/cni/bin/overlay", 0o755))
		c.WriteFile(cluster.CNIDir+"/05-overlay.conflist", overlayNetwork)
		c.WriteFile("/run/subnet.env", "")
		c.Join()
		c.ApplyYAML(webServices)
		spec := build.Pod("web", build.Server(func(s *v1.Container) { s.Ports = []v1.ContainerPort{{ContainerPort: 8080, HostPort: 8088}} }))
		spec.Labels = map[string]string{"app": "web"}
		web, client := c.Pod(spec), c.Pod(build.Pod("client", build.App("client", keepsAsking), func(s *v1.PodSpec) {
			s.DNSConfig = &v1.PodDNSConfig{Options: []v1.PodDNSConfigOption{{Name: "attempts", Value: new("1")}, {Name: "timeout", Value: new("20")}}}
		}))
		web.Set("ok")
		webIP, clientIP := web.WaitReady().Status.PodIP, client.WaitReady().Status.PodIP
		clusterIP := cluster.Get[v1.Service](c, "web").Spec.ClusterIP
		c.StartServices()
		c.Wait("the last Service to be saved", func() bool {
			_, err := c.Try("grep", "-rq", "kube-dns", node.StateDir+"/cluster/services")
			return err == nil
		})
		rounds := func() { client.WaitMarks("client round", client.Count("client round")+3) }
		says := func(text string) bool {
			report, _ := c.Try(node.Podherd, "why")
			return strings.Contains(report, text)
		}
		hasTable := func() bool { return strings.Contains(c.Exec("nft", "list", "tables"), "podherd-stand-in") }

		// The power goes, and with it the uplink, its address, and the content of a reservation.
		c.StopAPIServer()
		c.Kill(c.KubeProxy)
		c.Kill(c.CoreDNS)
		c.PowerCut()
		c.WriteFile(reservations+clientIP, "")
		plugIn := func() {
			c.Exec("sh", "-ec", "ip address replace "+node.Address+"/24 dev uplink; ip route replace default dev uplink")
		}
		c.Cleanup(plugIn)
		c.Exec("ip", "address", "flush", "dev", "uplink")
		c.Start()
		for ip, p := range map[string]*node.Pod{webIP: web, clientIP: client} {
			now := p.OnAgent().WaitFor("it to run again", func(s node.State) bool { return s.Is(v1.PodReady) && s.Status.ContainerStatuses[0].RestartCount == 1 })
			wantEqual(c, "the addresses of "+p.Spec.Name, now.Status.PodIP+" on "+now.Status.HostIP, ip+" on "+node.Address)
		}
		web.WaitMarks("server start", 2)
		web.OnAgent().WaitEvent("NetworkStandIn", "subnet.env is missing")
		for _, at := range []string{clusterIP, node.Address + ":30080", node.Address + ":8088"} {
			c.Wait("an answer at "+at, func() bool {
				_, err := c.Try("timeout", "5", "busybox", "wget", "-qO-", "http://"+at+"/ok")
				return err == nil
			})
		}
		wantMatch(c, c.Exec("busybox", "nslookup", "-type=a", "remote."+c.Namespace+".svc.cluster.local", cluster.DNS), `10\.96\.0\.77`)
		wantMatch(c, shellIn(c, "web", "cat /sys/class/net/eth0/mtu; wget -qO- web."+c.Namespace+"/ok && echo itself"), `^1450$`, `^itself$`)
		client.Set("ask")
		rounds()
		doctor, _ := c.Try(node.Podherd, "doctor")
		wantMatch(c, doctor, `stands in for kube-proxy`, `stands in for the cluster's DNS`, `without the network add-on`)
		c.CrashAgent()
		rounds()

		// The cluster is back, and then one add-on after the other. What does not serve yet is not handed anything.
		plugIn()
		c.WriteFile("/run/subnet.env", "")
		c.StartAPIServer()
		established, err := net.Dial("tcp", clusterIP+":80")
		c.Must(err)
		defer established.Close()
		c.KubeProxy.Flags = []string{"--proxy-mode", *proxyMode}
		c.Launch(c.KubeProxy)
		c.Must(os.WriteFile(reservations+"last_reserved_ip.0", []byte("10.88.0.1"), 0o600)) // so that it would give the lowest address next
		late := c.Pod(build.Pod("late", onNode(c.Host), build.App("late", fetches(webIP+":8080/mark/from-late")))).WaitReady().Status.PodIP
		if late == webIP || late == clientIP {
			c.Fatalf("%s was given twice", late)
		}
		web.WaitMark("from-late")
		c.Exec("unshare", "--net", "sh", "-ec", anotherMachine+"busybox wget -qO- "+webIP+":8080/ok; busybox wget -qO- "+node.Address+":30080/ok")
		c.Wait("Services to be handed back", func() bool { return !says("stands in for kube-proxy") })
		wantEqual(c, "whether names are still answered", says("stands in for the cluster's DNS"), true)
		rounds()
		c.Launch(c.CoreDNS)
		c.Wait("the rules to go", func() bool { return !hasTable() })
		c.Wait("the name server to end", func() bool { return len(c.Processes("name-server")) == 0 })
		rounds()
		_, err = fmt.Fprint(established, "GET /ok HTTP/1.0\r\n\r\n")
		c.Must(err)
		answer, _ := bufio.NewReader(established).ReadString('\n')
		wantMatch(c, answer, `200 OK`)
		for ip, p := range map[string]*node.Pod{webIP: web, clientIP: client} {
			now := p.WaitReady()
			wantEqual(c, "the address and restarts of "+p.Spec.Name, fmt.Sprint(now.Status.PodIP, " ", now.Status.ContainerStatuses[0].RestartCount), ip+" 1")
		}
		for _, reason := range []string{"StandingIn", "HandedBack"} {
			c.Wait("the event "+reason, func() bool {
				return slices.ContainsFunc(c.Events("Node", c.Host), func(e v1.Event) bool { return e.Reason == reason })
			})
		}

		// With no reboot the name server, which still answers, is left alone. A leave removes the rest.
		c.StopAPIServer()
		c.CrashAgent()
		c.Wait("podherd to stand in again", func() bool { return says("stands in for kube-proxy") })
		wantEqual(c, "whether podherd answers names", says("stands in for the cluster's DNS"), false)
		rounds()
		for _, mark := range client.Trace() {
			if strings.HasPrefix(mark.Text, "client lost") {
				c.Error(mark.Text)
			}
		}
		c.CLI("leave")
		c.Wait("nothing of the stand-in to be left", func() bool {
			left := c.Exec("sh", "-c", "ip route; ip address; ip neighbour show proxy; iptables-save; ls "+node.RunDir)
			return !hasTable() && !slices.ContainsFunc([]string{"proto 86", "169.254.86.", " proxy", "vethp", "ROUTED", "lo:podherd", "stand-in"},
				func(word string) bool { return strings.Contains(left, word) })
		})
		c.WantNoLeaks()
		c.Stop(c.Agent) // the cluster's pods have no node left to delete them
	})
}
