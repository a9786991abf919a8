package node

import (
	"time"

	"golang.org/x/sys/unix"

	"podherd/lifecycle"
)

// NewClock counts from the boot, so that one agent's deadlines hold for the next.
func NewClock() func() lifecycle.Instant {
	var boot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &boot) // this clock always exists
	began := time.Now()
	return func() lifecycle.Instant {
		now := time.Now()
		return lifecycle.Instant{Wall: now.Round(0), Mono: time.Duration(boot.Nano()) + now.Sub(began)}
	}
}
