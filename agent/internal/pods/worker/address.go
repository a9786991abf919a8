package worker

import "podherd/lifecycle"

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
	} else if now := w.cfg.HostIP(); now != w.hostIP {
		w.hostIP = now
		w.apply(lifecycle.HostIPChanged{HostIP: now})
	}
}
