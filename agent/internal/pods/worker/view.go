package worker

import (
	"maps"
	"reflect"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/state/store"
	"podherd/internal/apitypes"
)

// View returns what was last published. It does not block.
func (w *Worker) View() desired.Observed { return *w.view.Load() }

func basePod(record store.Pod, nodeName string) *v1.Pod {
	if record.FromAPIServer {
		pod := &v1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: *record.Written.ObjectMeta.DeepCopy(), Spec: record.Written.Spec}
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, apitypes.SourceAnnotation, record.Source)
		return pod
	}
	pod := defaults.Pod(record.Written)
	pod.UID, pod.CreationTimestamp = record.UID, metav1.NewTime(record.Created.Truncate(time.Second))
	record.Account.AddTo(pod)
	if record.Owned {
		pod.OwnerReferences = record.Written.OwnerReferences
	}
	if pod.Spec.NodeName == "" {
		pod.Spec.NodeName = nodeName
	}
	if desired.OriginOf(pod) != desired.Files { // its author's claim, which must not get it a cluster's Secrets
		pod.Annotations = maps.Clone(pod.Annotations)
		delete(pod.Annotations, apitypes.SourceAnnotation)
	}
	if record.Source != "" {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, apitypes.SourceAnnotation, record.Source)
	}
	return pod
}

// publish hands on the pod's status if it has changed, and returns the pod in it.
func (w *Worker) publish() *v1.Pod {
	if is := w.state.InGracePeriod(); is != w.inGracePeriod && w.cfg.InGracePeriod != nil {
		w.inGracePeriod = is
		w.cfg.InGracePeriod(w.base, is)
	}
	last, sameBase := w.view.Load(), w.publishedBase == w.base
	if sameBase && w.published == w.state.Revision() && last.Drained == (last.Idle && w.drained) {
		return last.Pod
	}
	w.published, w.publishedBase = w.state.Revision(), w.base
	pod := *w.base
	if pod.Status = w.state.Status(); w.record.FromAPIServer { // the lifecycle is told of no other pod's edits
		pod.Spec = *w.state.Spec()
	}
	if at, deleted := w.state.DeletedAt(); deleted {
		const century = 100 * 365 * 24 * 60 * 60
		grace := new(w.state.DeletionGrace())
		end := at.Add(time.Duration(min(*grace, century)) * time.Second)
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(end.Truncate(time.Second))), grace
	}
	idle := w.state.Idle()
	view := desired.Observed{Pod: &pod, Origin: w.record.Origin, Idle: idle, Drained: idle && w.drained, Stopping: w.state.Leaving(), Stuck: w.state.Stuck(), Gone: w.state.Gone()}
	if sameBase && last.Pod.DeletionTimestamp.Equal(pod.DeletionTimestamp) && reflect.DeepEqual(last.Pod.Status, pod.Status) {
		view.Pod = last.Pod
	}
	if last == nil || *last != view {
		w.view.Store(&view)
		w.cfg.Publish(view)
	}
	return view.Pod
}
