package worker

import (
	"slices"

	"podherd/lifecycle"
)

// HostIPChanged makes the worker ask [Config.HostIP] again. It does not block.
func (w *Worker) HostIPChanged() {
	if !w.View().Idle {
		w.wake()
	}
}

// followHostIP also tells each new or adopted sandbox, since the address may have changed while that was made.
func (w *Worker) followHostIP() {
	if w.cfg.HostIP == nil || !w.state.HasSandbox() {
		w.hostIP = ""
	} else if now, all := w.cfg.HostIP(), w.cfg.HostAddresses(); now != w.hostIP || !slices.Equal(all, w.hostAddresses) {
		w.hostIP, w.hostAddresses = now, all
		w.apply(lifecycle.HostIPChanged{HostIP: now, Addresses: all})
	}
}
