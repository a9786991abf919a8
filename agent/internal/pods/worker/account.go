package worker

import (
	"slices"

	"podherd/lifecycle"
)

// followAccount asks again what the pod gets from its service account, before an operation that can use the answer.
// A token that a container may hold is taken away only with the sandbox.
func (w *Worker) followAccount(beginning []lifecycle.Op) {
	begins := func(kinds ...lifecycle.OpKind) bool {
		return slices.ContainsFunc(beginning, func(op lifecycle.Op) bool { return slices.Contains(kinds, op.Kind) })
	}
	if w.cfg.Account == nil || w.record.FromAPIServer || !begins(lifecycle.CreateSandbox, lifecycle.Pull, lifecycle.Start) {
		return
	}
	had := w.record.Account
	next, known := w.cfg.Account(w.record.Written)
	next.Token = next.Token || had.Token && !begins(lifecycle.CreateSandbox)
	if known && (next.Token != had.Token || !slices.Equal(next.PullSecrets, had.PullSecrets)) {
		w.record.Account, w.synced = next, -1
		w.base = basePod(w.record, w.cfg.NodeName)
	}
}
