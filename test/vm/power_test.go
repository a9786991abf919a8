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

// stuckPod survives SIGKILL: told to stop, it writes to a frozen filesystem, which like a dead
// disk cannot be interrupted. systemd itself would wait minutes for it, so the filesystem thaws
// once podherd has stopped.
func (m machine) stuckPod() *v1.Pod {
	m.sh(`truncate -s 16M /run/ice.raw; mke2fs -q -t ext4 /run/ice.raw; mkdir -p /srv/ice; mount -o loop /run/ice.raw /srv/ice
		systemd-run --quiet --unit=thaw --remain-after-exit -p Before=podherd.service -p RequiresMountsFor=/srv/ice \
			-p ExecStop='-/sbin/fsfreeze --unfreeze /srv/ice' true
		fsfreeze --freeze /srv/ice`)
	writer := container("stuck", `trap 'echo stuck term >>/trace/log; echo last words >/ice/file' TERM
		echo stuck start >>/trace/log; sleep 86400 & wait`)
	writer.VolumeMounts = append(writer.VolumeMounts, v1.VolumeMount{Name: "ice", MountPath: "/ice"})
	p := pod("stuck", writer)
	p.Spec.Volumes = append(p.Spec.Volumes, hostPath("ice", "/srv/ice"))
	p.Spec.TerminationGracePeriodSeconds = new(int64(10))
	return p
}

func TestPowerOffStopsPodsInOrder(t *testing.T) {
	m := node(t)
	server := app("web")
	server.Lifecycle = &v1.Lifecycle{PreStop: &v1.LifecycleHandler{
		Exec: &v1.ExecAction{Command: []string{"sh", "-c", "echo web prestop >>/trace/log"}},
	}}
	db := pod("db", app("db"))
	db.Spec.Priority = new(int32(1000))
	// The stuck pod takes longer than this, so the agent has to ask systemd for more time.
	m.write("/run/systemd/system/podherd.service.d/hurry.conf", "[Service]\nTimeoutStopSec=10\n")
	// Before the pods start: a later reload could mend their slices, and so hide a fault.
	m.sh("systemctl daemon-reload")
	m.apply(withInit(pod("web", server), step("setup"), sidecar("proxy")), m.stuckPod(), db, job("job"))
	m.waitTrace("setup ran", "proxy start", "web start")
	m.waitTrace("stuck start")
	m.waitTrace("db start")
	m.waitPod("web", ready)
	finished := m.waitPod("job", succeeded)

	m.clearTrace()
	m.shutDown("poweroff")
	m.boot()

	m.waitTrace("web prestop", "web term", "web exit", "proxy term", "proxy exit", "setup ran", "proxy start", "web start")
	m.waitTrace("stuck term", "stuck start")
	m.waitTrace("db term", "db exit", "db start")
	trace := m.trace("proxy", "stuck", "db")
	if slices.Index(trace, "db term") < max(slices.Index(trace, "proxy exit"), slices.Index(trace, "stuck term")) {
		t.Errorf("the database was stopped before the pods of lower priority: %q", trace)
	}
	m.waitEvent("stuck", "KillTimeout", "Container stuck")
	journal := m.sh("journalctl --boot=-1 --output=cat --unit=podherd --lines=30")
	if !strings.Contains(journal, "have not stopped: default/stuck (a process survived SIGKILL)\n") {
		t.Errorf("the agent did not end by naming the stuck pod, and no other:\n%s", journal)
	}
	m.waitPod("web", ready)
	m.wantStillFinished(finished)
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
	m.apply(job("job"))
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
		reader := container("reader", `httpd -p 8080 -h /etc; echo "`+arrival.name+` $(md5sum </blob)" >>/trace/log
			trap exit TERM; sleep 86400 & wait`)
		reader.Image, reader.ImagePullPolicy = arrival.image, v1.PullIfNotPresent
		reader.Ports = []v1.ContainerPort{{ContainerPort: 8080, HostPort: 8080}}
		m.apply(pod("reader", reader))
		m.sh("sync /etc/podherd/manifests/* /etc/podherd/manifests")
		m.waitTrace(arrival.name + " " + sum)
		m.clearTrace()
		m.cutPower()

		m.waitTrace(arrival.name + " " + sum)
		running := m.waitPod("reader", ready)
		m.wantOutput("busybox wget -qO- http://127.0.0.1:8080/hostname", "reader")
		m.wantOutput("iptables-save | sed -n 's/.*--to-destination //p'", running.Status.PodIP+":8080")
		m.sh("podherd doctor | grep 'ports .*default/reader .* 0.0.0.0:8080/TCP'")
		m.wantStillFinished(finished)
		m.sh(arrival.withdraw)
	}
}
