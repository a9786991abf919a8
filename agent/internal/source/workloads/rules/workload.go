// Package rules decides which pods a Deployment, StatefulSet, DaemonSet, Job
// or CronJob wants. It is pure: [Decide] takes an object, its [Record] and its
// pods, updates the record, and says what should exist. The caller saves the
// record before it acts, and decides again when a pod changes or the wait is
// over. Read [Decide] first, then the file of a kind.
package rules

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
)

// String is the name that commands take, as in "deployment/web".
func (k Key) String() string { return strings.ToLower(k.Kind) + "/" + k.Name }

// KeyOf returns the key of an object that has its kind set.
func KeyOf(object catalog.Object) Key {
	return Key{object.GetObjectKind().GroupVersionKind().Kind, object.GetNamespace(), object.GetName()}
}

// Input is what a decision depends on, beside the object and its record.
type Input struct {
	Now    Timestamp
	Source string
	// Pods are the workload's, by UID, also those that are stopping. One that has
	// gone is here in its last state for at least one decision.
	Pods map[types.UID]*v1.Pod
	// Config returns a digest of the configuration that the template follows. Empty means none, or not known.
	Config func(salt types.UID) string
	// Stopped says that the user has stopped the workload.
	Stopped bool
	// NodeMismatch says why a pod does not belong on this node, or "".
	NodeMismatch func(*v1.Pod) string
	NewUID       func() types.UID
}

// Output is what should exist.
type Output struct {
	// Wanted pods are as written, but with a UID and an owner.
	Wanted []*v1.Pod
	Claims []*v1.PersistentVolumeClaim
	// APIObjects is the workload as the API serves it, and then its ReplicaSets, ControllerRevisions or Jobs.
	APIObjects []catalog.Object
	Events     []Event
	// Wait is how long all this holds if nothing changes.
	Wait time.Duration
}

// Event tells the user of a decision.
type Event struct {
	About                 v1.ObjectReference
	Type, Reason, Message string
}

// pass is the input and output of one call of Decide.
type pass struct {
	Input
	Output
	object catalog.Object
	r      *Record
	// edited says that the spec has changed since the last decision.
	edited bool
	config string
}

// Decide brings r up to date. A new workload has a record with only its Key.
func Decide(object catalog.Object, r *Record, in Input) Output {
	p := &pass{Input: in, Output: Output{Wait: lifecycle.Forever}, object: object, r: r}
	if r.UID == "" {
		r.UID, r.Created = in.NewUID(), in.Now.Wall
	}
	p.config = in.Config(r.UID)
	switch w := object.(type) {
	case *appsv1.Deployment:
		p.deployment(trackGeneration(p, manifest.DeploymentSpec(w)))
	case *appsv1.StatefulSet:
		p.statefulSet(trackGeneration(p, manifest.StatefulSetSpec(w)))
	case *appsv1.DaemonSet:
		p.daemonSet(trackGeneration(p, manifest.DaemonSetSpec(w)))
	case *batchv1.Job:
		p.standaloneJob(trackGeneration(p, &w.Spec))
	case *batchv1.CronJob:
		p.cronJob(trackGeneration(p, manifest.CronJobSpec(w)))
	}
	return p.Output
}

// trackGeneration counts a generation if spec is new.
func trackGeneration[S any](p *pass, spec *S) *S {
	text, _ := json.Marshal(spec) // it was decoded from JSON
	digest := fmt.Sprintf("%.12x", sha256.Sum256(append(text, p.r.RestartedAt...)))
	if p.edited = digest != p.r.Digest; p.edited {
		p.r.Digest = digest
		p.r.Generation++
	}
	return spec
}

// Resume prepares a record that an earlier agent saved, given the pods that are
// there. A pod that is missing gets a new UID, unless its work is done.
func Resume(r *Record, pods map[types.UID]*v1.Pod, newUID func() types.UID) {
	resume := func(records []*PodRecord) []*PodRecord {
		return slices.DeleteFunc(records, func(rec *PodRecord) bool {
			missing := pods[rec.UID] == nil
			if missing {
				rec.UID = newUID()
			}
			return missing && rec.Counted
		})
	}
	r.PodRecords = resume(r.PodRecords)
	for _, job := range r.Jobs {
		job.PodRecords = resume(job.PodRecords)
	}
}

// AllPods lists the pods of the workload and of its Jobs.
func (r *Record) AllPods() []*PodRecord {
	records := slices.Clone(r.PodRecords)
	for _, job := range r.Jobs {
		records = append(records, job.PodRecords...)
	}
	return records
}

// OutlivesManifest reports whether the record must outlive its manifest: a Job that has had its run must not get another.
func (r *Record) OutlivesManifest() bool {
	return r.Kind == "Job" && r.RunNow == "" && len(r.Jobs) > 0 && r.Jobs[0].Outcome.Status != ""
}

// AskForRun has the next decision start a Job, and returns its name.
func (r *Record) AskForRun(random types.UID) string {
	if r.RunNow = r.Name; r.Kind == "CronJob" {
		r.RunNow += "-m" + safeHash([]byte(random), 5)
	}
	return r.RunNow
}

// Check refuses a damaged record that would otherwise crash the agent, or run a Job again.
func (r *Record) Check() error {
	valid := r.Kind != "" && (r.Kind != "Job" || len(r.Jobs) > 0) &&
		!slices.Contains(r.Revisions, nil) && !slices.Contains(r.Jobs, nil) &&
		!slices.ContainsFunc(r.PodRecords, func(rec *PodRecord) bool { return rec == nil || r.revision(rec.Hash) == nil }) &&
		!slices.ContainsFunc(r.Jobs, (*JobRecord).hasGaps)
	if !valid {
		return fmt.Errorf("the record of %s has gaps", r.Key)
	}
	return nil
}

// hasGaps looks for what validation had made sure of, and a decision relies on.
func (j *JobRecord) hasGaps() bool {
	spec := manifest.JobSpec(&j.Spec)
	if policy := spec.SuccessPolicy; policy != nil && slices.ContainsFunc(policy.Rules, func(rule batchv1.SuccessPolicyRule) bool {
		return rule.SucceededIndexes == nil && rule.SucceededCount == nil
	}) {
		return true
	}
	countsIndexes := *spec.CompletionMode == batchv1.IndexedCompletion || spec.SuccessPolicy != nil || spec.BackoffLimitPerIndex != nil
	return slices.Contains(j.PodRecords, nil) || countsIndexes && spec.Completions == nil || *spec.Parallelism < 0
}

func (t Timestamp) since(earlier Timestamp) time.Duration {
	if t.Boot == earlier.Boot {
		return t.Mono - earlier.Mono
	}
	return max(0, t.Wall.Sub(earlier.Wall))
}

// waitOver reports whether nothing is left of a wait, and asks to decide again at its end if not.
func (p *pass) waitOver(left time.Duration) bool {
	if left > 0 {
		p.Wait = min(p.Wait, left)
	}
	return left <= 0
}

// elapsed is waitOver for a wait that began at from.
func (p *pass) elapsed(wait time.Duration, from Timestamp) bool {
	return p.waitOver(wait - p.Now.since(from))
}

func seconds[N int32 | int64](n N) time.Duration { return time.Duration(n) * time.Second }

func apiTime(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }

// set changes a condition, and dates what changed.
func (c *Condition) set(now time.Time, status v1.ConditionStatus, reason, message string) {
	if c.Status != status {
		c.Transitioned = now
	}
	if c.Status != status || c.Reason != reason || c.Message != message {
		c.Status, c.Reason, c.Message, c.Updated = status, reason, message, now
	}
}

func (p *pass) self() v1.ObjectReference {
	apiVersion, kind := p.object.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind()
	return v1.ObjectReference{APIVersion: apiVersion, Kind: kind, Namespace: p.r.Namespace, Name: p.r.Name, UID: p.r.UID}
}

func (p *pass) normal(about v1.ObjectReference, reason, format string, args ...any) {
	p.Events = append(p.Events, Event{about, v1.EventTypeNormal, reason, fmt.Sprintf(format, args...)})
}

func (p *pass) warn(about v1.ObjectReference, reason, format string, args ...any) {
	p.Events = append(p.Events, Event{about, v1.EventTypeWarning, reason, fmt.Sprintf(format, args...)})
}

func (p *pass) warnOf(hazards []manifest.Hazard) {
	for _, hazard := range hazards {
		p.warn(p.self(), hazard.Reason, "%s", hazard.Message)
	}
}

// metadata returns the type and metadata of an object for the API.
func (p *pass) metadata(ref v1.ObjectReference, created time.Time, labels, annotations map[string]string) (metav1.TypeMeta, metav1.ObjectMeta) {
	meta := metav1.ObjectMeta{
		Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID, CreationTimestamp: apiTime(created), Generation: 1,
		Labels: labels, Annotations: with(annotations, apitypes.SourceAnnotation, p.Source),
	}
	if self := p.self(); ref.Kind == self.Kind {
		meta.Generation = p.r.Generation
	} else {
		meta.OwnerReferences = ownedBy(self)
	}
	return metav1.TypeMeta{APIVersion: ref.APIVersion, Kind: ref.Kind}, meta
}

func (p *pass) ownMetadata() (metav1.TypeMeta, metav1.ObjectMeta) {
	return p.metadata(p.self(), p.r.Created, p.object.GetLabels(), p.object.GetAnnotations())
}

func ownedBy(owner v1.ObjectReference) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID, Controller: new(true)}}
}

// fitName shortens name until it and the suffix are no longer than longest.
func fitName(name, suffix string, longest int) string {
	return name[:min(len(name), longest-len(suffix))] + suffix
}

// with returns a copy of set that also has the given keys and values.
func with(set map[string]string, pairs ...string) map[string]string {
	all := make(map[string]string, len(set)+len(pairs)/2)
	maps.Copy(all, set)
	for pair := range slices.Chunk(pairs, 2) {
		all[pair[0]] = pair[1]
	}
	return all
}
