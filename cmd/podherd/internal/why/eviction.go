package why

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/lazy"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

var (
	overSizeLimit = lazy.Regexp(`^Usage of EmptyDir volume "([^"]+)"`)
	overOwnLimit  = lazy.Regexp(`^Container (\S+) exceeded its local ephemeral storage limit`)
	nodeWasLow    = lazy.Regexp(`^The node was low on resource: ([\w-]+)`)
	largestPart   = lazy.Regexp(` in (emptyDir|[a-z ]+ container) "([^"]+)"`)
)

// evicted reports whether the pod has not started again since an eviction.
func (f history) evicted() bool { return f.Pod.Status.Reason == lifecycle.ReasonEvicted }

// eviction explains the pod's last eviction, if it had one.
func (f history) eviction() []Finding {
	finding, message, times := Finding{Severity: Warning, Reason: lifecycle.ReasonEvicted}, "", 0
	for _, e := range f.Events {
		if e.Reason == lifecycle.ReasonEvicted {
			message, times = e.Message, times+max(1, int(e.Count))
			finding.Evidence = []string{fmt.Sprintf("evicted %s, last %s ago", count(times, "time"), roundedSpan(f.now.Sub(e.LastTimestamp.Time)))}
		}
	}
	if f.evicted() {
		finding.Severity, message = Problem, f.Pod.Status.Message
	}
	if message == "" {
		return nil
	}
	finding.Cause, finding.Changes = "It was evicted, which deletes its emptyDirs. "+message, f.limitsToSet(message)
	return []Finding{finding}
}

func (f history) limitsToSet(message string) []Change {
	const storageLimit = "resources.limits[ephemeral-storage]"
	spec := &f.Pod.Spec
	sizeLimit := func(volume string) string {
		return fmt.Sprintf("spec.volumes[%d].emptyDir.sizeLimit", slices.IndexFunc(spec.Volumes, func(v v1.Volume) bool { return v.Name == volume }))
	}
	c, part := &spec.Containers[0], largestPart().FindStringSubmatch(message)
	if part != nil && part[1] != "emptyDir" && podspec.Container(spec, part[2]) != nil {
		c = podspec.Container(spec, part[2])
	}
	if match := overSizeLimit().FindStringSubmatch(message); match != nil {
		return []Change{f.change(sizeLimit(match[1]), "Raise it, or have the app write less there. Data that must last belongs in a PersistentVolumeClaim.")}
	} else if match := overOwnLimit().FindStringSubmatch(message); match != nil && podspec.Container(spec, match[1]) != nil {
		return []Change{f.changeIn(podspec.Container(spec, match[1]), storageLimit, "Raise it, or have the app write or log less.")}
	}
	switch low := nodeWasLow().FindStringSubmatch(message); {
	case low == nil:
		return []Change{f.changeIn(c, storageLimit, "Raise it, or have the app write less. The sum of the containers' limits must also cover the pod's emptyDirs.")}
	case low[1] == "memory":
		if i := slices.IndexFunc(spec.Containers, func(c v1.Container) bool { return c.Resources.Limits.Memory().IsZero() }); i >= 0 {
			c = &spec.Containers[i]
		}
		return []Change{f.changeIn(c, "resources.limits.memory", "Set it to what the app needs, and request as much: a pod within its request is not evicted.")}
	case low[1] == "pids":
		return []Change{advise("Find what starts so many processes or threads, or lower the agent's --pod-max-pids.")}
	case low[1] == "inodes":
		return []Change{f.changeIn(c, "", "Have the app delete the files that it no longer needs. No limit in a manifest counts files.")}
	case part != nil && part[1] == "emptyDir":
		return []Change{f.change(sizeLimit(part[2]), "Set it to what the app needs and the disk can spare, or move the data to a larger disk.")}
	default:
		return []Change{f.changeIn(c, storageLimit, "Set it to what the app needs and the disk can spare, or move the data to a larger disk.")}
	}
}
