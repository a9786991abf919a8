package node

import (
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestSignals(t *testing.T) {
	const term, hup = syscall.SIGTERM, syscall.SIGHUP
	for name, test := range map[string]struct {
		signals        []os.Signal
		apart          time.Duration
		terminal       bool
		stopped, exits bool
	}{
		"one stops":                          {signals: []os.Signal{term}, stopped: true},
		"a quick repeat is the same request": {signals: []os.Signal{term, term}, apart: repeatWindow / 2, stopped: true},
		"a later one exits at once":          {signals: []os.Signal{term, term}, apart: repeatWindow, stopped: true, exits: true},
		"a service ignores a hang-up":        {signals: []os.Signal{hup}},
		"a closed terminal only stops":       {signals: []os.Signal{hup, hup}, apart: time.Minute, terminal: true, stopped: true},
		"a hang-up does not end a drain":     {signals: []os.Signal{term, hup}, apart: time.Minute, terminal: true, stopped: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			signals := make(chan os.Signal, len(test.signals))
			go func() {
				defer close(signals)
				for i, sig := range test.signals {
					time.Sleep(time.Duration(i) * test.apart)
					signals <- sig
				}
			}()
			stopped := false
			exits := awaitSignals(signals, test.terminal, func() { stopped = true }) != nil
			if stopped != test.stopped || exits != test.exits {
				t.Errorf("%s: stopped %v, exits %v", name, stopped, exits)
			}
		})
	}
}
