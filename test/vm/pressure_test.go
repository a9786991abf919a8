//go:build vm

package vm

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
)

const allPods = "/sys/fs/cgroup/podherd.slice"

// hog notes "NAME start", and runs script once.
func hog(name, script string) *v1.Pod {
	c := container(name, "trap exit TERM; echo "+name+" start >>/trace/log; "+script+"; sleep 86400 & wait")
	c.Resources.Requests = amounts("100m", "32Mi")
	p := pod(name, c)
	p.Spec.RestartPolicy = v1.RestartPolicyNever
	return p
}

// remove waits until the pod is gone.
func (m machine) remove(name string) {
	m.t.Helper()
	m.sh("rm /etc/podherd/manifests/" + name + ".yaml")
	m.waitOutput("podherd get pods -o name", "pod/bystander")
}

func TestBystanderAnswersBesideHogs(t *testing.T) {
	m := node(t)
	// A smaller process table is quicker to fill. The bystander runs already, and must get the lower limit too.
	m.apply(bystanderPod())
	m.waitPod("bystander", ready)
	threads := m.sh("sysctl -n kernel.threads-max")
	m.sh("sysctl -q kernel.threads-max=1600; systemctl restart podherd")
	m.wantOutput("cd "+allPods+"; cat pids.max */pids.max */*/pids.max", "1200\n400\nmax")
	m.wantOutput("cd /sys/fs/cgroup/system.slice; cat memory.min podherd.service/memory.min", "58720256\n29360128")
	b := m.startBystander()

	for _, step := range []struct {
		name string
		do   func(machine, bystander)
	}{
		{"CPU", takeAllCPU}, {"fork loop", takeAllProcesses}, {"memory at once", takeAllMemory},
		{"memory by small processes", takeMostMemory}, {"disk", takeAllDisk},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.do(machine{t}, b) }) {
			return
		}
	}
	m.sh("sysctl -q kernel.threads-max=" + threads + "; systemctl restart podherd")
	m.wantUndisturbed(bystander{b.containerID, m.sh(listDaemons)})
}

func takeAllCPU(m machine, b bystander) {
	m.apply(hog("spinner", "for i in $(seq 32); do (while :; do :; done) & done; echo spinner busy >>/trace/log"))
	m.waitTrace("spinner start", "spinner busy")
	m.wantUndisturbed(b)
	m.remove("spinner")
}

func takeAllProcesses(m machine, b bystander) {
	// A shell ends when it cannot fork, which makes room for the next.
	m.apply(hog("forker", "while :; do (while :; do sleep 86400 & done); done 2>/dev/null"))
	m.waitEvent("forker", "ProcessLimitReached", "a pod may have 400,")
	m.wantUndisturbed(b)
	m.sh("podherd why forker | grep -e --pod-max-pids")
	m.remove("forker")
}

// takeAllMemory leaves the choice to the kernel, since a critical pod is never evicted.
func takeAllMemory(m machine, b bystander) {
	p := hog("eater", "dd if=/dev/zero of=/dev/null count=1 bs="+m.sh("cat "+allPods+"/memory.max"))
	p.Spec.Priority = new(int32(2_000_000_000))
	m.apply(p)
	after := m.waitPod("eater", func(p *v1.Pod) bool { return status(p, "eater").State.Terminated != nil })
	if end := status(after, "eater").State.Terminated; end.Reason != "OOMKilled" || end.ExitCode != 137 {
		m.t.Errorf("the hog ended as %s with code %d, want OOMKilled with 137", end.Reason, end.ExitCode)
	}
	// It was the pods' limit that ran out, and not the machine's memory.
	m.sh("grep '^oom [1-9]' " + allPods + "/memory.events.local")
	m.wantUndisturbed(b)
	m.remove("eater")
}

// takeMostMemory stays just below the pods' limit, where the kernel kills nothing.
func takeMostMemory(m machine, b bystander) {
	const processes = 32
	each := m.sh(fmt.Sprintf("echo $((($(cat %s/memory.max) - (64 << 20)) / %d))", allPods, processes))
	m.apply(hog("grower", fmt.Sprintf("for i in $(seq %d); do dd if=/dev/zero count=1 bs=%s | sleep 86400 & done", processes, each)))
	m.waitEvent("grower", "Evicted", "low on resource: memory")
	m.waitPod("grower", failed)
	m.wantUndisturbed(b)
	m.remove("grower")
}

// fillDisk is a script that leaves no block free on the folder's disk. It writes little, to be quick.
func fillDisk(dir string) string {
	return fmt.Sprintf("for size in 256M 16M 1M; do while fallocate -l $size %[1]s/$(cat /proc/sys/kernel/random/uuid); do :; done; done; cat /dev/zero >>%[1]s/rest || true", dir)
}

func takeAllDisk(m machine, b bystander) {
	p := hog("filler", fillDisk("/scratch"))
	p.Spec.Volumes = append(p.Spec.Volumes, v1.Volume{Name: "scratch", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}})
	p.Spec.Containers[0].VolumeMounts = append(p.Spec.Containers[0].VolumeMounts, v1.VolumeMount{Name: "scratch", MountPath: "/scratch"})
	m.apply(p)
	m.waitEvent("filler", "Evicted", "low on resource: ephemeral-storage")
	m.waitOutput("test $(df --output=avail --block-size=1M / | tail -n 1) -gt 2000", "")
	m.waitPod("filler", failed)
	m.wantUndisturbed(b)
	m.remove("filler")
}

func TestRebootAndDrainOnAFullDisk(t *testing.T) {
	m := node(t)
	m.apply(withInit(bystanderPod(), sidecar("proxy")))
	start := []string{"proxy start", "bystander start"}
	stop := []string{"bystander term", "bystander exit", "proxy term", "proxy exit"}
	var trace []string // never cleared: it must keep its block of the disk
	then := func(lines []string) {
		t.Helper()
		trace = append(trace, lines...)
		m.waitTrace(trace...)
	}
	then(start)
	m.waitPod("bystander", ready)

	// The unit also takes whatever the shutdown frees, before containerd starts again.
	m.write("/srv/fill.sh", fillDisk("/srv/filler"))
	m.write("/etc/systemd/system/fill.service", "[Unit]\nBefore=containerd.service podherd.service\n"+
		"[Service]\nType=oneshot\nExecStart=sh /srv/fill.sh\n[Install]\nWantedBy=multi-user.target\n")
	m.sh("mkdir /srv/filler; systemctl --quiet enable --now fill.service")
	m.wantOutput("df --output=avail / | tail -n 1", "0")
	m.wantOutput(askBystander, "bystander")

	m.shutDown("reboot")
	m.boot()
	trace = append(trace, stop...)
	then(start)
	m.waitPod("bystander", ready)
	m.wantOutput(askBystander, "bystander")
	m.waitOutput(`why=$(podherd why) || echo exit code $?; echo "$why" | grep -o -m 1 DiskPressure`, "exit code 1\nDiskPressure")

	m.sh("sh /srv/fill.sh 2>/dev/null; podherd drain")
	then(stop)
	m.sh("rm -r /srv/filler /srv/fill.sh; systemctl --quiet disable fill.service; rm /etc/systemd/system/fill.service; podherd uncordon")
	then(start)
	m.wantOutput(askBystander, "bystander")
}
