package rules

import (
	"fmt"
	"strconv"

	"github.com/google/uuid"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/source/manifest"
)

const (
	revisionAnnotation = "deployment.kubernetes.io/revision"

	reasonComplete = "NewReplicaSetAvailable"
	reasonTimedOut = "ProgressDeadlineExceeded"
	reasonPaused   = "DeploymentPaused"
)

// replicaSetRef refers to a revision as a ReplicaSet.
func (d *deploymentPass) replicaSetRef(rev *Revision) v1.ObjectReference {
	name := fitName(d.r.Name, "-"+rev.Hash, 253)
	uid := uuid.NewSHA1(uuid.Nil, []byte(string(d.r.UID)+rev.Hash))
	return v1.ObjectReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Namespace: d.r.Namespace, Name: name, UID: types.UID(uid.String())}
}

// begin makes the template the latest revision, and starts the clock of its rollout.
func (d *deploymentPass) begin() {
	known := d.latest != nil
	latest, changed := d.ensureRevision(&d.spec.Template)
	if changed {
		d.r.Rollout.PodCounts.Updated = 0
	}
	switch d.latest = latest; {
	case changed && known:
		d.progress(v1.ConditionTrue, "FoundNewReplicaSet", fmt.Sprintf("Found new replica set %q", d.replicaSetRef(latest).Name))
	case changed:
		d.progress(v1.ConditionTrue, "NewReplicaSetCreated", fmt.Sprintf("Created new replica set %q", d.replicaSetRef(latest).Name))
	case d.r.Rollout.Progressing.Reason == reasonPaused && !d.Stopped:
		d.progress(v1.ConditionUnknown, "DeploymentResumed", "Deployment is resumed")
	}
}

func (d *deploymentPass) progress(status v1.ConditionStatus, reason, message string) {
	d.r.Rollout.Progressing.set(d.Now.Wall, status, reason, message)
	d.r.Rollout.Progressing.Updated, d.r.Rollout.Progressed = d.Now.Wall, d.Now
}

// updateConditions sets Available and Progressing.
func (d *deploymentPass) updateConditions() {
	r, wall := &d.r.Rollout, d.Now.Wall
	before, now := r.PodCounts, d.countPods(d.r.PodRecords, d.latest, d.spec.MinReadySeconds)
	if now.Available >= d.replicas-d.unavailable {
		r.Available.set(wall, v1.ConditionTrue, "MinimumReplicasAvailable", "Deployment has minimum availability.")
	} else {
		r.Available.set(wall, v1.ConditionFalse, "MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
	}
	if d.spec.Paused || d.Stopped {
		r.Progressing.set(wall, v1.ConditionUnknown, reasonPaused, "Deployment is paused")
		return
	}
	name := d.replicaSetRef(d.latest).Name
	switch {
	case r.Progressing.Reason == reasonComplete && now.Updated == now.Total:
		return // the clock has stopped, whatever becomes of the pods
	case now.Updated == d.replicas && now.Total == d.replicas && now.Available == d.replicas:
		r.Progressing.set(wall, v1.ConditionTrue, reasonComplete, fmt.Sprintf("ReplicaSet %q has successfully progressed.", name))
	case now.Updated > before.Updated || now.Total-now.Updated < before.Total-before.Updated || now.Ready > before.Ready || now.Available > before.Available:
		d.progress(v1.ConditionTrue, "ReplicaSetUpdated", fmt.Sprintf("ReplicaSet %q is progressing.", name))
	}
	r.PodCounts = now
	if reason := r.Progressing.Reason; reason != reasonComplete && reason != reasonTimedOut && d.elapsed(seconds(*d.spec.ProgressDeadlineSeconds), r.Progressed) {
		r.Progressing.set(wall, v1.ConditionFalse, reasonTimedOut, fmt.Sprintf("ReplicaSet %q has timed out progressing.", name))
		d.warn(d.self(), reasonTimedOut, "%s Pods of the earlier version that are running stay", r.Progressing.Message)
	}
}

func (d *deploymentPass) emitDeployment() {
	served, now := &appsv1.Deployment{Spec: *d.spec}, d.countPods(d.r.PodRecords, d.latest, d.spec.MinReadySeconds)
	served.TypeMeta, served.ObjectMeta = d.ownMetadata()
	served.Spec.Template = manifest.DefaultedTemplate(&d.spec.Template)
	served.Status = appsv1.DeploymentStatus{
		ObservedGeneration: d.r.Generation, Replicas: now.Total, UpdatedReplicas: now.Updated, ReadyReplicas: now.Ready,
		AvailableReplicas: now.Available, UnavailableReplicas: now.Total - now.Available, TerminatingReplicas: new(int32(len(d.terminatingPods(d.r.PodRecords)))),
	}
	condition := func(kind appsv1.DeploymentConditionType, c Condition) appsv1.DeploymentCondition {
		return appsv1.DeploymentCondition{Type: kind, Status: c.Status, Reason: c.Reason, Message: c.Message, LastUpdateTime: apiTime(c.Updated), LastTransitionTime: apiTime(c.Transitioned)}
	}
	served.Status.Conditions = []appsv1.DeploymentCondition{
		condition(appsv1.DeploymentAvailable, d.r.Rollout.Available), condition(appsv1.DeploymentProgressing, d.r.Rollout.Progressing),
	}
	if d.latest != nil {
		served.Annotations[revisionAnnotation] = strconv.FormatInt(d.latest.Number, 10)
	}
	d.APIObjects = append(d.APIObjects, served)
	for _, rev := range d.r.Revisions {
		d.APIObjects = append(d.APIObjects, d.replicaSet(rev))
	}
}

func (d *deploymentPass) replicaSet(rev *Revision) *appsv1.ReplicaSet {
	const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey
	set, now := &appsv1.ReplicaSet{}, d.countPods(d.podsOf(rev), rev, d.spec.MinReadySeconds)
	set.Spec = appsv1.ReplicaSetSpec{
		Replicas: new(rev.Replicas), MinReadySeconds: d.spec.MinReadySeconds, Selector: d.spec.Selector.DeepCopy(), Template: manifest.DefaultedTemplate(&rev.Template),
	}
	set.Spec.Selector.MatchLabels = with(set.Spec.Selector.MatchLabels, hashLabel, rev.Hash)
	set.Spec.Template.Labels = with(rev.Template.Labels, hashLabel, rev.Hash)
	set.TypeMeta, set.ObjectMeta = d.metadata(d.replicaSetRef(rev), rev.Created, set.Spec.Template.Labels, with(nil, revisionAnnotation, strconv.FormatInt(rev.Number, 10)))
	if rev.Cause != "" {
		set.Annotations[changeCause] = rev.Cause
	}
	set.Status = appsv1.ReplicaSetStatus{ObservedGeneration: 1, Replicas: now.Total, FullyLabeledReplicas: now.Total, ReadyReplicas: now.Ready, AvailableReplicas: now.Available}
	return set
}
