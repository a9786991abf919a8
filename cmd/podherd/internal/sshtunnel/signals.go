package sshtunnel

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

// holdSignals keeps the signals that end a program from doing so until raise is called.
// interrupted is closed when one has come.
func holdSignals() (interrupted <-chan struct{}, raise func()) {
	signals, done := make(chan os.Signal, 1), make(chan struct{})
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	var held os.Signal
	go func() {
		held = <-signals
		close(done)
	}()
	return done, func() {
		signal.Stop(signals)
		close(signals)
		<-done
		if sig, ok := held.(syscall.Signal); ok {
			runtime.LockOSThread() // sent to this thread, it takes effect before the caller goes on
			defer runtime.UnlockOSThread()
			_ = syscall.Tgkill(os.Getpid(), syscall.Gettid(), sig)
		}
	}
}
