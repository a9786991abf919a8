package worker_test

// The simulation runs the real worker and lifecycle through random histories.
// One goroutine plays the world and lets the worker come to rest after every
// step, so a seed always gives the same history.
//
//	simulation_test.go  the test, and the faults of a history
//	pods_test.go        random pods
//	agent_test.go       the agent's process: its saves, calls and crashes
//	machine_test.go     what operations do
//	oracle_test.go      what should follow from the results that the agent got
//	checks_test.go      what the agent may, and must, ask for

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podherd/agent/internal/pods/worker"
)

var (
	histories = flag.Int64("histories", 10000, "how many histories to simulate")
	firstSeed = flag.Int64("seed", 1, "the seed of the first history; the others count up from it")
)

const (
	// settleLimit is well above the longest back-offs of a pod's containers, one after another.
	settleLimit = time.Hour
	stepLimit   = 100000
)

func TestSimulation(t *testing.T) {
	before := debug.SetGCPercent(1000) // the live heap is tiny, so by default it is collected all the time
	t.Cleanup(func() { debug.SetGCPercent(before) })
	var taken atomic.Int64
	for lane := range runtime.GOMAXPROCS(0) {
		t.Run(fmt.Sprint("lane", lane), func(t *testing.T) {
			t.Parallel()
			for n := taken.Add(1); n <= *histories; n = taken.Add(1) {
				seed := *firstSeed + n - 1
				if h := simulate(t, seed); h.failure != "" {
					taken.Store(*histories)
					t.Fatalf("seed %d: %s\nTo repeat it: -run TestSimulation -seed %d -histories 1\n\n%s", seed, h.failure, seed, h)
				}
			}
		})
	}
}

func TestSeedRepeatsItsHistory(t *testing.T) {
	for seed := range int64(50) {
		if first, second := simulate(t, seed).String(), simulate(t, seed).String(); first != second {
			t.Fatalf("seed %d gave\n%s\nand then\n%s", seed, first, second)
		}
	}
}

func simulate(t *testing.T, seed int64) (h *history) {
	synctest.Test(t, func(*testing.T) {
		h = newHistory(seed)
		h.play()
	})
	return h
}

// history is the life of one pod.
type history struct {
	dice
	began      time.Time
	pod        *v1.Pod // with defaults
	maxBackoff time.Duration
	request    worker.Request

	machine
	disk   disk
	agent  *agent // nil while it is down
	oracle *oracle

	// How often things go wrong. All are zero once the faults have ended.
	failRate, crashRate, exitRate, sickRate float64

	agenda  []entry // soonest first
	steps   int
	lines   []line
	failure string
}

type entry struct {
	at time.Duration
	do func()
}

// line is formatted only if the history is printed.
type line struct {
	at     time.Duration
	format string
	args   []any
}

func newHistory(seed int64) *history {
	h := &history{dice: dice{rand.New(rand.NewPCG(uint64(seed), 0))}, began: time.Now()}
	h.request.Written, h.pod = h.randomPod()
	h.maxBackoff = pick(h.dice, 5*time.Minute, 5*time.Minute, 25*time.Second, 3*time.Second)
	h.failRate, h.crashRate = pick(h.dice, 0, 0.03, 0.15), pick(h.dice, 0, 0.02, 0.1)
	h.exitRate, h.sickRate = pick(h.dice, 0.1, 0.4, 0.8), pick(h.dice, 0.05, 0.3, 0.7)
	h.machine = machine{processes: map[runID]*process{}, bootedAt: h.began.Add(-time.Minute)}
	h.oracle = newOracle(h)
	return h
}

func (h *history) play() {
	length := pick(h.dice, 10*time.Second, 30*time.Second, 30*time.Second, time.Minute)
	if h.chance(0.01) {
		length = 12 * time.Minute // long enough for back-off to reach its cap, and to be forgotten
	}
	for range h.IntN(7) {
		h.after(h.upTo(length), h.disturb)
	}
	over := false
	h.after(length, func() { over = true })
	h.startAgent()
	h.runUntil("the end of the faults", func() bool { return over })

	h.log("the faults end")
	h.failRate, h.crashRate, h.exitRate, h.sickRate, h.disk.fault = 0, 0, 0, 0, ""
	h.want(func(w *worker.Request) { w.Drain = "" })
	h.runUntil("a steady state", h.settled)
	h.want(func(w *worker.Request) { w.Remove = "the history is over" })
	h.runUntil("the pod's removal", h.settled)
	h.killAgent()
}

func (h *history) disturb() {
	switch h.IntN(12) {
	case 0:
		h.want(func(w *worker.Request) { w.Remove = "its file is gone" })
	case 1, 2:
		h.want(func(w *worker.Request) { w.Drain = "a drain" })
		h.after(h.upTo(20*time.Second), func() { h.want(func(w *worker.Request) { w.Drain = "" }) })
	case 3:
		h.want(func(w *worker.Request) {
			w.Written = w.Written.DeepCopy()
			w.Written.Labels = map[string]string{"edit": fmt.Sprint(h.steps)}
		})
	case 4, 5:
		h.crash()
	case 6:
		h.restartAgent()
	case 7, 8:
		h.reboot()
	case 9:
		h.loseSandbox(h.chance(0.5))
	default:
		h.disk.fault = pick(h.dice, diskFull, diskFull, nothingSaves)
		h.log("%s", h.disk.fault)
		h.after(h.upTo(20*time.Second), func() { h.log("there is room again"); h.disk.fault = "" })
	}
}

func (h *history) runUntil(goal string, reached func() bool) {
	limit := h.now() + settleLimit
	alarm := time.NewTimer(settleLimit)
	defer alarm.Stop()
	for h.failure == "" && !reached() {
		if h.steps++; h.now() >= limit || h.steps > stepLimit {
			h.fail("settling", "%s never came", goal)
			return
		}
		next := limit
		if len(h.agenda) > 0 {
			next = min(next, h.agenda[0].at)
		}
		if next > h.now() {
			alarm.Reset(next - h.now())
			h.sleep(alarm.C)
		} else {
			do := h.agenda[0].do
			h.agenda = h.agenda[1:]
			do()
		}
		if h.chance(h.crashRate / 3) {
			h.crash()
		}
	}
}

func (h *history) now() time.Duration { return time.Since(h.began) }

func (h *history) after(delay time.Duration, do func()) {
	at := h.now() + delay
	i := len(h.agenda)
	for i > 0 && h.agenda[i-1].at > at {
		i--
	}
	h.agenda = slices.Insert(h.agenda, i, entry{at, do})
}

func (h *history) log(format string, args ...any) {
	if h.failure == "" {
		h.lines = append(h.lines, line{h.now(), format, args})
	}
}

// fail keeps the first violation, since the later ones follow from it.
func (h *history) fail(check, format string, args ...any) {
	if h.failure == "" {
		message := check + ": " + fmt.Sprintf(format, args...)
		h.log("VIOLATION of %s", message)
		h.failure = message
	}
}

func (h *history) String() string {
	var b strings.Builder
	spec, _ := yaml.Marshal(h.request.Written.Spec)
	fmt.Fprintf(&b, "%s\nlongest back-off: %v\n\n", spec, h.maxBackoff)
	for _, l := range h.lines {
		fmt.Fprintf(&b, "%9.3f  %s\n", l.at.Seconds(), fmt.Sprintf(l.format, l.args...))
	}
	return b.String()
}

type dice struct{ *rand.Rand }

func (d dice) chance(p float64) bool { return d.Float64() < p }

func (d dice) upTo(limit time.Duration) time.Duration {
	return time.Duration(d.Int64N(limit.Milliseconds()+1)) * time.Millisecond
}

// latency is often zero, so that many things happen at one instant.
func (d dice) latency() time.Duration {
	return d.upTo(pick(d, 0, 0, 50*time.Millisecond, 50*time.Millisecond, 300*time.Millisecond, 1500*time.Millisecond))
}

func pick[T any](d dice, options ...T) T { return options[d.IntN(len(options))] }
