package eviction

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/lifecycle/podspec"
	"podherd/runtime"
)

// WithFiles returns the policy of a node that has a cluster's pods beside those of files. The thresholds stay the node's.
func (p Policy) WithFiles(files Policy) Policy {
	p.files = &files
	return p
}

func (pod Pod) fromFiles() bool { return desired.OriginOf(pod.Pod) != desired.Cluster }

// of returns the policy that says whether and how one pod is evicted.
func (p Policy) of(pod Pod) Policy {
	if p.files != nil && pod.fromFiles() {
		return *p.files
	}
	return p
}

// withFilesSpared leaves among the users only those pods of files that their own policy would evict.
func (p Policy) withFilesSpared(users []user, s Shortage, pods []Pod, freeing bool) []user {
	if p.files == nil {
		return users
	}
	users = slices.DeleteFunc(users, user.fromFiles)
	if s.Logs = false; !freeing {
		if victim, found := p.files.choose(s, pods, false); found && victim.fromFiles() {
			users = append(users, victim)
		}
	}
	return users
}

// sampling returns the policy that says which samples are needed. Only the pods of files need any.
func (m *Monitor) sampling() Policy {
	p := m.policy
	if p.files != nil {
		p.OnlyIfRelieves = slices.ContainsFunc(m.watched(true), func(w watched) bool { return Pod{Pod: w.Pod}.fromFiles() })
	}
	return p
}

// containerMemory leaves out the containers that cannot be measured, since they do not run.
func (l *loop) containerMemory(pod *v1.Pod) map[string]int64 {
	all := map[string]int64{}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if usage, err := l.Usage(runtime.Run{Pod: pod, Container: c.Name, Number: int(c.RestartCount)}); err == nil {
			all[c.Name] = usage.Memory
		}
	}
	return all
}

// containersOverRequest is the end of the kubelet's message.
func (pod Pod) containersOverRequest(r Reading) (text string) {
	name := r.Signal.resource()
	for _, c := range podspec.Containers(&pod.Spec) {
		var used int64
		switch name {
		case v1.ResourceMemory:
			used = pod.ContainerMemory[c.Name]
		case v1.ResourceEphemeralStorage:
			used = pod.Storage.Layers[c.Name].Bytes + pod.Storage.Logs[c.Name].Bytes
		default:
		}
		if request := c.Resources.Requests[name]; used > request.Value() {
			text += fmt.Sprintf("Container %s was using %s, request is %s, has larger consumption of %s. ", c.Name, formatBytes(used), &request, name)
		}
	}
	return text
}
