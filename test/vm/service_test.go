//go:build vm

package vm

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func TestPodStartsIsProbedAndStopsInOrder(t *testing.T) {
	m := node(t)
	m.wantOutput("systemctl is-enabled podherd; systemctl is-active podherd; stat -fc %T /sys/fs/cgroup", "enabled\nactive\ncgroup2fs")

	get := func(path string) *v1.Probe {
		return probe(v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Path: path, Port: intstr.FromInt(8080)}})
	}
	web := container("web", "touch /trace/alive; httpd -p 8080 -h /trace; exec serve web")
	web.StartupProbe, web.ReadinessProbe, web.LivenessProbe = sidecar("").StartupProbe, get("/ready"), get("/alive")
	m.apply(withInit(pod("web", web), step("setup"), sidecar("proxy"), step("migrate")))
	m.waitTrace("setup ran", "proxy start", "migrate ran", "web start")
	cgroup := m.sh("cat /proc/$(pgrep -of '^/bin/sh /bin/serve web')/cgroup")
	if !strings.HasPrefix(cgroup, "0::/podherd.slice/") || !strings.HasSuffix(cgroup, ".scope") {
		t.Errorf("the app is in %s, want a systemd scope under podherd.slice", cgroup)
	}

	m.waitEvent("web", "Unhealthy", "Readiness probe failed")
	m.waitPod("web", func(p *v1.Pod) bool { return p.Status.Phase == v1.PodRunning && !ready(p) })
	m.sh("touch /srv/trace/ready")
	m.waitPod("web", ready)

	m.sh("rm /srv/trace/alive")
	m.waitTrace("web start", "web term", "web exit", "web start")
	m.waitPod("web", func(p *v1.Pod) bool { return ready(p) && p.Status.ContainerStatuses[0].RestartCount == 1 })

	m.clearTrace()
	m.sh("rm /etc/podherd/manifests/web.yaml")
	m.waitTrace("web term", "web exit", "proxy term", "proxy exit")
}

func TestPodsOutliveTheService(t *testing.T) {
	m := node(t)
	counter := container("web", "i=0; while :; do echo $((i += 1)); sleep 1; done & exec serve web")
	counter.LivenessProbe = probe(v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"touch", "/trace/probed"}}})
	counter.LivenessProbe.PeriodSeconds = 3
	m.apply(withInit(pod("web", counter), step("setup")))
	m.waitTrace("setup ran", "web start")
	before := m.waitPod("web", ready)
	keeper := m.sh(findKeeper)

	steps := []struct {
		name     string
		newAgent bool
		do       func(machine)
	}{
		{"stop and start", true, func(m machine) {
			m.sh("systemctl stop podherd")
			const count = "cat /var/log/pods/default_web_*/web/*.log | wc -l"
			m.waitOutput(fmt.Sprintf("test $(%s) -gt %s", count, m.sh(count)), "")
			m.sh("systemctl start podherd")
		}},
		{"crash", true, func(m machine) { m.sh("kill -KILL " + m.property("MainPID")) }},
		{"containerd restart", false, func(m machine) { m.sh("systemctl restart containerd") }},
		{"upgrade", true, func(m machine) {
			m.write(quickWatchdog, "[Service]\nWatchdogSec=15\n") // for the next step; the upgrade loads it
			m.sh("dpkg --install /payload/upgrade/*.deb")
			m.wantOutput("readlink /proc/"+m.property("MainPID")+"/exe", "/usr/bin/podherd")
		}},
		{"watchdog", true, hangAgent},
		{"restart", true, func(m machine) {
			m.sh("rm " + quickWatchdog + "; systemctl daemon-reload; systemctl restart podherd")
		}},
	}
	for _, step := range steps {
		passed := t.Run(step.name, func(t *testing.T) {
			m := machine{t}
			agent := m.property("MainPID")
			step.do(m)
			if step.newAgent {
				m.waitNewAgent(agent)
			} else if now := m.property("MainPID"); now != agent {
				t.Errorf("the agent went from PID %s to %s", agent, now)
			}

			// A fresh probe shows that the agent is back in touch with the container.
			m.sh("rm -f /srv/trace/probed")
			m.waitOutput("test -e /srv/trace/probed", "")
			after := m.waitPod("web", func(*v1.Pod) bool { return true })
			was, is := before.Status.ContainerStatuses[0], after.Status.ContainerStatuses[0]
			if !ready(after) || after.UID != before.UID || is.ContainerID != was.ContainerID || is.RestartCount != 0 {
				t.Errorf("the pod changed from\n%+v\nto\n%+v", before.Status, after.Status)
			}
			m.waitTrace("setup ran", "web start")
			m.wantOutput(findKeeper, keeper)
		})
		if !passed {
			return
		}
	}

	lines := strings.Fields(m.sh("podherd logs web"))
	for i, line := range lines {
		if line != strconv.Itoa(i+1) {
			t.Fatalf("the log does not count up from 1: %v", lines)
		}
	}
	if len(lines) < 2 {
		t.Errorf("the log holds only %v", lines)
	}
}

// findKeeper is written so that it does not match the shell that runs it.
const findKeeper = "pgrep -f 'log-[k]eeper'"

func (m machine) waitNewAgent(oldPID string) {
	m.t.Helper()
	m.waitOutput("systemctl is-active podherd; test $(systemctl show --value --property=MainPID podherd) != "+oldPID, "active")
}

const quickWatchdog = "/run/systemd/system/podherd.service.d/watchdog.conf"

// hangAgent shows that the watchdog leaves a healthy agent alone, and replaces one that hangs.
func hangAgent(m machine) {
	agent, firstPing := m.property("MainPID"), m.property("WatchdogTimestampMonotonic")
	m.waitOutput("test $(systemctl show --value --property=WatchdogTimestampMonotonic podherd) != "+firstPing, "")
	m.wantOutput("systemctl show --value --property=MainPID podherd", agent)

	m.sh("kill -STOP " + agent)
	m.waitNewAgent(agent)
	m.sh("journalctl -b -u podherd | grep 'Watchdog timeout'")
}

func TestDoctor(t *testing.T) {
	m := node(t)
	problems := func(report string) string {
		var found []string
		for line := range strings.Lines(report) {
			if fields := strings.Fields(line); len(fields) > 1 && (fields[0] == "warn" || fields[0] == "FAIL") {
				found = append(found, fields[0]+" "+fields[1])
			}
		}
		return strings.Join(found, ", ")
	}
	// This machine has no network, which is worth a warning but breaks no pod.
	if report := m.sh("podherd doctor"); problems(report) != "warn dns" {
		t.Errorf("on a sound machine:\n%s", report)
	}

	m.sh(`cp /etc/default/podherd /run/defaults; echo 'PODHERD_FLAGS="--pod-subnet 10.99.0.0/16"' >/etc/default/podherd
		ip route add blackhole 10.99.4.0/24; chmod -x /usr/lib/cni/portmap; systemctl --quiet disable podherd`)
	report := m.sh("podherd doctor || echo exit code $?")
	if problems(report) != "warn cni, FAIL subnet, warn dns, warn service" || !strings.HasSuffix(report, "exit code 1") {
		t.Errorf("on a damaged machine:\n%s", report)
	}
	m.sh(`mv /run/defaults /etc/default/podherd
		ip route del blackhole 10.99.4.0/24; chmod +x /usr/lib/cni/portmap; systemctl --quiet enable podherd`)
}
