//go:build vm

package vm

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func amounts(cpu, memory string) v1.ResourceList {
	return v1.ResourceList{v1.ResourceCPU: resource.MustParse(cpu), v1.ResourceMemory: resource.MustParse(memory)}
}

func TestLimitsAndProfiles(t *testing.T) {
	m := node(t)
	const limits = "cpu.weight cpu.max memory.max"
	const look = `cd /sys/fs/cgroup
		look() { echo $name $(cat ` + limits + ` memory.oom.group hugetlb.2MB.max /proc/self/attr/current; grep Seccomp: /proc/self/status) >>/trace/log; }
		await() { until [ -e /trace/$1 ]; do sleep 1; done; }
		trap exit TERM; look; await reloaded; look; `
	// Only a child allocates, so the container ends only if the kernel kills its whole group.
	hog := container("hog", "name=hog; "+look+"await hungry; dd if=/dev/zero of=/dev/null bs=200M count=1; await never")
	hog.Resources = v1.ResourceRequirements{Requests: amounts("250m", "32Mi"), Limits: amounts("1500m", "48Mi")}
	hog.Resources.Limits["hugepages-2Mi"] = resource.MustParse("2Mi")
	hog.SecurityContext = &v1.SecurityContext{
		AppArmorProfile: &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeRuntimeDefault},
		SeccompProfile:  &v1.SeccompProfile{Type: v1.SeccompProfileTypeRuntimeDefault},
	}
	other := container("other", "name=other; "+look+"await never")
	other.Resources = v1.ResourceRequirements{Requests: amounts("750m", "32Mi"), Limits: amounts("2", "64Mi")}
	other.Resources.Limits["hugepages-2Mi"] = resource.MustParse("4Mi")
	other.SecurityContext = &v1.SecurityContext{AppArmorProfile: &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeUnconfined}}
	limited := pod("limited", hog, other)
	limited.Spec.RestartPolicy = v1.RestartPolicyNever
	m.apply(limited)

	// The containers' weights are what Debian's runc makes of 256 and 768 shares.
	const (
		hogLimits   = "hog 10 150000 100000 50331648 1 2097152 podherd-default (enforce) Seccomp: 2"
		otherLimits = "other 30 200000 100000 67108864 1 4194304 unconfined Seccomp: 0"
		podHas      = "100\n350000 100000\n117440512"
		readPod     = "cd /sys/fs/cgroup/podherd.slice/podherd-pod*.slice; cat " + limits
	)
	m.waitTrace(hogLimits)
	m.waitTrace(otherLimits)
	m.wantOutput(readPod, podHas)

	// On a reload, systemd resets whatever was set behind its back.
	m.sh("systemctl daemon-reload")
	m.wantOutput(readPod+"; touch /srv/trace/reloaded", podHas)
	m.waitTrace(hogLimits, hogLimits)
	m.waitTrace(otherLimits, otherLimits)

	// An older podherd has left other rules in the kernel. The next agent replaces them under the running container.
	const mode = "grep '^podherd-default ' /sys/kernel/security/apparmor/profiles"
	m.sh(`sed -i '/\/\/&/d; s/flags=(/&complain,/' /run/podherd/apparmor-profile; apparmor_parser --replace --skip-cache </run/podherd/apparmor-profile`)
	m.wantOutput(mode, "podherd-default (complain)")
	m.sh("systemctl restart podherd")
	m.wantOutput(mode, "podherd-default (enforce)")
	m.wantOutput("grep -cF 'peer=podherd-default//&*,' /run/podherd/apparmor-profile", "2")

	m.sh("touch /srv/trace/hungry")
	after := m.waitPod("limited", func(p *v1.Pod) bool { return status(p, "hog").State.Terminated != nil })
	if end := status(after, "hog").State.Terminated; end.Reason != "OOMKilled" || end.ExitCode != 137 {
		t.Errorf("the hog ended as %s with code %d, want OOMKilled with 137", end.Reason, end.ExitCode)
	}
	if state := status(after, "other").State; state.Running == nil {
		t.Errorf("the other container is %+v, want it running", state)
	}

	m.wantPrivilegedInTop()
	m.wantLimitsOnASliceThatCameFirst()
}

func status(p *v1.Pod, container string) v1.ContainerStatus {
	for _, s := range p.Status.ContainerStatuses {
		if s.Name == container {
			return s
		}
	}
	return v1.ContainerStatus{}
}
