package runtime

import (
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
	"podherd/internal/mounttable"
)

// mayShareShim is false for a pod that must not go down with others, or that could hold them up.
// remoteMounts lists where the node has mounted what a server can fail to answer for.
func mayShareShim(pod *v1.Pod, remoteMounts func() []string) bool {
	spec := &pod.Spec
	// Without a PID namespace for each container, the shim freezes and kills its processes while the exits of others wait.
	if isCritical(spec) || spec.HostPID || sharesPIDs(pod) || slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), hasThrottledExecs) {
		return false
	}
	return !mayHangOnVolume(spec, remoteMounts)
}

// mayHangOnVolume is true of a pod with a volume that a server may have to answer for.
func mayHangOnVolume(spec *v1.PodSpec, remoteMounts func() []string) bool {
	var hostPaths []string
	for _, v := range spec.Volumes {
		if v.NFS != nil || v.CSI != nil || v.PersistentVolumeClaim != nil || v.Ephemeral != nil {
			return true
		} else if v.HostPath != nil {
			hostPaths = append(hostPaths, v.HostPath.Path)
		}
	}
	return len(hostPaths) > 0 && slices.ContainsFunc(remoteMounts(), func(mount string) bool {
		return slices.ContainsFunc(hostPaths, func(path string) bool { return isWithin(path, mount) || isWithin(mount, path) })
	})
}

func isCritical(spec *v1.PodSpec) bool {
	const criticalPriority = 2_000_000_000
	return spec.Priority != nil && *spec.Priority >= criticalPriority ||
		spec.PriorityClassName == "system-node-critical" || spec.PriorityClassName == "system-cluster-critical"
}

// hasThrottledExecs is true if the launch of each probe, which other pods' launches may wait for, runs under a CPU limit.
func hasThrottledExecs(c v1.Container) bool {
	isExec := func(p *v1.Probe) bool { return p != nil && p.Exec != nil }
	return !c.Resources.Limits.Cpu().IsZero() && (isExec(c.LivenessProbe) || isExec(c.ReadinessProbe))
}

func isWithin(path, dir string) bool {
	return strings.HasPrefix(filepath.Clean(path)+"/", strings.TrimSuffix(filepath.Clean(dir), "/")+"/")
}

// remoteMounts reads the mount table, which touches none of the mounts.
func remoteMounts() (points []string) {
	mounts, err := mounttable.Recent()
	if err != nil {
		return []string{"/"}
	}
	for _, m := range mounts {
		if deadline.IsRemote(m.FSType) {
			points = append(points, m.Mountpoint)
		}
	}
	return points
}
