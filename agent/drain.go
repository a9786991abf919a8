package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/admission"
	"podherd/agent/internal/service"
)

const (
	drainRule     = "drain"
	drainedByUser = "the node is drained"
)

func (n *node) closeGate(why string) {
	n.gate.Set(drainRule, func(*v1.Pod) admission.Hold {
		return admission.Hold{Reason: "Drained", Message: why + `; "podherd uncordon" or a reboot starts the pod again`}
	})
}

func (n *node) drain(ctx context.Context) error {
	n.cordon.Lock()
	err := n.store.SetDrained(true)
	var result <-chan error
	if err == nil {
		n.closeGate(drainedByUser)
		result = n.supervisor.Drain(drainedByUser)
	}
	n.cordon.Unlock()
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

func (n *node) uncordon() error {
	n.cordon.Lock()
	defer n.cordon.Unlock()
	if n.leaving {
		return errors.New("the agent is stopping its pods in order to exit")
	}
	if err := n.store.SetDrained(false); err != nil {
		return fmt.Errorf("record the end of the drain: %w", err)
	}
	n.supervisor.Uncordon()
	n.gate.Set(drainRule, nil)
	return nil
}

// leave stops the pods if this exit calls for it, and reports whether all have stopped.
func (n *node) leave(ctx context.Context) (empty bool, err error) {
	// The file lets a package's removal ask this of a service that is already running.
	asked := os.Remove(filepath.Join(n.cfg.RunDir, "drain-on-exit")) == nil
	why := "the agent is exiting"
	if service.MachineIsStopping(ctx) {
		why = "the machine is shutting down"
	} else if !asked && !n.cfg.DrainOnExit {
		n.cfg.Logger.Info("agent exiting; pods keep running")
		return false, nil
	}
	n.cfg.Logger.Info("stopping all pods", "reason", why)
	n.cordon.Lock()
	n.leaving = true
	n.closeGate(why)
	result := n.supervisor.Drain(why)
	n.cordon.Unlock()
	select {
	case err = <-result:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return err == nil, err
}
