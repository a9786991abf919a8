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

// agent is one process of the agent. All that its worker does arrives in the inbox.
type agent struct {
	*worker.Worker
	cancel  context.CancelFunc
	dead    chan struct{}
	inbox   chan request
	unread  []request
	calls   []*call // not yet answered
	leaving bool
}

type request struct {
	call *call
	save *save
}

type call struct {
	ctx    context.Context
	op     lifecycle.Op
	answer chan lifecycle.Fact
	result lifecycle.Fact // set while it is on its way to the agent
}

type save struct {
	pod     store.Pod
	lasting bool
	answer  chan error
}

const (
	diskFull     = "the disk is full"
	nothingSaves = "the disk and the run folder are full"
)

type disk struct {
	fault         string
	live, lasting *store.Pod
	// behind says that the live copy is out of date. Nothing is promised of a crash then.
	behind bool
}

func (d *disk) write(s *save) error {
	if d.behind = d.fault == nothingSaves; !d.behind && (d.fault == "" || !s.pod.Provisional) {
		d.live = &s.pod
	}
	if d.behind || s.lasting && d.fault == diskFull {
		return errors.New(d.fault)
	}
	if s.lasting {
		d.lasting = &s.pod
	}
	return nil
}

func ask[T any](a *agent, r request, answer chan T) (result T) {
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

func (h *history) config(a *agent) worker.Config {
	bootedAt := h.bootedAt
	return worker.Config{
		NodeName: "node", MaxBackoff: h.maxBackoff, Logger: slog.New(slog.DiscardHandler),
		Now: func() lifecycle.Instant { return lifecycle.Instant{Wall: time.Now(), Mono: time.Since(bootedAt)} },
		Do: func(ctx context.Context, job worker.Job) lifecycle.Fact {
			c := &call{ctx: ctx, op: job.Op, answer: make(chan lifecycle.Fact, 1)}
			return ask(a, request{call: c}, c.answer)
		},
		Save: func(pod store.Pod, lasting bool) error {
			s := &save{pod: pod, lasting: lasting, answer: make(chan error, 1)}
			return ask(a, request{save: s}, s.answer)
		},
		Publish: func(desired.Observed) {},
		Record:  func(*v1.Pod, lifecycle.Event) {},
	}
}

func (h *history) startAgent() {
	if h.agent != nil {
		return
	}
	h.log("the agent starts")
	a := &agent{dead: make(chan struct{}), inbox: make(chan request, 32)}
	lost := false
	if saved := cmp.Or(h.disk.live, h.disk.lasting); saved == nil {
		a.Worker = worker.New(h.config(a), store.Pod{UID: "uid", Created: time.Now(), Written: h.request.Written})
	} else {
		var err error
		a.Worker, err = worker.Restore(h.config(a), store.Saved{Pod: *saved, Rebooted: h.disk.live == nil}, func(*v1.Pod) bool {
			lost = !h.sandbox
			return h.sandbox
		})
		if err != nil {
			h.fail("saved state", "%v in %s", err, saved.State)
			return
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	h.agent, a.cancel = a, cancel
	a.SetRequest(h.request)
	go func() {
		defer func() {
			if cause := recover(); cause != nil { // else the seed would be lost
				h.fail("panic", "%v\n%s", cause, debug.Stack())
			}
		}()
		a.Run(ctx)
	}()
	h.react(func() { h.oracle.resumed(lost) })
}

func (h *history) killAgent() {
	if a := h.agent; a != nil {
		h.agent = nil
		a.cancel()
		close(a.dead)
		synctest.Wait()
	}
}

func (h *history) downtime() {
	h.killAgent()
	h.after(h.upTo(pick(h.dice, 0, time.Second, time.Second, 5*time.Second, 20*time.Second)), h.startAgent)
}

func (h *history) crash() {
	if h.agent != nil && !h.disk.behind {
		h.log("the agent crashes")
		h.downtime()
	}
}

// restartAgent ends the agent in good order: it takes the result of a start that had its effect.
func (h *history) restartAgent() {
	a := h.agent
	if a == nil || h.disk.behind || h.disk.fault != "" {
		return
	}
	h.log("the agent is asked to end")
	a.leaving = true
	a.cancel()
	var kept lifecycle.Fact
	for _, c := range a.calls {
		if c.op.Kind == lifecycle.Start && c.result != nil {
			kept = c.result
			h.log("  ← %v", outcome{c.op, kept})
			c.answer <- kept
		} else {
			c.answer <- nil
		}
	}
	a.calls = nil
	h.react(func() {
		if kept != nil {
			h.oracle.told(h.oracle.starting, kept)
		}
	})
	h.downtime()
}

func (h *history) reboot() {
	h.log("the power is cut")
	h.downtime()
	h.disk.live, h.disk.behind, h.request.Drain = nil, false, ""
	h.machine = machine{processes: map[runID]*process{}, bootedAt: time.Now(), data: h.data}
	h.oracle.rebooted()
}

func (h *history) want(change func(*worker.Request)) {
	before := h.request
	if change(&h.request); h.request == before {
		return
	}
	h.log("request: remove %q, drain %q, labels %v", h.request.Remove, h.request.Drain, h.request.Written.Labels)
	if h.agent != nil {
		h.agent.SetRequest(h.request)
		h.react(func() {})
	}
}

// sleep returns at the alarm, or when a timer of the worker has made it do something.
func (h *history) sleep(alarm <-chan time.Time) {
	a := h.agent
	if a == nil {
		<-alarm
		return
	}
	select {
	case <-alarm:
	case r := <-a.inbox:
		a.unread = append(a.unread, r)
	}
	h.oracle.checkNothingIsLate()
	h.react(func() {})
}

// react lets the worker come to rest. Unless it crashes before it has saved
// what it just learnt, the oracle learns that too, and judges the new calls.
func (h *history) react(learn func()) {
	a := h.agent
	var fresh []*call
	var synced, unsaved bool
	for first := true; ; first = false {
		s := a.collect(&fresh)
		if s == nil {
			break
		}
		if first && !a.leaving && !h.disk.behind && h.chance(h.crashRate) {
			h.log("the agent crashes before a save")
			for _, c := range fresh { // a worker that saves first has none
				h.log("→ %v", named(c.op))
				h.perform(c.op, func(lifecycle.Fact) {})
			}
			h.downtime()
			return
		}
		err := h.disk.write(s)
		synced, unsaved = synced || s.lasting && err == nil, unsaved || err != nil
		s.answer <- err
	}
	learn()
	h.oracle.advance()
	if !a.leaving {
		h.oracle.requested(h.request)
		h.oracle.checkReadiness(a.View().Pod)
	}
	for _, c := range fresh {
		h.log("→ %v", named(c.op))
		h.oracle.asked(c.op)
		a.calls = append(a.calls, c)
		h.after(h.latency(), func() { h.serve(a, c) })
	}
	h.oracle.saved(synced, unsaved)
}

// collect waits until the worker is blocked, and returns the save that blocks it, if any.
func (a *agent) collect(calls *[]*call) (s *save) {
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
func (h *history) serve(a *agent, c *call) {
	if h.agent != a {
		return
	}
	reply := func(fact lifecycle.Fact) {
		c.result = fact
		h.after(h.latency(), func() { h.deliver(a, c) })
	}
	if c.ctx.Err() != nil {
		reply(lifecycle.Failed{Op: c.op, Message: "cancelled"})
	} else {
		h.perform(c.op, reply)
	}
}

func (h *history) deliver(a *agent, c *call) {
	if h.agent != a {
		return
	}
	a.calls = slices.DeleteFunc(a.calls, func(other *call) bool { return other == c })
	if c.ctx.Err() != nil {
		h.log("  ← %v, no longer wanted", outcome{c.op, c.result})
		c.answer <- c.result
		h.react(func() {})
		return
	}
	h.log("  ← %v", outcome{c.op, c.result})
	c.answer <- c.result
	h.react(func() { h.oracle.told(c.op, c.result) })
}

type named lifecycle.Op

func (op named) String() string {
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
		return fmt.Sprintf("%v: code %d, shim died: %t", named(o.op), f.Code, f.ShimDied)
	case lifecycle.Probed:
		return fmt.Sprintf("%v: %s", named(o.op), [...]string{"passed", "warned", "failed", "errored"}[f.Outcome])
	default:
		return fmt.Sprintf("%v: %s", named(o.op), fmt.Sprintf("%T", f)[len("lifecycle."):])
	}
}
