package worker_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/pods/worker"
	"podherd/agent/internal/state/store"
	"podherd/lifecycle"
)

// agentProcess is one process of the agent. All that its worker does arrives in the inbox.
type agentProcess struct {
	*worker.Worker
	cancel  context.CancelFunc
	dead    chan struct{}
	inbox   chan request
	unread  []request
	calls   []*call // not yet answered
	exiting bool
}

type request struct {
	call *call
	save *save
}

type call struct {
	ctx    context.Context
	op     lifecycle.Op
	pod    *v1.Pod
	answer chan lifecycle.Fact
	result lifecycle.Fact // set while it is on its way to the agent
}

type save struct {
	pod     store.Pod
	durable bool
	answer  chan error
}

const (
	diskFull     = "the disk is full"
	nothingSaves = "the disk and the run folder are full"
)

type disk struct {
	fault         string
	live, durable *store.Pod
	// behind says that the live copy is out of date. Nothing is promised of a crash then.
	behind bool
}

func (d *disk) write(s *save) error {
	if d.behind = d.fault == nothingSaves; !d.behind && (d.fault == "" || !s.pod.Provisional) {
		d.live = &s.pod
	}
	if d.behind || s.durable && d.fault == diskFull {
		return errors.New(d.fault)
	}
	if s.durable {
		d.durable = &s.pod
	}
	return nil
}

func ask[T any](a *agentProcess, r request, answer chan T) (result T) {
	select {
	case a.inbox <- r:
	case <-a.dead:
	}
	select {
	case result = <-answer:
	case <-a.dead:
	}
	return result
}

func (sc *scenario) config(a *agentProcess) worker.Config {
	bootedAt := sc.bootedAt
	return worker.Config{
		NodeName: "node", MaxBackoff: sc.maxBackoff, Logger: slog.New(slog.DiscardHandler),
		Now: func() lifecycle.Instant { return lifecycle.Instant{Wall: time.Now(), Mono: time.Since(bootedAt)} },
		Do: func(ctx context.Context, job worker.Job) lifecycle.Fact {
			c := &call{ctx: ctx, op: job.Op, pod: job.Pod, answer: make(chan lifecycle.Fact, 1)}
			return ask(a, request{call: c}, c.answer)
		},
		Save: func(pod store.Pod, durable bool) error {
			s := &save{pod: pod, durable: durable, answer: make(chan error, 1)}
			return ask(a, request{save: s}, s.answer)
		},
		Publish: func(desired.Observed) {},
		Record:  func(*v1.Pod, lifecycle.Event) {},
	}
}

func (sc *scenario) startAgent() {
	if sc.agent != nil {
		return
	}
	sc.log("the agent starts")
	a := &agentProcess{dead: make(chan struct{}), inbox: make(chan request, 32)}
	lost := false
	if saved := cmp.Or(sc.disk.live, sc.disk.durable); saved == nil {
		a.Worker = worker.New(sc.config(a), store.Pod{UID: "uid", Created: time.Now(), Written: sc.request.Written, FromAPIServer: sc.fromAPIServer})
		sc.model.begin(sc.request.Written)
	} else {
		var err error
		a.Worker, err = worker.Restore(sc.config(a), store.Saved{Pod: *saved, Rebooted: sc.disk.live == nil}, func(*v1.Pod) bool {
			lost = !sc.sandbox
			return sc.sandbox
		})
		if err != nil {
			sc.fail("saved state", "%v in %s", err, saved.State)
			return
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	sc.agent, a.cancel = a, cancel
	a.SetRequest(sc.request)
	go func() {
		defer func() {
			if cause := recover(); cause != nil { // else the seed would be lost
				sc.fail("panic", "%v\n%s", cause, debug.Stack())
			}
		}()
		a.Run(ctx)
	}()
	sc.react(func() { sc.model.resumed(lost) })
}

func (sc *scenario) killAgent() {
	if a := sc.agent; a != nil {
		sc.agent = nil
		a.cancel()
		close(a.dead)
		synctest.Wait()
	}
}

func (sc *scenario) downtime() {
	sc.killAgent()
	sc.after(sc.upTo(pick(sc.random, 0, time.Second, time.Second, 5*time.Second, 20*time.Second)), sc.startAgent)
}

func (sc *scenario) crash() {
	if sc.agent != nil && !sc.disk.behind {
		sc.log("the agent crashes")
		sc.downtime()
	}
}

// restartAgent ends the agent in good order: it takes the result of a start that had its effect.
func (sc *scenario) restartAgent() {
	a := sc.agent
	if a == nil || sc.disk.behind || sc.disk.fault != "" {
		return
	}
	sc.log("the agent is asked to end")
	a.exiting = true
	a.cancel()
	var kept lifecycle.Fact
	for _, c := range a.calls {
		if c.op.Kind == lifecycle.Start && c.result != nil {
			kept = c.result
			sc.log("  ← %v", outcome{c.op, kept})
			c.answer <- kept
		} else {
			c.answer <- nil
		}
	}
	a.calls = nil
	sc.react(func() {
		if kept != nil {
			sc.model.gotResult(sc.model.starting, kept)
		}
	})
	sc.downtime()
}

func (sc *scenario) reboot() {
	sc.log("the power is cut")
	sc.downtime()
	sc.disk.live, sc.disk.behind, sc.request.Drain = nil, false, ""
	sc.machine = machine{processes: map[runID]*process{}, bootedAt: time.Now(), data: sc.data}
	sc.model.rebooted()
}

func (sc *scenario) evict() {
	if a := sc.agent; a != nil {
		fact := lifecycle.Evicted{MaxGrace: pick(sc.random, time.Second, 5*time.Second, time.Minute), NodePressure: sc.chance(0.5)}
		sc.log("an eviction, with at most %v", fact.MaxGrace)
		go func() { _, _ = a.Submit(context.Background(), fact) }() // fails if the pod has gone
		sc.react(func() { sc.model.evicted(fact.MaxGrace) })
	}
}

func (sc *scenario) want(change func(*worker.Request)) {
	before := sc.request
	if change(&sc.request); sc.request == before {
		return
	}
	sc.log("request: remove %q, drain %q, labels %v", sc.request.Remove, sc.request.Drain, sc.request.Written.Labels)
	if sc.agent != nil {
		sc.agent.SetRequest(sc.request)
		sc.react(func() {})
	}
}

// sleep returns at the alarm, or when a timer of the worker has made it do something.
func (sc *scenario) sleep(alarm <-chan time.Time) {
	a := sc.agent
	if a == nil {
		<-alarm
		return
	}
	select {
	case <-alarm:
	case r := <-a.inbox:
		a.unread = append(a.unread, r)
	}
	sc.model.checkNothingIsLate()
	sc.react(func() {})
}

// react lets the worker come to rest. Unless it crashes before it has saved
// what it just learnt, the model learns that too, and checks the new calls.
func (sc *scenario) react(learn func()) {
	a := sc.agent
	var newCalls []*call
	var synced, unsaved bool
	for first := true; ; first = false {
		s := a.collect(&newCalls)
		if s == nil {
			break
		}
		if first && !a.exiting && !sc.disk.behind && sc.chance(sc.crashRate) {
			sc.log("the agent crashes before a save")
			for _, c := range newCalls { // a worker that saves first has none
				sc.log("→ %v", opName(c.op))
				sc.jobs[c.op] = c.pod
				sc.perform(c.op, func(lifecycle.Fact) {})
			}
			sc.downtime()
			return
		}
		err := sc.disk.write(s)
		synced, unsaved = synced || s.durable && err == nil, unsaved || err != nil
		s.answer <- err
	}
	learn()
	sc.model.advance()
	if !a.exiting {
		sc.model.requested(sc.request)
		sc.model.checkReadiness(a.View().Pod)
	}
	for _, c := range newCalls {
		sc.log("→ %v", opName(c.op))
		sc.jobs[c.op] = c.pod
		sc.model.checkSettings(c.op, c.pod)
		sc.model.checkCall(c.op)
		a.calls = append(a.calls, c)
		sc.after(sc.latency(), func() { sc.serve(a, c) })
	}
	sc.model.saved(synced, unsaved)
}

// collect waits until the worker is blocked, and returns the save that blocks it, if any.
func (a *agentProcess) collect(calls *[]*call) (s *save) {
	synctest.Wait()
	for len(a.inbox) > 0 {
		a.unread = append(a.unread, <-a.inbox)
	}
	for _, r := range a.unread {
		if r.save != nil {
			s = r.save
		} else {
			*calls = append(*calls, r.call)
		}
	}
	a.unread = a.unread[:0]
	slices.SortFunc(*calls, func(a, b *call) int {
		return cmp.Or(cmp.Compare(a.op.Container, b.op.Container), cmp.Compare(a.op.Kind, b.op.Kind))
	})
	return s
}

// serve has a call take effect, and its result arrive a little later. The agent may die in between.
func (sc *scenario) serve(a *agentProcess, c *call) {
	if sc.agent != a {
		return
	}
	reply := func(fact lifecycle.Fact) {
		c.result = fact
		sc.after(sc.latency(), func() { sc.deliver(a, c) })
	}
	if c.ctx.Err() != nil {
		reply(lifecycle.Failed{Op: c.op, Message: "cancelled"})
	} else {
		sc.perform(c.op, reply)
	}
}

func (sc *scenario) deliver(a *agentProcess, c *call) {
	if sc.agent != a {
		return
	}
	a.calls = slices.DeleteFunc(a.calls, func(other *call) bool { return other == c })
	if c.ctx.Err() != nil {
		sc.log("  ← %v, no longer wanted", outcome{c.op, c.result})
		c.answer <- c.result
		sc.react(func() {})
		return
	}
	sc.log("  ← %v", outcome{c.op, c.result})
	c.answer <- c.result
	sc.react(func() { sc.model.gotResult(c.op, c.result) })
}

type opName lifecycle.Op

func (op opName) String() string {
	if op.Container == "" {
		return string(op.Kind)
	}
	return fmt.Sprintf("%s %v", op.Kind, runID{op.Container, op.Run})
}

type outcome struct {
	op   lifecycle.Op
	fact lifecycle.Fact
}

func (o outcome) String() string {
	switch f := o.fact.(type) {
	case lifecycle.Exited:
		return fmt.Sprintf("%v: code %d, shim died: %t", opName(o.op), f.Code, f.ShimDied)
	case lifecycle.Probed:
		return fmt.Sprintf("%v: %s", opName(o.op), [...]string{"passed", "warned", "failed", "errored"}[f.Outcome])
	default:
		return fmt.Sprintf("%v: %s", opName(o.op), fmt.Sprintf("%T", f)[len("lifecycle."):])
	}
}
