package startqueue

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// busyFor returns the CPU times of a machine that is busy from now on, and then idle.
func busyFor(busy time.Duration) func() cpuTime {
	began := time.Now()
	return func() cpuTime {
		passed := time.Since(began)
		return cpuTime{idle: uint64(max(0, passed-busy)), total: uint64(passed)}
	}
}

func TestSlowIsNotHung(t *testing.T) {
	const small, ordinary, hangs, always = 218 * mi, 4096 * mi, 300, time.Hour
	for name, story := range map[string]struct {
		memory int64
		busy   time.Duration
		takes  []float64 // seconds
		want   string    // when each gets the one slot
	}{
		"a small, slow machine runs one at a time":        {small, always, []float64{20, 30, 25, 1}, "0s 20s 50s 1m15s"},
		"on an idle machine, a long call hangs":           {small, 0, []float64{hangs, hangs, 1}, "0s 2s 4s"},
		"so it does once the machine has nothing to do":   {small, 10 * time.Second, []float64{hangs, 1}, "0s 11s"},
		"a busy machine does not wait for ever":           {small, always, []float64{hangs, 1}, "0s 1m0s"},
		"nor for long, once it has proved to be quick":    {small, always, []float64{1, 1, 1, 1, 1, 1, 1, 1, hangs, 1}, "0s 1s 2s 3s 4s 5s 6s 7s 8s 11s"},
		"an ordinary machine counts as quick at first":    {ordinary, always, []float64{hangs, hangs, 1}, "0s 2s 4s"},
		"but learns that it is slow":                      {ordinary, always, []float64{3.5, 6, 6, 6}, "0s 2s 8s 14s"},
		"and then still gives up sooner than a small one": {ordinary, always, []float64{3.5, 10, hangs, 1}, "0s 2s 12s 27s"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var jobs []job
				for _, seconds := range story.takes {
					jobs = append(jobs, job{takes: time.Duration(seconds * float64(time.Second))})
				}
				got := play(machine{memory: story.memory, readCPU: busyFor(story.busy)}.queue(1), jobs...)
				if got := strings.ReplaceAll(strings.Join(got, ""), " true", ""); got != " "+story.want {
					t.Errorf("got%s, want %s", got, story.want)
				}
			})
		})
	}
}

func TestAHungCallDoesNotMakeTheMachineSeemSlow(t *testing.T) {
	for name, c := range map[string]struct{ busy, takes time.Duration }{
		"it waited on an idle machine": {0, 10 * time.Second},
		"it ran into a timeout":        {time.Hour, 2 * time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			var cpu atomic.Value
			cpu.Store(busyFor(c.busy))
			q := machine{memory: 4096 * mi, readCPU: func() cpuTime { return cpu.Load().(func() cpuTime)() }}.queue(1)
			play(q, job{takes: c.takes})
			cpu.Store(busyFor(time.Hour))
			if got, want := play(q, job{name: "hung", takes: time.Minute}, job{name: "next"}), []string{"hung true 0s", "next true 2s"}; !slices.Equal(got, want) {
				t.Errorf("%s: got %q, want %q", name, got, want)
			}
		})
	}
}
