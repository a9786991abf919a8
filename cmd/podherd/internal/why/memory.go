package why

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// ProcessOOMKilled is the reason of the event, and of the finding, that a container has outlived the loss of a process.
const ProcessOOMKilled = "ProcessOOMKilled"

func (f history) outOfMemory(c *v1.Container, finding *Finding) {
	finding.Reason, finding.Cause = "OutOfMemory", sentence("%s ran out of memory, and the kernel killed it.", f.containerName(c))
	const advice = "The limit is %s. Raise it, or make the program use less."
	switch own, pod := c.Resources.Limits.Memory(), f.Pod.Spec.Resources; {
	case !own.IsZero():
		finding.Changes = []Change{f.changeIn(c, "resources.limits[memory]", advice, own)}
	case pod != nil && !pod.Limits.Memory().IsZero():
		finding.Changes = []Change{f.change("spec.resources.limits[memory]", advice, pod.Limits.Memory())}
	default:
		finding.Evidence = append(finding.Evidence, "It has no memory limit, so the node itself ran short.")
		finding.Changes = []Change{f.changeIn(c, "resources.requests[memory]", `Request what it needs, so that the kernel kills it later than others; "dmesg" shows what used the memory.`)}
	}
}

// lostProcesses explains each container that ran on after the kernel had killed one of its processes.
func (f history) lostProcesses() (findings []Finding) {
	for _, c := range podspec.Containers(&f.Pod.Spec) {
		kills := f.OOMKills[c.Name]
		if kills == 0 {
			continue
		}
		finding := f.finding(ProcessOOMKilled, c, int(f.status(c.Name).RestartCount))
		f.outOfMemory(c, &finding)
		finding.Severity, finding.Reason = Warning, ProcessOOMKilled
		finding.Cause = sentence("%s ran out of memory, and the kernel's OOM killer killed %d of its processes. Its main process runs on, so it was not restarted.", f.containerName(c), kills)
		for _, e := range slices.Backward(f.Events) {
			if e.Reason == ProcessOOMKilled && strings.Contains(e.Message, strconv.Quote(c.Name)) {
				age := f.now.Sub(e.LastTimestamp.Time)
				if finding.Evidence = append(finding.Evidence, fmt.Sprintf(`The last was %s ago; "dmesg" names it.`, roundedSpan(age))); age < recent {
					finding.Severity = Problem
				}
				break
			}
		}
		findings = append(findings, finding)
	}
	return findings
}
