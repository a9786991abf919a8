package why

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/agent"
	"podherd/internal/apitypes"
)

// isClusterPod is true of a pod that has no file.
func isClusterPod(pod *v1.Pod) bool {
	return pod.Annotations[apitypes.SourceAnnotation] == apitypes.ClusterSource
}

func linkFindings(link agent.Link) (findings []Finding) {
	for _, p := range link.Problems {
		finding := Finding{Severity: Warning, Reason: p.Reason, Cause: sentence("%s.", p.Cause), Changes: []Change{{Advice: sentence("%s.", p.Fix)}}}
		if p.Broken {
			finding.Severity = Problem
			finding.Evidence = []string{"Pods keep running, with their probes and restarts, but the cluster may not hear of them, and may replace them elsewhere."}
		}
		findings = append(findings, finding)
	}
	return findings
}

// WithLink adds to the report on a cluster's pod what is wrong with the link, since the pod may be waiting for an object or a token.
func WithLink(r Report, link agent.Link) Report {
	found := linkFindings(link)
	for i := range found {
		found[i].Severity = Warning
	}
	r.Findings = slices.Concat(r.Findings, found)
	return r.finish()
}
