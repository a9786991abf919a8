package eviction

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"podherd/lifecycle/podspec"
	"podherd/runtime"
)

// allStorage reads the bytes of all of a pod's files, on whichever filesystem.
var allStorage = Reading{Signal: NodeFS, EmptyDirs: true, Layers: true, Logs: true}

// part is one place in which a pod has files.
type part struct {
	kind, name string
	amount     int64
}

// parts lists the pod's files on a filesystem, in bytes or inodes as the reading counts.
func (pod Pod) parts(r Reading) (parts []part) {
	add := func(held bool, kind string, usage map[string]runtime.DiskUsage) {
		for name, u := range usage {
			if held && r.Signal.resource() == resourceInodes {
				parts = append(parts, part{kind, name, u.Inodes})
			} else if held {
				parts = append(parts, part{kind, name, u.Bytes})
			}
		}
	}
	add(r.EmptyDirs, "emptyDir", pod.Storage.EmptyDirs)
	add(r.Layers, "the writable layer of container", pod.Storage.Layers)
	add(r.Logs, "the logs of container", pod.Storage.Logs)
	return parts
}

// use returns what the pod's eviction would add to a reading.
func (pod Pod) use(r Reading) (sum int64) {
	switch r.Signal {
	case Memory:
		return pod.Memory
	case PIDs:
		return pod.PIDs
	default:
		for _, part := range pod.parts(r) {
			sum += part.amount
		}
		return sum
	}
}

// largestPart continues a sentence on the pod's use of a filesystem.
func (pod Pod) largestPart(r Reading) string {
	parts := pod.parts(r)
	if len(parts) == 0 {
		return ""
	}
	most := slices.MaxFunc(parts, func(a, b part) int {
		return cmp.Or(cmp.Compare(a.amount, b.amount), cmp.Compare(a.name, b.name), cmp.Compare(a.kind, b.kind))
	})
	return fmt.Sprintf(", with %s in %s %q", r.Signal.format(most.amount), most.kind, most.name)
}

// storageLimits reports whether an emptyDir on disk has a limit, and whether a container has one.
func storageLimits(spec *v1.PodSpec) (emptyDir, container bool) {
	return slices.ContainsFunc(spec.Volumes, func(v v1.Volume) bool { return sizeLimit(v) > 0 }),
		slices.ContainsFunc(podspec.Containers(spec), func(c *v1.Container) bool { return c.Resources.Limits.StorageEphemeral().Sign() > 0 })
}

func sizeLimit(volume v1.Volume) int64 {
	if dir := volume.EmptyDir; dir != nil && dir.Medium == v1.StorageMediumDefault && dir.SizeLimit != nil {
		return dir.SizeLimit.Value()
	}
	return 0
}

func (pod Pod) overLimit() bool {
	message, _ := pod.exceededLimit()
	return message != ""
}

// exceededLimit says which storage limit the pod exceeds, if any, in the kubelet's words, and by how much.
func (pod Pod) exceededLimit() (message, detail string) {
	for _, volume := range pod.Spec.Volumes {
		if limit, used := sizeLimit(volume), pod.Storage.EmptyDirs[volume.Name].Bytes; limit > 0 && used > limit {
			return fmt.Sprintf("Usage of EmptyDir volume %q exceeds the limit %q. ", volume.Name, volume.EmptyDir.SizeLimit), fmt.Sprintf("It was using %s.", formatBytes(used))
		}
	}
	if _, limited := storageLimits(&pod.Spec); !limited {
		return "", ""
	}
	limits := resourcehelper.PodLimits(pod.Pod, resourcehelper.PodResourcesOptions{})
	if limit, used := limits.StorageEphemeral(), pod.use(allStorage); used > limit.Value() {
		return fmt.Sprintf("Pod ephemeral local storage usage exceeds the total limit of containers %s. ", limit),
			fmt.Sprintf("It was using %s%s.", formatBytes(used), pod.largestPart(allStorage))
	}
	for _, c := range podspec.Containers(&pod.Spec) {
		layer, logs := pod.Storage.Layers[c.Name].Bytes, pod.Storage.Logs[c.Name].Bytes
		if limit := c.Resources.Limits.StorageEphemeral(); limit.Sign() > 0 && layer+logs > limit.Value() {
			return fmt.Sprintf("Container %s exceeded its local ephemeral storage limit %q. ", c.Name, limit),
				fmt.Sprintf("It was using %s, with %s in its logs.", formatBytes(layer+logs), formatBytes(logs))
		}
	}
	return "", ""
}

// couldPassLimit reports whether so many more bytes, in the wrong place, could take the pod over a limit.
func (pod Pod) couldPassLimit(more int64) bool {
	grown := func(parts map[string]runtime.DiskUsage) map[string]runtime.DiskUsage {
		next := map[string]runtime.DiskUsage{}
		for name, usage := range parts {
			next[name] = runtime.DiskUsage{Bytes: usage.Bytes + more}
		}
		return next
	}
	pod.Storage.EmptyDirs, pod.Storage.Layers = grown(pod.Storage.EmptyDirs), grown(pod.Storage.Layers)
	return pod.overLimit()
}
