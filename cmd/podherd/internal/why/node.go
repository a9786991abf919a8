package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent"
	"podherd/cmd/podherd/internal/readiness"
	"podherd/internal/apitypes"
	"podherd/internal/sorting"
)

// settling is how long a pod may take to start or stop before that alone counts as wrong with the node.
const settling = time.Minute

// inProgress are the reasons of findings in which nothing has failed.
var inProgress = []string{"Starting", "Pulling", "InitRunning", "SidecarNotStarted", "NotStarted", "PostStartRunning", "NotReady", "Held", "Stopping", "PreStopRunning"}

// NodeState is what a diagnosis reads of the node.
type NodeState struct {
	Node      v1.Node
	Events    []v1.Event // the node's own, oldest first
	Link      agent.Link
	Files     []agent.ManifestFile
	Services  []Diagnosed
	Ingresses []Diagnosed
	// Loading says that the agent serves no objects of its manifests yet.
	Loading bool
	Claims  []apitypes.Claim
	Pods    []*v1.Pod
	// Objects are the plain pods and the workloads.
	Objects []Diagnosed
}

// Diagnosed is the report on a Service or an Ingress, or on a plain pod or a workload with all its pods.
type Diagnosed struct {
	Report
	Namespace string
	Pods      []*v1.Pod
}

// NeedsDiagnosis is false of a pod whose status shows that nothing is wrong with it, or that it was stopped on purpose.
func NeedsDiagnosis(pod *v1.Pod, now time.Time) bool {
	if pod.Status.Phase == v1.PodSucceeded || stoppedOnPurpose(pod) {
		return false
	}
	return !readiness.IsReady(pod) || pod.DeletionTimestamp != nil ||
		slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(c v1.ContainerStatus) bool {
			last := c.LastTerminationState.Terminated
			return last != nil && now.Sub(last.FinishedAt.Time) < recent
		})
}

func stoppedOnPurpose(pod *v1.Pod) bool {
	return pod.Status.Reason == "Stopped" || pod.Status.Reason == "Drained"
}

// Node lists all that is wrong, causes before their effects: pressure, the network,
// containerd, the link to a cluster, files, claims, Services, Ingresses, and then pods, those with nothing ready first.
func Node(state NodeState, now time.Time) Report {
	r := Report{Subject: "node/" + state.Node.Name, Findings: append(conditions(state.Node, now), linkFindings(state.Link)...)}
	if state.Node.Spec.Unschedulable {
		r.Findings = append(r.Findings, Finding{Severity: Problem, Reason: "Drained", Cause: "It is drained, so no pod runs.", Changes: []Change{advise(`Run "podherd uncordon".`)}})
	}
	if state.Loading {
		r.Findings = append(r.Findings, Finding{
			Severity: Problem, Reason: "ManifestsNotLoaded", Cause: "The agent has not loaded its manifests yet, so all pods stay as they are.",
			Changes: []Change{advise("If this lasts, see the agent's log, and whether the manifest folder can be read.")},
		})
	}
	events := slices.DeleteFunc(slices.Clone(state.Events), func(e v1.Event) bool { // a condition has already said it
		return slices.ContainsFunc(state.Node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Status == v1.ConditionTrue && c.Message == e.Message })
	})
	r.Findings = append(r.Findings, recentWarnings(events, now)...)
	add := func(subject, namespace string, part Report) {
		if part.Subject = subject; namespace != metav1.NamespaceDefault && namespace != "" {
			part.Subject += " in namespace " + namespace
		}
		if part = part.finish(); !part.Well {
			r.Parts = append(r.Parts, part)
		}
	}
	for _, file := range state.Files {
		if file.State == apitypes.Refused || file.State == apitypes.Stale || len(file.Refused) > 0 {
			add(file.Path, "", File(file, nil))
		}
	}
	for _, claim := range state.Claims {
		if claim.Status == string(v1.ClaimLost) {
			add("persistentvolumeclaim/"+claim.Name, claim.Namespace, Report{Summary: "cannot be used", Findings: []Finding{
				{Severity: Problem, Reason: "ClaimLost", Cause: sentence("%s.", claim.Message), Evidence: strings.Fields(claim.Location)},
			}})
		}
	}
	for _, service := range slices.Concat(state.Services, state.Ingresses) {
		add(service.Subject, service.Namespace, WithoutPods(service.Report))
	}
	for _, up := range []bool{false, true} {
		for _, object := range state.Objects {
			if slices.ContainsFunc(object.Pods, readiness.IsReady) == up {
				add(object.Subject, object.Namespace, object.withoutProgress(now))
			}
		}
	}
	problems := len(r.Parts) + len(slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Severity != Problem }))
	if r.Summary = "has " + count(problems, "problem"); problems == 0 {
		r.Summary = "is ready, with " + count(len(state.Pods), "pod")
	}
	return r.finish()
}

func conditions(node v1.Node, now time.Time) (findings []Finding) {
	rank := func(c v1.NodeCondition) int {
		return slices.Index([]bool{strings.HasSuffix(string(c.Type), "Pressure"), c.Type == v1.NodeNetworkUnavailable, c.Type != v1.NodeReady, true}, true)
	}
	for _, c := range sorting.Sorted(slices.Values(node.Status.Conditions), func(a, b v1.NodeCondition) int { return rank(a) - rank(b) }) {
		if (c.Status == v1.ConditionTrue) == (c.Type == v1.NodeReady) {
			continue
		}
		finding := Finding{
			Severity: Problem, Reason: string(c.Type), Cause: strings.TrimSuffix(cmp.Or(c.Message, c.Reason), ".") + ".",
			Evidence: []string{fmt.Sprintf("The node's condition %s has been %s for %s.", c.Type, c.Status, roundedSpan(now.Sub(c.LastTransitionTime.Time)))},
		}
		if c.Type == v1.NodeReady {
			finding.Reason, finding.Evidence = c.Reason, nil // it is only looked at when someone asks
			finding.Changes = []Change{advise(`See "systemctl status containerd" and "podherd doctor". Pods that run go on running meanwhile.`)}
		}
		findings = append(findings, finding)
	}
	return findings
}

// WithDisk adds to the report on a pod or a workload that state cannot be saved, if that is so.
// Timelines are then not written either, so a start that seems not to have failed may have.
func WithDisk(r Report, node v1.Node, now time.Time) Report {
	found := slices.DeleteFunc(conditions(node, now), func(f Finding) bool { return f.Reason != "StateUnwritable" })
	if len(found) == 0 {
		return r
	}
	r.Findings = append(found, slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Reason == "Starting" })...)
	return r.finish()
}

// recentWarnings passes on repairs and the like, which may point to another program that fights with podherd.
func recentWarnings(events []v1.Event, now time.Time) []Finding {
	return warnings(slices.DeleteFunc(slices.Clone(events), func(e v1.Event) bool { return now.Sub(e.LastTimestamp.Time) > recent }), now)
}

// withoutProgress leaves out what belongs to an ordinary start or stop, so that a rollout does not make the node unwell.
func (d Diagnosed) withoutProgress(now time.Time) Report {
	settles := func(r Report) bool {
		i := slices.IndexFunc(d.Pods, func(pod *v1.Pod) bool { return "pod/"+pod.Name == r.Subject })
		return i >= 0 && isSettling(d.Pods[i], now) &&
			!slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity == Problem && !slices.Contains(inProgress, f.Reason) })
	}
	r := d.Report
	if settles(r) {
		return Report{}
	}
	r.Parts = slices.DeleteFunc(slices.Clone(r.Parts), func(part Report) bool { return part.Well || settles(part) })
	if slices.ContainsFunc(d.Pods, func(pod *v1.Pod) bool { return stoppedOnPurpose(pod) || isSettling(pod, now) }) {
		r.Findings = slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Reason == "PodsMissing" })
	}
	return r
}

// isSettling is true of a pod that is new, or whose grace period is not long over.
func isSettling(pod *v1.Pod, now time.Time) bool {
	return now.Sub(cmp.Or(pod.DeletionTimestamp, &pod.CreationTimestamp).Time) < settling
}
