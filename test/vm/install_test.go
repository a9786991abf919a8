//go:build vm

package vm

import "testing"

// listNodeRemains prints whatever podherd has set up for the node as a whole.
const listNodeRemains = `set +e
ip -o link show type bridge
iptables-save | grep -iE 'podherd|10\.86\.'
nft list tables | grep podherd
ip -o address show dev lo | grep -F 10.96.
pgrep -af 'podherd [a]gent|log-[k]eeper|name-[s]erver'
find /sys/fs/cgroup /run/systemd/system -maxdepth 1 -name 'podherd*.slice' -o -name 'podherd*.d'
systemctl list-units --all --no-legend --state=active,failed 'podherd*'
ls /usr/bin/podherd /usr/local/bin/podherd /lib/systemd/system/system.slice.d/* /usr/local/lib/systemd/system/system.slice.d/* 2>/dev/null
true`

// The machine has no Go, so its clone comes with the binary built.
const makeInClone = "make -C /payload/clone --assume-old=build "

// One pod lives through every way to install and remove podherd, all in one boot.
func TestRemovalStopsPodsAndKeepsData(t *testing.T) {
	m := node(t)
	m.apply(withInit(pod("web", app("web")), sidecar("proxy")))
	wantRunning := func() {
		t.Helper()
		m.waitTrace("proxy start", "web start")
		m.wantOutput("systemctl is-enabled podherd; systemctl is-active podherd", "enabled\nactive")
	}
	remove := func(script string) {
		t.Helper()
		m.clearTrace()
		m.sh(script)
		m.wantOutput("cat "+traceFile, "web term\nweb exit\nproxy term\nproxy exit")
		m.waitOutput(listPodProcesses+"\n"+listNodeRemains, "")
		m.sh("test -s /etc/podherd/manifests/web.yaml; test -s /etc/podherd/images/test.tar; ls /var/lib/podherd/pods/*.json")
		m.clearTrace()
	}
	wantRunning()
	uid := m.waitPod("web", ready).UID

	// Pods run on while the service is stopped, and must still be stopped in order.
	remove("systemctl stop podherd; dpkg --purge podherd")
	m.wantOutput("find /etc/systemd /etc/default -name 'podherd*'", "")

	const install = makeInClone + "install"
	m.sh(install)
	wantRunning()
	agent := m.property("MainPID")
	m.sh(install)
	m.waitNewAgent(agent)
	m.sh("podherd doctor")
	wantRunning()

	remove(makeInClone + "uninstall")
	m.sh("rm /etc/default/podherd; " + installPackage)
	wantRunning()
	if now := m.waitPod("web", ready).UID; now != uid {
		t.Errorf("the pod's UID went from %s to %s, so its volumes are lost", uid, now)
	}
}
