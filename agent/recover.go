package agent

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/pods/admission"
	"podherd/agent/internal/state/store"
)

const (
	preparingRule = "preparing"
	strayRetry    = 10 * time.Second
)

// restore adopts the saved pods, given oldest first, and returns their UIDs.
func (a *agent) restore(saved []store.Saved) map[types.UID]bool {
	known := map[types.UID]bool{}
	for _, pod := range slices.Backward(saved) {
		err := errors.New("a later pod has its name")
		if _, taken := a.pods.Get(pod.Written.Namespace, pod.Written.Name); !taken {
			_, err = a.supervisor.Restore(pod, a.runtime.SandboxAlive)
		}
		if known[pod.UID] = err == nil; err != nil {
			a.store.Quarantine(pod.UID, err)
		}
	}
	return known
}

// holdUntilPrepared keeps pods from starting until prepare has seen what is on the machine.
func (a *agent) holdUntilPrepared() {
	a.gate.Set(preparingRule, func(*v1.Pod) admission.Hold {
		return admission.Hold{Message: "waiting for containerd to answer, and for the images folder to be imported"}
	})
}

// prepare removes the pods that are on the machine but not in the saved state,
// imports the images folder, and then looks after the images until ctx ends.
func (a *agent) prepare(ctx context.Context, known map[types.UID]bool) {
	var present []*v1.Pod
	a.persist(ctx, "cannot list containers", func() (err error) {
		present, err = a.runtime.Pods(ctx)
		return err
	})
	var purges sync.WaitGroup
	defer purges.Wait()
	for _, stray := range slices.DeleteFunc(present, func(pod *v1.Pod) bool { return known[pod.UID] }) {
		rule := "stray " + string(stray.UID)
		a.gate.Set(rule, func(pod *v1.Pod) (hold admission.Hold) {
			if pod.Namespace == stray.Namespace && pod.Name == stray.Name {
				hold.Message = "waiting for an earlier pod of this name, whose state was lost, to stop"
			}
			return hold
		})
		purges.Go(func() {
			a.cfg.Logger.Warn("removing a pod that is not in the saved state", "pod", stray.Namespace+"/"+stray.Name, "uid", stray.UID)
			a.persist(ctx, "cannot remove a pod that is not in the saved state", func() error { return a.runtime.Purge(ctx, stray) })
			a.gate.Set(rule, nil)
		})
	}
	a.runtime.TendImages(ctx, a.cfg.ImageDir, func() { a.gate.Set(preparingRule, nil) })
}

// persist calls try until it succeeds or ctx ends, and logs its first failure.
func (a *agent) persist(ctx context.Context, complaint string, try func() error) {
	for first := true; ; first = false {
		err := try()
		if err == nil || ctx.Err() != nil {
			return
		} else if first {
			a.cfg.Logger.Warn(complaint, "reason", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(strayRetry):
		}
	}
}
