//go:build vm

package vm

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// wantPrivilegedInTop also shows that an ordinary start costs systemd no reload.
func (m machine) wantPrivilegedInTop() {
	m.t.Helper()
	const countReloads = "journalctl --sync; journalctl -b _PID=1 | grep -c Reloading"
	reloads := m.sh(countReloads)
	admin := app("admin")
	admin.SecurityContext = &v1.SecurityContext{Privileged: new(true)}
	m.apply(pod("privileged", admin))
	m.waitTrace("admin start")
	m.waitOutput(`podherd top pod privileged --containers --no-headers | grep -Ec 'admin +[0-9]+m +[0-9]+Mi'`, "1")
	m.wantOutput(countReloads, reloads)
}

// wantLimitsOnASliceThatCameFirst makes systemd load a pod's slice before there is a unit file, as it does when it misses one.
func (m machine) wantLimitsOnASliceThatCameFirst() {
	m.t.Helper()
	late := app("late")
	late.Resources.Limits = v1.ResourceList{v1.ResourceMemory: resource.MustParse("64Mi")} // other pods have requested all the CPU
	late.VolumeMounts = append(late.VolumeMounts, v1.VolumeMount{Name: "gate", MountPath: "/gate"})
	gate := hostPath("gate", "/srv/trace/gate")
	gate.HostPath.Type = new(v1.HostPathFile)
	p := pod("late", late)
	p.Spec.Volumes = append(p.Spec.Volumes, gate)
	m.apply(p)
	uid := m.waitPod("late", func(*v1.Pod) bool { return true }).UID
	slice := "podherd-pod" + strings.ReplaceAll(string(uid), "-", "_") + ".slice"
	m.wantOutput("systemctl start "+slice+"; systemctl show --property=FragmentPath "+slice+"; touch /srv/trace/gate", "FragmentPath=")
	m.waitTrace("late start")
	m.wantOutput("cat /sys/fs/cgroup/podherd.slice/"+slice+"/memory.max; systemctl show --value --property=Conflicts "+slice, "67108864")
}
