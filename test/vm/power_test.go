//go:build vm

package vm

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func job(name string) *v1.Pod {
	p := pod(name, step(name))
	p.Spec.RestartPolicy = v1.RestartPolicyNever
	return p
}

func TestPowerOffStopsPodsInOrder(t *testing.T) {
	m := node(t)
	server := app("web")
	server.Lifecycle = &v1.Lifecycle{PreStop: &v1.LifecycleHandler{
		Exec: &v1.ExecAction{Command: []string{"sh", "-c", "echo web prestop >>/trace/log"}},
	}}
	web := withInit(pod("web", server), step("setup"), sidecar("logs"), sidecar("proxy"))
	deaf := pod("deaf", container("deaf", "exec serve deaf deaf"))
	deaf.Spec.TerminationGracePeriodSeconds = new(int64(12))
	db := pod("db", app("db"))
	db.Spec.Priority = new(int32(1000))
	m.apply(web, deaf, db, job("job"))
	m.waitTrace("setup ran", "logs start", "proxy start", "web start")
	m.waitTrace("deaf start")
	m.waitTrace("db start")
	finished := m.waitPod("job", succeeded)

	// The deaf pod takes longer than this, so the agent has to ask systemd for more time.
	m.write("/run/systemd/system/podherd.service.d/hurry.conf", "[Service]\nTimeoutStopSec=8\n")
	m.sh("systemctl daemon-reload")
	m.clearTrace()
	m.shutDown("poweroff")
	m.boot()

	stop := []string{"web prestop", "web term", "web exit", "proxy term", "proxy exit", "logs term", "logs exit"}
	m.waitTrace(append(stop, "setup ran", "logs start", "proxy start", "web start")...)
	m.waitTrace("deaf term", "deaf start")
	m.waitTrace("db term", "db exit", "db start")
	trace := m.trace("logs", "deaf", "db")
	if slices.Index(trace, "db term") < max(slices.Index(trace, "logs exit"), slices.Index(trace, "deaf term")) {
		t.Errorf("the database was stopped before the pods of lower priority: %q", trace)
	}
	m.wantCleanStopLastBoot()
	m.waitPod("web", ready)
	m.wantStillFinished(finished)
}

// wantCleanStopLastBoot fails if systemd had to kill the agent, or the agent reported failure.
func (m machine) wantCleanStopLastBoot() {
	m.t.Helper()
	journal := m.sh("journalctl --boot=-1 --output=cat _PID=1 UNIT=podherd.service | tail -n 5")
	_, stop, found := strings.Cut(journal[max(0, strings.LastIndex(journal, "Stopping ")):], "Stopping ")
	if !found || !strings.Contains(stop, "Deactivated successfully") {
		m.t.Errorf("the service did not stop by itself:\n%s", journal)
	}
}

func (m machine) wantStillFinished(job *v1.Pod) {
	m.t.Helper()
	now := m.waitPod(job.Name, func(*v1.Pod) bool { return true })
	if runs := m.trace(job.Name); !succeeded(now) || now.UID != job.UID || len(runs) > 0 {
		m.t.Errorf("the finished pod is now %s with UID %s (was %s), and noted %q", now.Status.Phase, now.UID, job.UID, runs)
	}
}

// Each way for an image to arrive gets a cut of its own, or the sync for one would cover for the other.
func TestPowerCutJustAfterAnImageArrived(t *testing.T) {
	m := node(t)
	server := container("web", "httpd -p 8080 -h /etc; exec serve web")
	server.Ports = []v1.ContainerPort{{ContainerPort: 8080, HostPort: 8080}}
	m.apply(withInit(pod("web", server), step("setup")), job("job"))
	m.waitTrace("setup ran", "web start")
	finished := m.waitPod("job", succeeded)
	sum := m.sh("md5sum </payload/blob")

	arrivals := []struct{ name, image, offer, withdraw string }{
		{"pulled", pulledImage, "systemd-run --quiet /payload/registry /payload/blob; until ss -ltn | grep -q :5000; do sleep 1; done", "true"},
		// The archive is gone after the cut, so the image cannot be mended by importing it again.
		{"imported", importedImage, "cp /payload/imported.tar /run; ln -s /run/imported.tar /etc/podherd/images; systemctl restart podherd", "rm -f /etc/podherd/images/imported.tar"},
	}
	for _, arrival := range arrivals {
		// From here on, only what someone syncs reaches the disk.
		m.sh("sysctl -q vm.dirty_writeback_centisecs=0; sync")
		m.sh(arrival.offer)
		reader := container(arrival.name, `echo "`+arrival.name+` $(md5sum </blob)" >>/trace/log; trap exit TERM; sleep 86400 & wait`)
		reader.Image, reader.ImagePullPolicy = arrival.image, v1.PullIfNotPresent
		m.apply(pod(arrival.name, reader))
		m.sh("sync /etc/podherd/manifests/* /etc/podherd/manifests")
		m.waitTrace(arrival.name + " " + sum)
		m.clearTrace()
		m.cutPower()

		m.waitTrace(arrival.name + " " + sum)
		m.waitTrace("setup ran", "web start")
		web := m.waitPod("web", ready)
		m.waitOutput("timeout 20 busybox wget -qO- http://10.86.0.1:8080/hostname", "web")
		m.wantOutput("iptables-save | sed -n 's/.*--to-destination //p'", web.Status.PodIP+":8080")
		m.wantStillFinished(finished)
		m.sh(arrival.withdraw)
	}
}

// A write to a frozen filesystem cannot be interrupted, like one to a dead disk.
func TestProcessThatSurvivesSIGKILL(t *testing.T) {
	m := node(t)
	// systemd itself would wait minutes for the process, so thaw once podherd has stopped.
	m.sh(`truncate -s 16M /run/ice.raw; mke2fs -q -t ext4 /run/ice.raw; mkdir -p /run/ice; mount -o loop /run/ice.raw /run/ice
		systemd-run --quiet --unit=thaw --remain-after-exit -p Before=podherd.service -p RequiresMountsFor=/run/ice \
			-p ExecStop='-/sbin/fsfreeze --unfreeze /run/ice' true`)
	writer := container("writer", "trap 'echo last words >/ice/file' TERM; echo writer start >>/trace/log; sleep 86400 & wait")
	writer.VolumeMounts = append(writer.VolumeMounts, v1.VolumeMount{Name: "ice", MountPath: "/ice"})
	stuck := pod("stuck", writer)
	stuck.Spec.Volumes = append(stuck.Spec.Volumes, hostPath("ice", "/run/ice"))
	stuck.Spec.TerminationGracePeriodSeconds = new(int64(5))
	db := pod("db", app("db"))
	db.Spec.Priority = new(int32(1000))
	m.apply(stuck, db)
	m.waitTrace("writer start")
	m.waitTrace("db start")

	m.sh("fsfreeze --freeze /run/ice")
	out, err := shared.qemu.run("podherd drain", nil)
	t.Logf("podherd drain (error: %v):\n%s", err, out)
	if err != nil && !strings.HasPrefix(err.Error(), "exit code") {
		t.Fatalf("podherd drain did not return: %v", err)
	}
	if event := m.waitEvent("stuck", "KillTimeout"); event.Type != v1.EventTypeWarning || !strings.Contains(event.Message, "writer") {
		t.Errorf("got the %s event %q, want a warning that names the container", event.Type, event.Message)
	}
	m.wantOutput("ps -eo stat,args | grep -c '^D.*last [w]ords'", "1")
	m.waitTrace("db start", "db term", "db exit")

	m.sh("podherd uncordon")
	m.waitTrace("db start", "db term", "db exit", "db start")

	m.sh("rm /etc/podherd/manifests/stuck.json")
	m.clearTrace()
	m.shutDown("reboot")
	m.boot()
	m.waitTrace("db term", "db exit", "db start")
	m.wantCleanStopLastBoot()
}
