package worker

import (
	"reflect"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/state/store"
)

// SourceAnnotation holds the file and line that a pod comes from.
const SourceAnnotation = "podherd/source"

// View is a pod as others see it. It never changes.
type View struct {
	Pod *v1.Pod // with defaults and status
	// Idle says that the pod holds nothing on the machine but its data.
	Idle bool
	// Drained says that it will also stay idle, for as long as the wish to drain holds.
	Drained bool
	// Leaving says that its stop has begun. It is published before the pod is withdrawn.
	Leaving bool
	// Stuck says that its stop waits only for processes that survived SIGKILL.
	Stuck bool
	Gone  bool

	base *v1.Pod
}

// View returns the latest view. It does not block.
func (w *Worker) View() View { return *w.view.Load() }

func basePod(record store.Pod, nodeName string) *v1.Pod {
	pod := defaults.Pod(record.Written)
	pod.UID, pod.CreationTimestamp = record.UID, metav1.NewTime(record.Created.Truncate(time.Second))
	if record.Owned {
		pod.OwnerReferences = record.Written.OwnerReferences
	}
	if pod.Spec.NodeName == "" {
		pod.Spec.NodeName = nodeName
	}
	if record.Source != "" {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, SourceAnnotation, record.Source)
	}
	return pod
}

// publish announces the view if it has changed, and returns the pod in it.
func (w *Worker) publish() *v1.Pod {
	last := w.view.Load()
	if last != nil && last.base == w.base && w.shown == w.state.Revision() && last.Drained == (last.Idle && w.drained) {
		return last.Pod
	}
	w.shown = w.state.Revision()
	pod := *w.base
	pod.Status = w.state.Status()
	if at, deleted := w.state.DeletedAt(); deleted {
		const century = 100 * 365 * 24 * 60 * 60
		grace := new(w.state.DeletionGrace())
		end := at.Add(time.Duration(min(*grace, century)) * time.Second)
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(end.Truncate(time.Second))), grace
	}
	idle := w.state.Idle()
	view := View{Pod: &pod, Idle: idle, Drained: idle && w.drained, Leaving: w.state.Leaving(), Stuck: w.state.Stuck(), Gone: w.state.Gone(), base: w.base}
	if last != nil && last.base == view.base && last.Pod.DeletionTimestamp.Equal(pod.DeletionTimestamp) && reflect.DeepEqual(last.Pod.Status, pod.Status) {
		view.Pod = last.Pod
	}
	if last == nil || *last != view {
		w.view.Store(&view)
		w.cfg.Publish(view)
	}
	return view.Pod
}
