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
	"podherd/internal/apitypes"
)

// Object is what a diagnosis reads of a Deployment, StatefulSet, DaemonSet, Job or CronJob.
type Object struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas int32  `json:"replicas"`
		Paused   bool   `json:"paused"`
		Suspend  bool   `json:"suspend"`
		Schedule string `json:"schedule"`
	} `json:"spec"`
	Status struct {
		Replicas               int32              `json:"replicas"`
		ReadyReplicas          int32              `json:"readyReplicas"`
		UpdatedReplicas        int32              `json:"updatedReplicas"`
		NumberReady            int32              `json:"numberReady"`
		DesiredNumberScheduled int32              `json:"desiredNumberScheduled"`
		LastScheduleTime       *metav1.Time       `json:"lastScheduleTime"`
		Conditions             []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// Workload diagnoses an object by its status, its events and its pods, given oldest first.
func Workload(o Object, events []v1.Event, pods []agent.PodHistory, files []agent.ManifestFile, now time.Time) Report {
	r := Report{Subject: strings.ToLower(o.Kind) + "/" + o.Name, Source: o.Annotations[apitypes.SourceAnnotation]}
	file, line := splitSource(r.Source)
	add := func(severity Severity, reason, cause string, changes ...Change) {
		r.Findings = append(r.Findings, Finding{Severity: severity, Reason: reason, Cause: cause, Changes: changes})
	}
	complete := false
	for _, c := range o.Status.Conditions {
		switch is := c.Status == metav1.ConditionTrue; {
		case c.Type == "Complete" && is:
			complete = true
		case c.Type == "Failed" && is:
			r.Summary = "has failed"
			add(Problem, c.Reason, c.Message+".", advise(`Mend the cause. A changed spec, or "podherd run %s", runs it anew.`, r.Subject))
		case c.Type == "Progressing" && c.Status == metav1.ConditionFalse, c.Type == "ReplicaFailure" && is:
			add(Problem, c.Reason, "Its rollout is stuck: "+c.Message)
		}
	}
	if o.Spec.Paused {
		add(Warning, "Paused", "It is paused, so an edit of its template is not rolled out.", Change{file, line, "spec.paused", "Remove this to go on."})
	} else if o.Spec.Suspend {
		add(Warning, "Suspended", "It is suspended, so it starts no pod.", Change{file, line, "spec.suspend", "Remove this to go on."})
	}
	r.Parts = parts(o.Kind, complete, pods, now)
	r.Findings = append(r.Findings, stuckJobs(pods, now)...)

	ready, wanted := o.Status.ReadyReplicas+o.Status.NumberReady, o.Spec.Replicas+o.Status.DesiredNumberScheduled
	switch {
	case complete:
		r.Summary = "has finished its work"
	case o.Kind == "Job":
		r.Summary = cmp.Or(r.Summary, "has not finished yet")
	case o.Kind == "CronJob" && o.Status.LastScheduleTime == nil:
		r.Summary = fmt.Sprintf("has the schedule %q, which has not come up yet", o.Spec.Schedule)
	case o.Kind == "CronJob":
		r.Summary = fmt.Sprintf("has the schedule %q, which last came up %s ago", o.Spec.Schedule, roundedSpan(now.Sub(o.Status.LastScheduleTime.Time)))
	case o.Kind == "DaemonSet" && wanted == 0:
		r.Summary = "runs no pod"
		add(Warning, "NodeDoesNotMatch", "Its nodeSelector, affinity or tolerations rule out this node.")
	default:
		r.Summary = fmt.Sprintf("has %d of %s ready", ready, count(int(wanted), "pod"))
		if old := o.Status.Replicas - o.Status.UpdatedReplicas; old > 0 {
			r.Summary += fmt.Sprintf(", with %d still of an earlier version", old)
		}
		if ready < wanted && r.finish().Well {
			add(Problem, "PodsMissing", `Some of its pods do not exist. They are about to be made, or "podherd stop" has stopped them.`)
		}
	}
	for _, warning := range warnings(events, now) {
		if !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Reason == warning.Reason }) && stillApplies(&warning, files, file, line) {
			r.Findings = append(r.Findings, warning)
		}
	}
	return r.finish()
}

// stillApplies is false of a warning about the manifest that an edit has settled. Of one that holds, it adds the place.
func stillApplies(warning *Finding, files []agent.ManifestFile, path string, line int) bool {
	if warning.Reason == "ProgressDeadlineExceeded" {
		return false // while it holds, a condition says so
	}
	i := slices.IndexFunc(files, func(f agent.ManifestFile) bool { return f.Path == path && string(f.State) == "Accepted" })
	if i < 0 || !strings.HasPrefix(warning.Reason, "Rollout") && warning.Reason != "ReplicasShareHostPort" {
		return true
	}
	for _, p := range files[i].Warnings {
		if p.Line >= line && p.Message == warning.Cause {
			cause, fix, _ := strings.Cut(p.Message, "; ")
			warning.Cause, warning.Changes = sentence("%s.", cause), []Change{{p.File, p.Line, p.Field, sentence("%s.", cmp.Or(fix, "change this"))}}
			return true
		}
	}
	return false
}

// parts reports on the pods that are there, and on the last to go if it went lately and slowly.
func parts(kind string, complete bool, pods []agent.PodHistory, now time.Time) (reports []Report) {
	var gone []Report
	for _, h := range pods {
		report := Pod(h, nil, now)
		switch latest := pods[len(pods)-1].Pod; {
		case kind == "CronJob" && metav1.GetControllerOf(h.Pod).Name != metav1.GetControllerOf(latest).Name:
		case h.Gone:
			if n := len(h.Moments); n > 0 && now.Sub(h.Moments[n-1].At) < recent && len(history{h, now}.slowStop(Warning)) > 0 {
				gone = []Report{report.asWarnings()}
			}
		case complete || kind == "CronJob" && latest.Status.Phase == v1.PodSucceeded:
			reports = append(reports, report.asWarnings())
		default:
			reports = append(reports, report)
		}
	}
	return append(reports, gone...)
}

// asWarnings turns problems into warnings.
func (r Report) asWarnings() Report {
	for i := range r.Findings {
		r.Findings[i].Severity = Warning
	}
	return r.finish()
}

// GoneWorkload diagnoses a workload of which only pods, or their records, are left.
func GoneWorkload(subject string, pods []agent.PodHistory, now time.Time) Report {
	r := Report{Subject: subject, Summary: "is no longer in the manifests"}
	for _, h := range pods {
		r.Parts = append(r.Parts, Pod(h, nil, now))
	}
	return r.finish()
}
