//go:build vm

package vm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// machine is one test's turn on the virtual machine. Its methods fail that test.
type machine struct{ t *testing.T }

const installPackage = "dpkg --install /payload/package/*.deb"

// node returns the machine with the service running and no pods.
func node(t *testing.T) machine {
	m := machine{t}
	if m.explainFailure(); shared.qemu == nil {
		m.bootNew()
		m.install()
	}
	m.sh("rm -f /srv/trace/*; touch " + traceFile)
	t.Cleanup(func() {
		if !t.Failed() {
			m.removeManifests()
		}
	})
	return m
}

// explainFailure also discards the machine then.
func (m machine) explainFailure() {
	m.t.Cleanup(func() {
		if m.t.Failed() {
			m.explain()
			discardMachine()
		}
	})
}

// bootNew boots a machine that has never had podherd.
func (m machine) bootNew() {
	m.t.Helper()
	m.must(onHost("cp", "--sparse=always", filepath.Join(*imageDir, "disk.raw"), shared.dir))
	m.boot()
}

func (m machine) install() {
	m.t.Helper()
	m.sh("mkdir -p /etc/podherd/images /srv/trace; cp /payload/test.tar /etc/podherd/images; " + installPackage + "; sync")
}

// removeManifests waits until nothing is left of any pod.
func (m machine) removeManifests() {
	m.t.Helper()
	m.sh("rm -f /etc/podherd/manifests/*")
	m.waitOutput("ls /var/lib/podherd/pods", "") // the cheapest sign to poll
	m.waitOutput("podherd get pods -A -o name; "+listPodRemains, "")
}

// listPodProcesses prints what exists on the machine for a pod that is running.
const listPodProcesses = `set +e
pgrep -a containerd-shim
ip -o link show type veth
iptables-save | grep CNI-DN-
grep -E ' /(run|var/lib)/(podherd|containerd)/' /proc/mounts
find /sys/fs/cgroup/podherd.slice -mindepth 1 -type d 2>/dev/null
find /run/systemd/system -name 'podherd-*.slice'
systemctl list-units --all --no-legend 'podherd-*'
find /run/podherd /var/lib/podherd /var/lib/cni -name '10.86.*' -o -path '*/results/*' 2>/dev/null
true`

// listPodRemains prints whatever exists on the machine for the sake of a pod, running or not.
const listPodRemains = listPodProcesses + `
ctr -n podherd containers list -q | sed 's/^/container /'
ctr -n podherd leases list -q | sed 's/^/lease /'
ctr -n podherd snapshots list | grep -w Active
find /var/lib/podherd/pods /var/lib/podherd/poddata -mindepth 1 2>/dev/null
true`

func (m machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// sh runs a script in the guest, as root, and returns its trimmed output.
func (m machine) sh(script string) string {
	m.t.Helper()
	out, err := shared.qemu.run(script, nil)
	if err != nil {
		m.t.Fatalf("%s\n%s%v", script, out, err)
	}
	return strings.TrimSpace(out)
}

// write replaces a file in the guest by a rename, making its folder if need be.
func (m machine) write(path, text string) {
	m.t.Helper()
	script := fmt.Sprintf("mkdir -p '%s'; cat >/var/tmp/new; mv /var/tmp/new '%s'", filepath.Dir(path), path)
	_, err := shared.qemu.run(script, []byte(text))
	m.must(err)
}

func (m machine) wantOutput(script, want string) {
	m.t.Helper()
	if got := m.sh(script); got != want {
		m.t.Fatalf("%s\ngot:\n%s\nwant:\n%s", script, got, want)
	}
}

// eventually polls until check succeeds, and otherwise fails with its last error.
func (m machine) eventually(check func() error) {
	m.t.Helper()
	for began := time.Now(); ; {
		err := check()
		if err == nil {
			return
		}
		if time.Since(began) > *waitTimeout {
			m.t.Fatalf("after %v: %v", *waitTimeout, err)
		}
		// Every look takes time from the guest, so look less often as the wait grows.
		time.Sleep(min(time.Second+time.Since(began)/16, 3*time.Second))
	}
}

// waitOutput waits until the script succeeds and prints want.
func (m machine) waitOutput(script, want string) {
	m.t.Helper()
	m.eventually(func() error {
		out, err := shared.qemu.run(script, nil)
		if err != nil {
			return fmt.Errorf("%s\n%s%w", script, out, err)
		}
		if got := strings.TrimSpace(out); got != want {
			return fmt.Errorf("%s\ngot:\n%s\nwant:\n%s", script, got, want)
		}
		return nil
	})
}

func (m machine) boot() {
	m.t.Helper()
	began := time.Now()
	var err error
	shared.qemu, err = startQEMU(shared.dir)
	m.must(err)
	// The guest agent can be up before systemd's bus is.
	m.waitOutput("systemctl is-system-running --wait", "running")
	m.t.Logf("booted in %v", time.Since(began).Round(time.Second))
}

// shutDown runs systemctl poweroff or reboot, and waits until the machine is off. QEMU ends after either.
func (m machine) shutDown(verb string) {
	m.t.Helper()
	_, err := shared.qemu.spawn("systemctl "+verb, nil)
	m.must(err)
	select {
	case <-shared.qemu.exited:
		discardMachine()
	case <-time.After(*waitTimeout):
		m.t.Fatalf("the machine is still on %v after systemctl %s", *waitTimeout, verb)
	}
}

// cutPower stops the machine at once, and boots it again.
func (m machine) cutPower() {
	m.t.Helper()
	m.sh("echo unsynced >/srv/canary")
	discardMachine()
	m.boot()
	if m.sh("cat /srv/canary 2>/dev/null || true; rm -f /srv/canary") != "" {
		m.t.Fatal("a write that was never synced survived, so this was no power cut")
	}
}

// property returns what systemd says about the service.
func (m machine) property(name string) string {
	m.t.Helper()
	return m.sh("systemctl show --value --property=" + name + " podherd")
}

// explain logs what someone who looks into a failure would ask for first.
func (m machine) explain() {
	console, _ := os.ReadFile(filepath.Join(shared.dir, "console.log"))
	m.t.Logf("end of the console:\n%s", console[max(0, len(console)-3000):])
	if shared.qemu == nil {
		return
	}
	out, err := shared.qemu.run(`set +e; exec 2>&1
		systemctl --failed --no-legend; timeout 30 podherd get pods -A; echo trace:; cat `+traceFile+`
		journalctl --no-pager --no-hostname -n 120 -u podherd
		journalctl --no-pager --no-hostname -n 10 -u containerd`, nil)
	m.t.Logf("state of the guest (error: %v):\n%s", err, out)
}
