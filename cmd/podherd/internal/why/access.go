package why

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/apitypes"
)

// adviseOnAccess adds to the warnings about the API, and drops that of a missing token once every container has begun again.
func (f history) adviseOnAccess(findings []Finding) []Finding {
	if i := slices.IndexFunc(findings, func(f Finding) bool { return f.Reason == apitypes.ReasonAPIForbidden }); i >= 0 {
		user := "system:serviceaccount:" + f.Pod.Namespace + ":" + cmp.Or(f.Pod.Spec.ServiceAccountName, "default")
		findings[i].Changes = []Change{advise(`If the app needs to read this, add the rule to a role that is bound to its account; that restarts nothing. `+
			`"kubectl auth can-i --list -n %s --as %s" shows what it may do now.`, f.Pod.Namespace, user)}
	}
	stillWithout := slices.ContainsFunc(f.Events, func(e v1.Event) bool {
		return e.Reason == apitypes.ReasonNoToken && slices.ContainsFunc(f.Pod.Status.ContainerStatuses, func(s v1.ContainerStatus) bool {
			ended := s.LastTerminationState.Terminated
			return s.State.Running != nil && (ended == nil || ended.FinishedAt.Unix() < e.LastTimestamp.Unix())
		})
	})
	return slices.DeleteFunc(findings, func(f Finding) bool { return f.Reason == apitypes.ReasonNoToken && !stillWithout })
}
