package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/node/systemd"
	"podherd/agent/internal/pods/admission"
)

const (
	drainRule     = "drain"
	drainedByUser = "the node is drained"
)

func (a *agent) closeGate(why string) {
	a.gate.Set(drainRule, func(*v1.Pod) admission.Hold {
		return admission.Hold{Reason: "Drained", Message: why + `; "podherd uncordon" or a reboot starts the pod again`}
	})
}

func (a *agent) drain(ctx context.Context) error {
	a.cordon.Lock()
	err := a.store.SetDrained(true)
	var result <-chan error
	if err == nil {
		a.closeGate(drainedByUser)
		result = a.supervisor.Drain(drainedByUser)
	}
	a.cordon.Unlock()
	if err != nil {
		return fmt.Errorf("record the drain: %w", err)
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return fmt.Errorf("the agent ended before the drain did: %w", context.Cause(ctx))
	}
}

func (a *agent) uncordon() error {
	a.cordon.Lock()
	defer a.cordon.Unlock()
	if a.leaving {
		return errors.New("the agent is stopping its pods in order to exit")
	}
	if err := a.store.SetDrained(false); err != nil {
		return fmt.Errorf("record the end of the drain: %w", err)
	}
	a.supervisor.Uncordon()
	a.gate.Set(drainRule, nil)
	return nil
}

// leave stops the pods if this exit calls for it, and reports whether all have stopped.
func (a *agent) leave(ctx context.Context) (empty bool, err error) {
	// The file lets a package's removal ask this of a service that is already running.
	asked := os.Remove(filepath.Join(a.cfg.RunDir, "drain-on-exit")) == nil
	why := "the agent is exiting"
	if systemd.MachineIsStopping(ctx) {
		why = "the machine is shutting down"
	} else if !asked && !a.cfg.DrainOnExit {
		a.cfg.Logger.Info("agent exiting; pods keep running")
		return false, nil
	}
	a.cfg.Logger.Info("stopping all pods", "reason", why)
	a.cordon.Lock()
	a.leaving = true
	a.closeGate(why)
	result := a.supervisor.Drain(why)
	a.cordon.Unlock()
	select {
	case err = <-result:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return err == nil, err
}
