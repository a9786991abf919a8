package worker_test

// The simulation runs the real worker and lifecycle through random scenarios.
// One goroutine plays the world and lets the worker come to rest after every
// step, so a seed always gives the same scenario.
//
//	simulation_test.go   the test, and the faults of a scenario
//	sim_pods_test.go     random pods
//	sim_agent_test.go    the agent's process: its saves, calls and crashes
//	sim_machine_test.go  what operations do
//	sim_model_test.go    what should follow from the results that the agent got
//	sim_updates_test.go  a pod from an API server: its changes in place, and what follows from them
//	sim_checks_test.go   what the agent may, and must, ask for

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
	"podherd/lifecycle"
)

var (
	scenarios = flag.Int64("scenarios", 10000, "how many scenarios to simulate")
	firstSeed = flag.Int64("seed", 1, "the seed of the first scenario; the others count up from it")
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
			for n := taken.Add(1); n <= *scenarios; n = taken.Add(1) {
				seed := *firstSeed + n - 1
				if sc := simulate(t, seed); sc.failure != "" {
					taken.Store(*scenarios)
					t.Fatalf("seed %d: %s\nTo repeat it: -run TestSimulation -seed %d -scenarios 1\n\n%s", seed, sc.failure, seed, sc)
				}
			}
		})
	}
}

func TestSeedRepeatsItsScenario(t *testing.T) {
	for seed := range int64(50) {
		if first, second := simulate(t, seed).String(), simulate(t, seed).String(); first != second {
			t.Fatalf("seed %d gave\n%s\nand then\n%s", seed, first, second)
		}
	}
}

func simulate(t *testing.T, seed int64) (sc *scenario) {
	synctest.Test(t, func(*testing.T) {
		sc = newScenario(seed)
		sc.play()
	})
	return sc
}

// scenario is the life of one pod, with its faults.
type scenario struct {
	random
	began         time.Time
	pod           *v1.Pod // with defaults
	maxBackoff    time.Duration
	request       worker.Request
	fromAPIServer bool
	jobs          map[lifecycle.Op]*v1.Pod // the pod that each operation was last given

	machine
	disk  disk
	agent *agentProcess // nil while it is down
	model *model

	// How often things go wrong. All are zero once the faults have ended.
	failRate, crashRate, exitRate, unhealthyRate float64

	queue   []entry // soonest first
	steps   int
	lines   []line
	failure string
}

type entry struct {
	at time.Duration
	do func()
}

// line is formatted only if the scenario is printed.
type line struct {
	at     time.Duration
	format string
	args   []any
}

func newScenario(seed int64) *scenario {
	sc := &scenario{random: random{rand.New(rand.NewPCG(uint64(seed), 0))}, began: time.Now(), jobs: map[lifecycle.Op]*v1.Pod{}}
	sc.request.Written, sc.pod = sc.randomPod()
	if sc.chance(0.35) {
		sc.useAPIServer()
	}
	sc.maxBackoff = pick(sc.random, 5*time.Minute, 5*time.Minute, 25*time.Second, 3*time.Second)
	sc.failRate, sc.crashRate = pick(sc.random, 0, 0.03, 0.15), pick(sc.random, 0, 0.02, 0.1)
	sc.exitRate, sc.unhealthyRate = pick(sc.random, 0.1, 0.4, 0.8), pick(sc.random, 0.05, 0.3, 0.7)
	sc.machine = machine{processes: map[runID]*process{}, bootedAt: sc.began.Add(-time.Minute)}
	sc.model = newModel(sc)
	return sc
}

func (sc *scenario) play() {
	length := pick(sc.random, 10*time.Second, 30*time.Second, 30*time.Second, time.Minute)
	if sc.chance(0.01) {
		length = 12 * time.Minute // long enough for back-off to reach its cap, and to be forgotten
	}
	for range sc.IntN(7) {
		sc.after(sc.upTo(length), sc.injectFault)
	}
	if sc.fromAPIServer {
		for range sc.IntN(10) {
			sc.after(sc.upTo(length), sc.update)
		}
		if sc.chance(0.2) {
			sc.after(sc.upTo(length), sc.endForGood)
		}
	}
	over := false
	sc.after(length, func() { over = true })
	sc.startAgent()
	sc.runUntil("the end of the faults", func() bool { return over })

	sc.log("the faults end")
	sc.failRate, sc.crashRate, sc.exitRate, sc.unhealthyRate, sc.disk.fault = 0, 0, 0, 0, ""
	sc.want(func(w *worker.Request) { w.Drain = "" })
	sc.runUntil("a steady state", sc.settled)
	sc.want(func(w *worker.Request) { w.Remove = "the scenario is over" })
	sc.runUntil("the pod's removal", sc.settled)
	sc.killAgent()
}

func (sc *scenario) injectFault() {
	switch sc.IntN(14) {
	case 12, 13:
		sc.evict()
	case 0:
		sc.want(func(w *worker.Request) { w.Remove = "its file is gone" })
	case 1, 2:
		sc.want(func(w *worker.Request) { w.Drain = "a drain" })
		sc.after(sc.upTo(20*time.Second), func() { sc.want(func(w *worker.Request) { w.Drain = "" }) })
	case 3:
		sc.want(func(w *worker.Request) {
			w.Written = w.Written.DeepCopy()
			w.Written.Labels = map[string]string{"edit": fmt.Sprint(sc.steps)}
		})
	case 4, 5:
		sc.crash()
	case 6:
		sc.restartAgent()
	case 7, 8:
		sc.reboot()
	case 9:
		sc.loseSandbox(sc.chance(0.5))
	default:
		sc.disk.fault = pick(sc.random, diskFull, diskFull, nothingSaves)
		sc.log("%s", sc.disk.fault)
		sc.after(sc.upTo(20*time.Second), func() { sc.log("there is room again"); sc.disk.fault = "" })
	}
}

func (sc *scenario) runUntil(goal string, reached func() bool) {
	limit := sc.now() + settleLimit
	alarm := time.NewTimer(settleLimit)
	defer alarm.Stop()
	for sc.failure == "" && !reached() {
		if sc.steps++; sc.now() >= limit || sc.steps > stepLimit {
			sc.fail("settling", "%s never came", goal)
			return
		}
		next := limit
		if len(sc.queue) > 0 {
			next = min(next, sc.queue[0].at)
		}
		if next > sc.now() {
			alarm.Reset(next - sc.now())
			sc.sleep(alarm.C)
		} else {
			do := sc.queue[0].do
			sc.queue = sc.queue[1:]
			do()
		}
		if sc.chance(sc.crashRate / 3) {
			sc.crash()
		}
	}
}

func (sc *scenario) now() time.Duration { return time.Since(sc.began) }

func (sc *scenario) after(delay time.Duration, do func()) {
	at := sc.now() + delay
	i := len(sc.queue)
	for i > 0 && sc.queue[i-1].at > at {
		i--
	}
	sc.queue = slices.Insert(sc.queue, i, entry{at, do})
}

func (sc *scenario) log(format string, args ...any) {
	if sc.failure == "" {
		sc.lines = append(sc.lines, line{sc.now(), format, args})
	}
}

// fail keeps the first violation, since the later ones follow from it.
func (sc *scenario) fail(check, format string, args ...any) {
	if sc.failure == "" {
		message := check + ": " + fmt.Sprintf(format, args...)
		sc.log("VIOLATION of %s", message)
		sc.failure = message
	}
}

func (sc *scenario) String() string {
	var b strings.Builder
	spec, _ := yaml.Marshal(sc.request.Written.Spec)
	fmt.Fprintf(&b, "%s\nlongest back-off: %v\n\n", spec, sc.maxBackoff)
	for _, l := range sc.lines {
		fmt.Fprintf(&b, "%9.3f  %s\n", l.at.Seconds(), fmt.Sprintf(l.format, l.args...))
	}
	return b.String()
}

type random struct{ *rand.Rand }

func (r random) chance(p float64) bool { return r.Float64() < p }

func (r random) upTo(limit time.Duration) time.Duration {
	return time.Duration(r.Int64N(limit.Milliseconds()+1)) * time.Millisecond
}

// latency is often zero, so that many things happen at one instant.
func (r random) latency() time.Duration {
	return r.upTo(pick(r, 0, 0, 50*time.Millisecond, 50*time.Millisecond, 300*time.Millisecond, 1500*time.Millisecond))
}

func pick[T any](r random, options ...T) T { return options[r.IntN(len(options))] }
