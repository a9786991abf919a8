package node

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// repeatWindow is how soon after the first signal another is taken for a copy of
// it: make, sudo and a shell may each pass on the same Ctrl-C.
const repeatWindow = 500 * time.Millisecond

// untilSignalled returns a context that ends at the first request to stop. A
// second request ends the process.
func untilSignalled(parent context.Context, logger *slog.Logger) (ctx context.Context, release func()) {
	hangupStops := hasTerminal() && !signal.Ignored(syscall.SIGHUP)
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	// Caught and dropped, so that losing stderr does not cut a drain short.
	// An ignored signal would stay ignored in every child.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx, stop := context.WithCancel(parent)
	var listener sync.WaitGroup
	listener.Go(func() {
		if second := awaitSignals(signals, hangupStops, stop); second != nil {
			logger.Warn("second signal: exiting at once; pods that have not stopped keep running")
			os.Exit(1)
		}
	})
	return ctx, func() {
		stop()
		signal.Stop(signals)
		close(signals)
		listener.Wait()
	}
}

// awaitSignals calls stop at the first request. It returns the second, or nil
// when signals is closed. SIGHUP never counts as the second: a terminal
// that closes must not cut a drain short.
func awaitSignals(signals <-chan os.Signal, hangupStops bool, stop func()) os.Signal {
	var first time.Time
	for sig := range signals {
		switch hangup := sig == syscall.SIGHUP; {
		case first.IsZero() && (!hangup || hangupStops):
			first = time.Now()
			stop()
		case !hangup && time.Since(first) >= repeatWindow:
			return sig
		}
	}
	return nil
}

func hasTerminal() bool {
	tty, err := os.Open("/dev/tty")
	return err == nil && tty.Close() == nil
}
