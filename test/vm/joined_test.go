//go:build vm

package vm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/test/internal/cluster"
	testnode "podherd/test/internal/node"
)

const (
	guestName, guestAddress = "testvm", "10.0.2.15"
	// plugIn lasts until the next boot, as a DHCP lease does.
	plugIn = "modprobe virtio_net; ip link set eth0 up; ip address add " + guestAddress + "/24 dev eth0; ip route add default via 10.0.2.2"
)

// machineBeside boots a machine inside a test node. QEMU makes its connections, so they end in the node.
func machineBeside(c *cluster.Cluster) machine {
	*imageDir, *binary = testnode.InCheckout(*imageDir), testnode.InCheckout(*binary)
	c.Chdir(testnode.Checkout + "/test/vm")
	dir, err := os.MkdirTemp(filepath.Dir(*imageDir), "joined-") // the node's /tmp is in memory
	c.Must(err)
	c.Cleanup(func() {
		discardMachine()
		c.Must(os.RemoveAll(dir))
	})
	shared.dir, shared.nic, shared.size = dir, "user,model=virtio-net-pci,ipv6=off", usualSize
	c.Must(buildPayload(dir))
	m := machine{c.T}
	m.explainFailure()
	m.bootNew()
	m.install()
	return m
}

func TestPowerCutOfANodeWithNoAPIServer(t *testing.T) {
	cluster.RunBare(t, func(c *cluster.Cluster) {
		m := machineBeside(c)
		c.StartControlPlane()
		c.SetKubeletConfig("cgroupDriver: systemd")
		m.write(cluster.CNIDir+"/10-pods.conflist", c.PodNetwork())
		// After the sync, only what podherd syncs reaches the disk: not the plugins' reservations.
		m.sh(plugIn + "; touch " + traceFile + "; sysctl -q vm.dirty_writeback_centisecs=0; sync; podherd join " + strings.Join(c.JoinArgs(), " "))

		service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: v1.ServiceSpec{
			Selector: map[string]string{"app": "web"}, Ports: []v1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(8080)}},
		}}
		cluster.Apply(c, service)
		web := withInit(pod("web", container("web", "httpd -p 8080 -h /etc; exec serve web")), sidecar("proxy"))
		web.Labels = service.Spec.Selector
		// The cluster has no kube-proxy and no name server, so only podherd can answer.
		client := pod("client", container("client", `until [ -e /trace/ask ]; do sleep 5; done
			until got=$(wget -qO- http://web/hostname); do sleep 2; done; echo client got $got >>/trace/log; exec serve client`))
		client.Spec.TerminationGracePeriodSeconds = new(int64(30))
		before := map[string]*v1.Pod{}
		waitInCluster := func(name string, restarts int32) (p *v1.Pod) {
			m.eventually(func() error {
				if p = cluster.Get[v1.Pod](c, name); !ready(p) || p.Status.ContainerStatuses[0].RestartCount != restarts {
					return fmt.Errorf("pod %s is not ready after %d restarts: %+v", name, restarts, p.Status)
				}
				return nil
			})
			return p
		}
		for _, p := range []*v1.Pod{web, client} {
			p.Spec.NodeName = guestName
			cluster.Apply(c, p)
		}
		for _, name := range []string{"web", "client"} {
			before[name] = waitInCluster(name, 0)
		}
		clusterIP := cluster.Get[v1.Service](c, "web").Spec.ClusterIP

		m.clearTrace()
		c.StopAPIServer()
		m.cutPower()
		m.sh("touch /srv/trace/ask")
		m.waitTrace("proxy start", "web start")
		m.waitTrace("client got web", "client start")
		m.wantOutput("ip route show default; busybox wget -qO- http://"+clusterIP+"/hostname", "web")
		for name, was := range before {
			if now := m.waitPod(name, ready); now.Status.PodIP != was.Status.PodIP || now.Status.HostIP != guestAddress {
				t.Fatalf("%s is at %s on %s, and was at %s on %s", name, now.Status.PodIP, now.Status.HostIP, was.Status.PodIP, guestAddress)
			}
		}

		m.clearTrace()
		m.sh(plugIn)
		c.StartAPIServer()
		for name, was := range before {
			if now := waitInCluster(name, 1); now.Status.PodIP != was.Status.PodIP {
				t.Fatalf("the cluster has %s at %s, and had it at %s", name, now.Status.PodIP, was.Status.PodIP)
			}
		}
		m.waitOutput("ip -o address show label lo:podherd", "")
		m.wantOutput("cat "+traceFile, "")

		m.shutDown("poweroff")
		trace := c.Exec("debugfs", "-R", "cat "+traceFile, filepath.Join(shared.dir, "disk.raw"))
		if got := strings.NewReplacer("client term\n", "", "client exit\n", "").Replace(trace); got != "web term\nweb exit\nproxy term\nproxy exit\n" || got == trace {
			t.Errorf("since the reconnection, and through a shutdown, the trace is:\n%s", trace)
		}
	})
}
