// Package systemd talks to systemd on behalf of the agent. Without systemd
// it does nothing. Only [Watchdog] and [Stopping] block.
package systemd

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// A lost message shows as a timeout in systemd's own log.
func notify(state string) { _, _ = daemon.SdNotify(false, state) }

// Ready says that the agent answers.
func Ready() { notify(daemon.SdNotifyReady) }

// Watchdog reassures systemd each time that ping returns, until ctx ends.
func Watchdog(ctx context.Context, ping func()) {
	if limit, _ := daemon.SdWatchdogEnabled(false); limit > 0 {
		every(ctx, limit/3, func() {
			ping()
			notify(daemon.SdNotifyWatchdog)
		})
	}
}

// Stopping keeps asking for more time to stop, until ctx ends.
func Stopping(ctx context.Context) {
	const ahead = time.Minute
	notify(daemon.SdNotifyStopping)
	every(ctx, ahead/12, func() { notify(fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", ahead.Microseconds())) })
}

func every(ctx context.Context, period time.Duration, do func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for ctx.Err() == nil {
		do()
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// MachineIsStopping tells a power-off or reboot from a restart of the service.
func MachineIsStopping(ctx context.Context) bool {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	state, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output() // it fails for all but "running"
	return strings.TrimSpace(string(state)) == "stopping"
}
