package why

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"podherd/cmd/podherd/internal/readiness"
	"podherd/internal/apitypes"
	"podherd/internal/servicespec"
)

// ServiceState is what a diagnosis reads of a Service.
type ServiceState struct {
	Service *v1.Service
	Source  apitypes.Source
	Pods    []*v1.Pod // of every namespace
	// Templates are the workloads' labels for their pods. They are needed only if no pod is selected.
	Templates []servicespec.Candidate
	// Listeners has, by name, the serving pods that were looked into.
	Listeners map[string][]apitypes.Listener
}

// Selected returns the pods that the Service chooses, ready or not.
func (s ServiceState) Selected() []*v1.Pod {
	return slices.DeleteFunc(slices.Clone(s.Pods), func(pod *v1.Pod) bool {
		return pod.Namespace != s.Service.Namespace || !servicespec.Selects(&s.Service.Spec, pod.Labels)
	})
}

// Serving returns the pods that get the Service's traffic.
func (s ServiceState) Serving() []*v1.Pod {
	return slices.DeleteFunc(s.Selected(), func(pod *v1.Pod) bool {
		return pod.DeletionTimestamp != nil || !readiness.IsReady(pod) && (!s.Service.Spec.PublishNotReadyAddresses || pod.Status.Phase != v1.PodRunning)
	})
}

// Service diagnoses a Service. parts are reports on its pods, for when none of them is ready.
func Service(s ServiceState, parts []Report, now time.Time) Report {
	spec, selected, serving := &s.Service.Spec, s.Selected(), s.Serving()
	r := Report{Subject: "service/" + s.Service.Name, Source: s.Source.Place, Findings: s.unmet(), Parts: parts}
	unmet := len(r.Findings) > 0
	switch {
	case spec.Type == v1.ServiceTypeExternalName:
		r.Summary = "is another name for " + spec.ExternalName
	case !servicespec.HasSelector(spec) && s.Service.Labels[apitypes.APIServiceLabel] != "":
		r.Summary = "leads to the agent's API"
	case !servicespec.HasSelector(spec):
		r.Summary = "leads to no pod"
		r.Findings = append(r.Findings, Finding{Severity: Warning, Reason: "NoSelector", Cause: "It has no selector, so it refuses every connection.",
			Changes: []Change{s.change("spec.selector", "Give the labels of the pods that should get its traffic.")}})
	case len(selected) == 0:
		r.Summary, r.Findings = "leads to no pod", append(r.Findings, s.selectsNothing())
	case len(serving) == 0:
		r.Summary = "leads to no pod"
		r.Findings = append(r.Findings, Finding{Severity: Problem, Reason: noReadyPod,
			Cause: fmt.Sprintf("It selects %s, but only a ready pod gets traffic, and there is none.", count(len(selected), "pod"))})
	default:
		r.Summary = "leads to " + count(len(serving), "pod")
		for i := range spec.Ports {
			r.Findings = append(r.Findings, s.targetPort(i, serving, now)...)
		}
	}
	if unmet {
		r.Summary = "does not have all that it asks for"
	}
	return r.finish()
}

const noReadyPod = "NoReadyPod"

// WithoutPods leaves out of the report on a Service or an Ingress what the reports on its pods tell better.
func WithoutPods(r Report) Report {
	r.Findings = slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Reason == noReadyPod || f.Reason == noReadyEndpoints })
	return r.finish()
}

func (s ServiceState) change(field, format string, args ...any) Change {
	return changeAt(s.Source, field, format, args...)
}

// changeAt points at a field of an object that has no pods.
func changeAt(source apitypes.Source, field, format string, args ...any) Change {
	file, line := splitSource(source.Place)
	if own := lineOf(source.Lines, field); own > 0 {
		line = own
	}
	return Change{File: file, Line: line, Field: field, Advice: fmt.Sprintf(format, args...)}
}

// unmet passes on the addresses and ports that the agent could not give.
func (s ServiceState) unmet() (findings []Finding) {
	for _, c := range s.Service.Status.Conditions {
		finding := Finding{Severity: Problem, Reason: c.Reason, Cause: sentence("%s.", strings.ReplaceAll(c.Message, "\n", "; "))}
		for i, port := range s.Service.Spec.Ports {
			field := fmt.Sprintf("spec.ports[%d].", i)
			if strings.Contains(c.Message, fmt.Sprintf("port %d/%s", port.NodePort, port.Protocol)) {
				finding.Changes = append(finding.Changes, s.change(field+"nodePort", "Choose another port, or move what else uses %d.", port.NodePort))
			} else if strings.Contains(c.Message, fmt.Sprintf("port %d/%s", port.Port, port.Protocol)) {
				finding.Changes = append(finding.Changes, s.change(field+"port", "Choose another port, or move what else uses %d.", port.Port))
			}
		}
		if strings.Contains(c.Message, "clusterIP ") {
			finding.Changes = append(finding.Changes, s.change("spec.clusterIP", "Choose another address, or leave this out."))
		}
		findings = append(findings, finding)
	}
	return findings
}

func (s ServiceState) selectsNothing() Finding {
	selector, candidates := labels.Set(s.Service.Spec.Selector), slices.Clone(s.Templates)
	for _, template := range s.Templates {
		if template.Namespace == s.Service.Namespace && servicespec.Selects(&s.Service.Spec, template.Labels) {
			return Finding{Severity: Warning, Reason: "NoPodNow", Cause: fmt.Sprintf("Its selector %s matches %s, which has no pod at the moment.", selector, template.Name)}
		}
	}
	for _, pod := range s.Pods {
		if len(pod.OwnerReferences) == 0 {
			candidates = append(candidates, servicespec.Candidate{Name: "pod/" + pod.Name, Namespace: pod.Namespace, Labels: pod.Labels})
		}
	}
	return Finding{
		Severity: Problem, Reason: "SelectorMatchesNothing", Evidence: servicespec.NearMisses(s.Service, candidates),
		Cause:   fmt.Sprintf("Its selector %s matches no pod in namespace %q, so it refuses every connection.", selector, s.Service.Namespace),
		Changes: []Change{s.change("spec.selector", "A pod must have every one of these labels. A workload's pods get those of its template.")},
	}
}
