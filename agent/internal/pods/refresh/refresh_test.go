package refresh

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
)

// volumes stands in for the runtime, in virtual time.
type volumes struct {
	*Refresher
	t     *testing.T
	began time.Time

	mu      sync.Mutex
	outcome map[string]func() error // by pod; nil succeeds at once
	trace   []string
}

func story(t *testing.T, tell func(*volumes)) {
	synctest.Test(t, func(t *testing.T) {
		v := &volumes{Refresher: New(), t: t, began: time.Now(), outcome: map[string]func() error{}}
		go v.Run(t.Context(), func(pod *v1.Pod) error {
			v.say("update " + pod.Name)
			v.mu.Lock()
			outcome := v.outcome[pod.Name]
			v.mu.Unlock()
			if outcome == nil {
				return nil
			}
			return outcome()
		}, func(pod *v1.Pod, e lifecycle.Event) { v.say(e.Reason + " " + pod.Name) })
		tell(v)
	})
}

func (v *volumes) say(what string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.trace = append(v.trace, fmt.Sprintf("%v %s", time.Since(v.began), what))
}

func (v *volumes) set(name string, outcome func() error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.outcome[name] = outcome
}

func (v *volumes) run(name string, change ...func(*v1.Pod)) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Status: v1.PodStatus{StartTime: new(metav1.Now())}}
	pod.Spec.Volumes = []v1.Volume{{VolumeSource: v1.VolumeSource{Secret: &v1.SecretVolumeSource{}}}}
	for _, change := range change {
		change(pod)
	}
	v.Observe(desired.Observed{Pod: pod})
	synctest.Wait()
	return pod
}

// want lets 25 seconds pass.
func (v *volumes) want(trace ...string) {
	v.t.Helper()
	time.Sleep(25 * time.Second)
	v.mu.Lock()
	defer v.mu.Unlock()
	if !slices.Equal(v.trace, trace) {
		v.t.Errorf("got %q, want %q", v.trace, trace)
	}
	v.trace = nil
}

func TestOnlyAdmittedPodsWithSuchFilesAreUpdatedOnceTheObjectsAreKnown(t *testing.T) {
	story(t, func(v *volumes) {
		v.run("web")
		v.run("waiting", func(pod *v1.Pod) { pod.Status.StartTime = nil })
		v.run("plain", func(pod *v1.Pod) { pod.Spec.Volumes = nil })
		v.Forget(v.run("gone"))
		v.want()
		v.ObjectsChanged()
		v.want("25s update web")
	})
}

func TestAClustersPodIsUpdatedOnlyForItsOwnObjects(t *testing.T) {
	story(t, func(v *volumes) {
		ofCluster := func(pod *v1.Pod) {
			pod.Annotations = map[string]string{apitypes.SourceAnnotation: string(desired.Cluster)}
		}
		v.run("file")
		v.run("a", ofCluster)
		v.run("b", ofCluster)
		v.want("0s update a", "0s update b")
		v.Refresh([]types.UID{"b", "gone"})
		v.want("25s update b")
		v.ObjectsChanged()
		v.want("50s update file")
		v.run("b", ofCluster, func(pod *v1.Pod) { pod.Status.Phase = v1.PodSucceeded })
		v.Refresh([]types.UID{"b"})
		v.want()
	})
}

func TestHungUpdateHoldsUpNoOtherPod(t *testing.T) {
	story(t, func(v *volumes) {
		answer := make(chan error)
		v.set("hung", func() error { return <-answer })
		v.ObjectsChanged()
		v.run("hung")
		v.run("web")
		v.want("0s update hung", "250ms update web")
		v.ObjectsChanged()
		v.want("25s update web")
		v.set("hung", nil)
		answer <- nil
		v.want("50s update hung") // it missed a change
	})
}

func TestFailureIsRecordedOnceAndRetried(t *testing.T) {
	story(t, func(v *volumes) {
		v.set("web", func() error { return errors.New("no room") })
		v.ObjectsChanged()
		v.run("web")
		v.want("0s update web", "0s FailedMount web", "10s update web", "20s update web")
		v.set("web", nil)
		v.want("30s update web")
	})
}
