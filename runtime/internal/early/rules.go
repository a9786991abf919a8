package early

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/ocispec"
	"podherd/runtime/internal/volumes"
)

const (
	// waitingMemory is ample for the processes that wait. It counts against their pod's limit.
	waitingMemory = 32 << 20
	// Below these limits of a container, its create may be killed, or hold up its pod's shim and use up its CPU time for seconds.
	minMemory   = waitingMemory / maxWaiting
	minMilliCPU = 100
)

// Candidates returns the containers after the named one, or from the first if the name is empty,
// up to one that has been started before or that its manifest shows must wait for its turn.
func Candidates(pod *v1.Pod, after string) []*v1.Container {
	all := podspec.Containers(&pod.Spec)
	from := slices.IndexFunc(all, func(c *v1.Container) bool { return c.Name == after }) + 1
	if from == 0 && after != "" || !allowsPod(&pod.Spec) {
		return nil
	}
	to := from
	for to < len(all) && NeverRan(pod, all[to].Name) && allowsContainer(pod, all[to]) && hasRoomToBeMade(&pod.Spec, all[to]) && leavesMemory(&pod.Spec, to) {
		to++
	}
	return all[from:to]
}

// NeverRan goes by the pod's status.
func NeverRan(pod *v1.Pod, name string) bool {
	return !slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(s v1.ContainerStatus) bool {
		return s.Name == name && (s.State.Waiting == nil || s.LastTerminationState.Terminated != nil || s.RestartCount > 0)
	})
}

// allowsPod is false if the pod would see a waiting process, or can change the node under it, or may have a runtime that works otherwise.
func allowsPod(spec *v1.PodSpec) bool {
	changesNode := func(c *v1.Container) bool {
		s := c.SecurityContext
		return s != nil && (ocispec.IsTrue(s.Privileged) || s.Capabilities != nil && slices.ContainsFunc(s.Capabilities.Add, func(added v1.Capability) bool {
			name := strings.TrimPrefix(strings.ToUpper(string(added)), "CAP_")
			return name == "ALL" || name == "SYS_ADMIN" || name == "SYS_MODULE" || name == "MAC_ADMIN"
		}))
	}
	return spec.RuntimeClassName == nil && !spec.HostPID && !ocispec.IsTrue(spec.ShareProcessNamespace) &&
		!slices.ContainsFunc(podspec.Containers(spec), changesNode) && !AnyNested(hostPaths(spec))
}

// hostPaths matter because a missing one is made again for each container, perhaps just as an earlier one replaces it.
func hostPaths(spec *v1.PodSpec) (paths []string) {
	for _, v := range spec.Volumes {
		if v.HostPath != nil {
			paths = append(paths, path.Clean(v.HostPath.Path))
		}
	}
	return paths
}

// hasRoomToBeMade goes by the limits under which the OCI runtime does much of its work.
func hasRoomToBeMade(spec *v1.PodSpec, c *v1.Container) bool {
	isTight := func(r *v1.ResourceRequirements) bool {
		cpu, memory := r.Limits.Cpu().MilliValue(), r.Limits.Memory().Value()
		return cpu > 0 && cpu < minMilliCPU || memory > 0 && memory < minMemory
	}
	return !isTight(&c.Resources) && (spec.Resources == nil || !isTight(spec.Resources))
}

// allowsContainer is false if preparing the container does more than look, or if it reads what is not there yet.
func allowsContainer(pod *v1.Pod, c *v1.Container) bool {
	isPrepared := func(m v1.VolumeMount) bool {
		isImage := func(v v1.Volume) bool { return v.Name == m.Name && v.Image != nil }
		return m.SubPath != "" || m.SubPathExpr != "" || m.RecursiveReadOnly != nil && *m.RecursiveReadOnly != v1.RecursiveReadOnlyDisabled ||
			slices.ContainsFunc(pod.Spec.Volumes, isImage)
	}
	isToCome := func(e v1.EnvVar) bool {
		from := e.ValueFrom
		return from != nil && (from.FileKeyRef != nil || from.FieldRef != nil && strings.HasPrefix(from.FieldRef.FieldPath, "status.") && pod.Status.PodIP == "")
	}
	return len(c.VolumeDevices) == 0 && !slices.ContainsFunc(c.VolumeMounts, isPrepared) && !slices.ContainsFunc(c.Env, isToCome)
}

// leavesMemory reports whether the pod's limit has room for a waiting process beside all containers before the i-th.
func leavesMemory(spec *v1.PodSpec, i int) bool {
	all, before := podspec.Limits(spec), *spec
	if all.Memory().IsZero() || i == 0 {
		return true
	}
	before.InitContainers = spec.InitContainers[:min(i, len(spec.InitContainers))]
	before.Containers = spec.Containers[:i-len(before.InitContainers)]
	used := podspec.Limits(&before)
	return all.Memory().Value()-used.Memory().Value() >= waitingMemory
}

// AnyNested reports whether one path lies in another. For such a mount, the OCI runtime would make a mount point in a volume.
func AnyNested(places []string) bool {
	return slices.ContainsFunc(places, func(inner string) bool {
		return slices.ContainsFunc(places, func(outer string) bool { return inner != outer && volumes.Within(inner, outer) })
	})
}

// PathsRead lists the files that the OCI runtime looks at as it makes a container. If one is in a volume,
// a container before this one may be about to write it.
func PathsRead(process *specs.Process) []string {
	paths := []string{process.Cwd, "/etc/passwd", "/etc/group"}
	dirs := []string{""}
	for _, variable := range process.Env {
		if list, found := strings.CutPrefix(variable, "PATH="); found && !strings.Contains(process.Args[0], "/") {
			dirs = filepath.SplitList(list)
		}
	}
	for _, dir := range dirs {
		program := process.Args[0]
		if dir != "" {
			program = dir + "/" + program
		}
		if !path.IsAbs(program) {
			program = process.Cwd + "/" + program
		}
		paths = append(paths, program)
	}
	return paths
}
