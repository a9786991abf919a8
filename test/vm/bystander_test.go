//go:build vm

package vm

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	askBystander = "busybox wget -qO- http://127.0.0.1:8080/hostname"
	// answersFile has a line for each request to the bystander. It is not on the disk, which may be full.
	answersFile = "/run/answers"
	// listDaemons looks twice, since a child that has just forked has its parent's command line.
	listDaemons = "for pause in 1 0; do pgrep -f 'podherd [a]gent|log-[k]eeper|name-[s]erver|bin/[c]ontainerd$'; sleep $pause; done | sort -n | uniq -d"
)

// bystanderPod serves its name on the node's port 8080, with a new process for each request.
// It requests no memory, so the OOM killer likes it better than any pod that does.
func bystanderPod() *v1.Pod {
	c := container("bystander", "httpd -p 8080 -h /etc; exec serve bystander")
	c.Ports = []v1.ContainerPort{{ContainerPort: 8080, HostPort: 8080}}
	c.Resources.Requests = v1.ResourceList{v1.ResourceCPU: resource.MustParse("100m")}
	return pod("bystander", c)
}

// bystander is a pod that is asked for an answer every second, from its start to the end of the test.
type bystander struct {
	containerID, daemons string
}

func (m machine) startBystander() bystander {
	m.t.Helper()
	m.apply(bystanderPod())
	m.write("/etc/podherd/manifests/service.yaml", "{apiVersion: v1, kind: Service, metadata: {name: shop}, spec: {clusterIP: 10.96.0.80, ports: [{port: 80}]}}")
	m.waitTrace("bystander start")
	running := m.waitPod("bystander", ready)
	m.write("/run/ask", fmt.Sprintf("while :; do timeout %.0f %s || echo no answer; sleep 1; done >%s 2>&1", waitTimeout.Seconds()/5, askBystander, answersFile))
	m.sh(": >" + answersFile + "; systemd-run --quiet --collect --unit=ask sh /run/ask")
	m.t.Cleanup(func() {
		if !m.t.Failed() {
			m.sh("systemctl stop ask")
		}
	})
	return bystander{running.Status.ContainerStatuses[0].ContainerID, m.sh(listDaemons)}
}

// wantUndisturbed checks that the bystander has never failed to answer, and that all of podherd's processes still serve it.
func (m machine) wantUndisturbed(b bystander) {
	m.t.Helper()
	const count = "wc -l <" + answersFile
	m.waitOutput(fmt.Sprintf("test $(%s) -gt $((%s + 1))", count, m.sh(count)), "")
	m.wantOutput("sort -u "+answersFile, "bystander")

	// An exec takes the agent, containerd and the shim. Its command takes the name server and the log keeper.
	// nslookup gives up after five seconds, which an emulated machine can miss.
	mark := "mark " + m.sh(count)
	m.sh("podherd exec bystander -- sh -c 'echo " + mark + " >/proc/1/fd/1; until nslookup -type=a shop.default.svc.cluster.local | grep -q 10.96.0.80; do sleep 1; done'")
	m.waitOutput("podherd logs bystander --tail 1", mark)

	if now := m.waitPod("bystander", func(*v1.Pod) bool { return true }); !ready(now) || now.Status.ContainerStatuses[0].ContainerID != b.containerID {
		m.t.Fatalf("the bystander is now %+v", now.Status)
	}
	m.wantOutput(listDaemons, b.daemons)
}
