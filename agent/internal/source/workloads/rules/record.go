package rules

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The types in this file are a stored format: later releases must read what
// they write today. Add fields; do not rename one or change its meaning.

// Record is all that is remembered of one workload.
type Record struct {
	Key
	UID     types.UID `json:"uid"`
	Created time.Time `json:"created"`
	// Generation rises whenever the spec no longer has the Digest.
	Generation int64  `json:"generation"`
	Digest     string `json:"digest"`
	// RestartedAt joins the template's annotations, as "rollout restart" asks.
	RestartedAt string `json:"restartedAt,omitempty"`

	// Revisions are the templates of a Deployment, StatefulSet or DaemonSet, oldest first.
	Revisions  []*Revision  `json:"revisions,omitempty"`
	PodRecords []*PodRecord `json:"members,omitempty"`
	Rollout    Rollout      `json:"rollout,omitzero"`

	// Jobs are those of a CronJob, oldest first, or a Job's only one.
	Jobs []*JobRecord `json:"jobs,omitempty"`
	// RunNow asks for one more of them, by its name.
	RunNow string `json:"runNow,omitempty"`
	Cron   Cron   `json:"cron,omitzero"`
}

// Key names a workload.
type Key struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Timestamp is a moment from which a deadline counts. Within one boot, a step of the wall clock does not move it.
type Timestamp struct {
	Wall time.Time     `json:"wall"`
	Boot string        `json:"boot,omitempty"`
	Mono time.Duration `json:"mono,omitempty"`
}

// Revision is one version of a pod template.
type Revision struct {
	Number   int64              `json:"number"`
	Hash     string             `json:"hash"`
	Created  time.Time          `json:"created"`
	Template v1.PodTemplateSpec `json:"template"` // as written
	// Config is a salted digest of the configuration, if a change of that makes a new revision.
	Config string `json:"config,omitempty"`
	Cause  string `json:"cause,omitempty"`
	// ClaimTemplates are those that a StatefulSet last had with it.
	ClaimTemplates []v1.PersistentVolumeClaim `json:"claimTemplates,omitempty"`
	// Replicas is how many pods a Deployment wants of it.
	Replicas int32 `json:"replicas,omitempty"`
	// WasReady says that a StatefulSet has had a ready pod of it.
	WasReady bool `json:"served,omitempty"`
}

// PodRecord is a pod that is wanted.
type PodRecord struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
	// Hash names its revision.
	Hash string `json:"hash,omitempty"`
	// Index is its ordinal in a StatefulSet, or its index in a Job.
	Index int32 `json:"index,omitempty"`
	// Counted says that its Job has counted its end. It stays for its logs.
	Counted bool `json:"counted,omitempty"`
}

// Rollout is how far the latest change has come.
type Rollout struct {
	// Replicas and MaxReplicas are the Deployment's size, without and with its surge, when it was last scaled.
	Replicas    int32 `json:"replicas,omitempty"`
	MaxReplicas int32 `json:"most,omitempty"`

	Progressed  Timestamp `json:"progressed,omitzero"`
	PodCounts   PodCounts `json:"tally,omitzero"`
	Progressing Condition `json:"progressing,omitzero"`
	Available   Condition `json:"available,omitzero"`

	// Current is the revision that a StatefulSet last had on all its pods.
	Current string `json:"current,omitempty"`
}

// PodCounts counts pods.
type PodCounts struct {
	Total     int32 `json:"total,omitempty"`
	Updated   int32 `json:"updated,omitempty"`
	Ready     int32 `json:"ready,omitempty"`
	Available int32 `json:"available,omitempty"`
}

// Condition is one of an object's conditions.
type Condition struct {
	Status       v1.ConditionStatus `json:"status"`
	Reason       string             `json:"reason"`
	Message      string             `json:"message"`
	Updated      time.Time          `json:"updated"`
	Transitioned time.Time          `json:"turned"`
}

// JobRecord is one run of a Job.
type JobRecord struct {
	Name        string            `json:"name"`
	UID         types.UID         `json:"uid"`
	Created     time.Time         `json:"created"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Spec        batchv1.JobSpec   `json:"spec"` // as written
	PodRecords  []*PodRecord      `json:"members,omitempty"`

	Started   Timestamp `json:"started,omitzero"`
	Suspended Condition `json:"suspended,omitzero"`
	Succeeded int32     `json:"succeeded,omitempty"`
	Failed    int32     `json:"failed,omitempty"`
	// Backoff delays the next pod of a Job with no limit for each index.
	Backoff Backoff `json:"backoff,omitzero"`

	// The indexes are kept in rising order.
	SucceededIndexes []int32           `json:"succeededIndexes,omitempty"`
	FailedIndexes    []int32           `json:"failedIndexes,omitempty"`
	IndexBackoffs    map[int32]Backoff `json:"indexBackoffs,omitempty"`

	// Outcome is True for success. The Job has Finished once its last pod has stopped too.
	Outcome  Condition `json:"verdict,omitzero"`
	Finished Timestamp `json:"finished,omitzero"`
}

// Backoff counts failures since the last success.
type Backoff struct {
	// Failures also has those that a policy ignores, and Counted does not.
	Failures int32     `json:"streak"`
	Counted  int32     `json:"counted,omitempty"`
	Last     Timestamp `json:"last"`
}

// Cron is how far a CronJob has come through its schedule.
type Cron struct {
	Schedule string `json:"schedule"`
	// Cursor is the moment up to which every slot has run or been passed over.
	Cursor time.Time `json:"cursor"`
	// Ran lists the latest slots that ran, in case the clock is set far back and forth.
	Ran           []time.Time `json:"ran,omitempty"`
	LastScheduled time.Time   `json:"lastScheduled,omitzero"`
	LastSucceeded time.Time   `json:"lastSucceeded,omitzero"`
}
