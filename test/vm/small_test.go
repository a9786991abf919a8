//go:build vm

package vm

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const smallPods = 30

func TestSmallMachine(t *testing.T) {
	discardMachine()
	shared.size = size{mebibytes: 256}
	t.Cleanup(func() {
		discardMachine()
		shared.size = usualSize
	})
	m := machine{t}
	m.explainFailure()
	m.bootNew()
	m.watchMemory()
	m.reportMemory("before podherd is installed")
	m.install()
	m.sh("cd /srv/trace; touch log alive ready")
	m.reportMemory("with no pods")

	var pods []*v1.Pod
	for i := range smallPods {
		pods = append(pods, probedServer(fmt.Sprint("web-", i)))
	}
	m.apply(pods...)
	servers := m.waitServers(0)
	m.wantSteady(servers, 6)
	m.reportMemory("with the pods")

	m.sh("systemctl restart podherd")
	m.wantSteady(servers, 3)
	m.reportMemory("after a restart of the agent")
	m.wantNoShortage()

	began := time.Now()
	m.shutDown("reboot")
	t.Logf("shut down in %v", time.Since(began).Round(time.Second))
	m.boot()
	m.wantOutput("journalctl -b -1 -u podherd -o cat | grep -cE 'web-.* Exited: .* after SIGTERM'", fmt.Sprint(smallPods))
	m.wantOutput("journalctl -b -1 -u podherd -o cat | grep -E 'have not stopped|Failed with result' || true", "")
	m.watchMemory()
	servers = m.waitServers(1)
	m.wantSteady(servers, 3)
	m.reportMemory("after a reboot")
	m.wantNoShortage()

	// It stays above what the kernel would kill it for, however long this machine takes to stop it.
	m.apply(unlimitedHog("grower", `while sleep 2; do
		if awk '/^MemAvailable:/ { exit $2 < 52 * 1024 }' /proc/meminfo; then dd if=/dev/zero count=1 bs=1M | sleep 86400 & fi
	done`))
	m.waitOutput("journalctl -b -u podherd -o cat | grep -c 'grower Evicted.*low on resource: memory'", "1") // the client would take memory too
	m.waitPod("grower", failed)
	m.wantSteady(servers, 2)
	m.wantNoOOMKill()
	m.reportMemory("after a pod that grew slowly")

	m.apply(unlimitedHog("eater", "dd if=/dev/zero of=/dev/null count=1 bs=150M"))
	m.waitOutput("grep -c '^oom [1-9]' "+allPods+"/memory.events.local", "1") // the pods' limit ran out, and not the machine's memory
	m.waitPod("eater", failed)
	m.wantSteady(servers, 2)
	m.reportMemory("after a pod that grew at once")
}

// unlimitedHog has neither a request nor a limit.
func unlimitedHog(name, script string) *v1.Pod {
	p := hog(name, script)
	p.Spec.Containers[0].Resources = v1.ResourceRequirements{}
	return p
}

// probedServer logs each request. Its probes are as by default, but for a timeout that suits an emulated machine.
func probedServer(name string) *v1.Pod {
	get := func(path string) *v1.Probe {
		p := probe(v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Path: path, Port: intstr.FromInt(8080)}})
		p.PeriodSeconds, p.FailureThreshold = 10, 3
		return p
	}
	c := container("web", "trap exit TERM; httpd -f -vv -p 8080 -h /trace & wait")
	c.LivenessProbe, c.ReadinessProbe = get("/alive"), get("/ready")
	p := pod(name, c)
	p.Labels = map[string]string{"app": "web"}
	return p
}

// server changes if its pod is restarted, or is not ready for a moment.
type server struct {
	containerID, readySince string
	restarts                int32
}

// readyServers goes by the pods' names.
func (m machine) readyServers() map[string]server {
	m.t.Helper()
	var pods v1.PodList
	m.must(json.Unmarshal([]byte(m.sh("podherd get pods -l app=web -o json")), &pods))
	servers := map[string]server{}
	for _, p := range pods.Items {
		for _, c := range p.Status.Conditions {
			if c.Type == v1.PodReady && c.Status == v1.ConditionTrue {
				web := status(&p, "web")
				servers[p.Name] = server{web.ContainerID, c.LastTransitionTime.String(), web.RestartCount}
			}
		}
	}
	return servers
}

// waitServers waits until all are ready, and fails unless each has been restarted that often.
func (m machine) waitServers(restarts int32) (servers map[string]server) {
	m.t.Helper()
	for count := 10; count <= smallPods; count += 10 { // on a busy host, all of them are too many for one wait
		m.waitOutput(fmt.Sprint("test $(pgrep -cf '^sh -c trap.*[h]ttpd') -ge ", count), "") // the cheapest sign to poll
	}
	m.eventually(func() error {
		if servers = m.readyServers(); len(servers) != smallPods {
			return fmt.Errorf("%d of %d pods are ready", len(servers), smallPods)
		}
		return nil
	})
	for name, s := range servers {
		if s.restarts != restarts {
			m.t.Errorf("pod %s was restarted %d times, want %d", name, s.restarts, restarts)
		}
	}
	return servers
}

// countProbes says how often each line about a request is in each server's log.
func (m machine) countProbes() map[string]int {
	m.t.Helper()
	counts := map[string]int{}
	for line := range strings.Lines(m.sh("cd /var/log/pods; grep -o 'url:/.*' default_web-*/web/*.log || true")) {
		folder, _, _ := strings.Cut(line, "/")
		_, path, _ := strings.Cut(strings.TrimSpace(line), "url:")
		counts[folder+path]++
	}
	return counts
}

// wantSteady lets every server answer both its probes some more times, and checks that nothing has been disturbed.
func (m machine) wantSteady(servers map[string]server, rounds int) {
	m.t.Helper()
	before := m.countProbes()
	m.eventually(func() error {
		now := m.countProbes()
		for probe, count := range now {
			if count < before[probe]+rounds {
				return fmt.Errorf("%s was asked for %d more times, want %d", probe, count-before[probe], rounds)
			}
		}
		if len(now) != 2*smallPods {
			return fmt.Errorf("%d probes have run, want %d", len(now), 2*smallPods)
		}
		return nil
	})
	if now := m.readyServers(); !maps.Equal(now, servers) {
		m.t.Errorf("the ready pods went from\n%v\nto\n%v", servers, now)
	}
	m.wantOutput("systemctl show --value --property=NRestarts podherd containerd | xargs", "0 0")
}

func (m machine) wantNoOOMKill() {
	m.t.Helper()
	m.wantOutput("grep oom_kill /proc/vmstat", "oom_kill 0")
}

// wantNoShortage covers the time since the boot.
func (m machine) wantNoShortage() {
	m.t.Helper()
	m.wantNoOOMKill()
	if found := m.sh("journalctl -b -u podherd | grep -iE 'evict|pressure' || true"); found != "" {
		m.t.Errorf("the node was short:\n%s", found)
	}
}
