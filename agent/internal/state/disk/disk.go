// Package disk keeps the node working while the disk that holds its state is
// full or read-only. It owns a reserve of blocks and inodes, which it gives up
// bit by bit to what must go on, and it says whether state can be saved.
//
// Calls block on the disk, but for [Guard.SaveFailed] and [Guard.Refresh]. Read [Guard] first.
package disk

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/diskspace"
)

var (
	// roomForStep is ample for a few pods' starts or removals at once.
	roomForStep = diskspace.Room{Bytes: 1 << 20, Inodes: 64}
	// roomForEdit is more, so that what a step leaves over does not make a full disk seem well.
	roomForEdit = diskspace.Room{Bytes: 2 << 20, Inodes: 128}
)

const (
	// checkPeriod is the pace while state cannot be saved or the reserve is short. A well disk is not polled.
	checkPeriod = 2 * time.Second
	// failureCounts is how long a failed save counts. It outlasts the pause before that is tried again.
	failureCounts = 3 * time.Second
	// refreshTimeout keeps a disk that hangs from holding up the API.
	refreshTimeout = time.Second
)

// Condition is the Node's condition that is true while state cannot be saved.
const Condition v1.NodeConditionType = "StateUnwritable"

// Config connects the guard to the rest of the agent.
type Config struct {
	StateDir     string
	SetCondition func(v1.NodeCondition)
	// Record records an event of the node.
	Record func(eventType, reason, message string)
	// Repaired is told when the reserve is whole again after some of it was used.
	Repaired func(what, message string)
	// Writable, if set, is called whenever the disk is found well.
	Writable func()
	Logger   *slog.Logger
}

// Guard is safe for concurrent use.
type Guard struct {
	cfg     Config
	reserve *reserve
	// makingRoom keeps steps that begin together from each giving up room for all.
	makingRoom sync.Mutex
	used       atomic.Bool // some of the reserve has been given up
	failure    atomic.Pointer[failure]
	woken      chan struct{}
	asked      chan chan struct{}

	// The rest belongs to Run.
	failing, growFailed bool
}

type failure struct {
	err error
	at  time.Time
}

// New finds the reserve that an earlier agent left.
func New(cfg Config) *Guard {
	return &Guard{cfg: cfg, reserve: openReserve(filepath.Join(cfg.StateDir, "reserve")), woken: make(chan struct{}, 1), asked: make(chan chan struct{})}
}

// MakeRoom gives up as much of the reserve as one step of a pod needs, if the disk is full.
func (g *Guard) MakeRoom(forRemoval bool) {
	if disk, err := diskspace.Of(g.cfg.StateDir); err != nil || disk.FreeForRoot.Holds(roomForStep) {
		return
	}
	defer g.wake()
	g.makingRoom.Lock()
	defer g.makingRoom.Unlock()
	disk, err := diskspace.Of(g.cfg.StateDir)
	if err != nil {
		return
	}
	// The files are counted beforehand, since a writer may take the room as fast as it is made.
	for free := disk.FreeForRoot; !free.Holds(roomForStep); {
		size, ok := g.reserve.shrink(forRemoval)
		if !ok {
			return
		}
		free = diskspace.Room{Bytes: min(free.Bytes, roomForStep.Bytes) + size, Inodes: min(free.Inodes, roomForStep.Inodes) + 1}
		g.used.Store(true)
	}
}

// CheckRoom fails, with the cause, unless there is room to save an edit and to start a pod from it.
func (g *Guard) CheckRoom() error {
	err := g.check()
	if err != nil {
		g.wake()
	}
	return err
}

// CheckRoomIn is [Guard.CheckRoom] for another program's folder. It fails only for a full or read-only disk.
func CheckRoomIn(dir string) error {
	if err := probe(dir, roomForEdit); diskspace.IsFull(err) || diskspace.IsReadOnly(err) {
		return fmt.Errorf("%s: %w", dir, err)
	}
	return nil
}

func (g *Guard) check() error {
	if err := probe(g.cfg.StateDir, roomForEdit); err != nil {
		return fmt.Errorf("%s: %w", g.cfg.StateDir, err)
	}
	return nil
}

// SaveFailed tells of state that could not be saved.
func (g *Guard) SaveFailed(err error) {
	if last := g.failure.Swap(&failure{err, time.Now()}); last == nil || time.Since(last.at) > failureCounts {
		g.wake()
	}
}

// Refresh brings the condition up to date, since a disk can fill while nothing is being saved.
func (g *Guard) Refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	done := make(chan struct{})
	select {
	case g.asked <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// RefreshIfInDoubt is for callers that come often. It spares a disk that looks well the write with which [Guard.Refresh] tries it.
func (g *Guard) RefreshIfInDoubt(ctx context.Context) {
	if !looksWritable(g.cfg.StateDir, roomForEdit) {
		g.Refresh(ctx)
	}
}

func (g *Guard) wake() {
	select {
	case g.woken <- struct{}{}:
	default:
	}
}

// Run keeps the condition true to the disk, and the reserve whole, until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	for done := make(chan struct{}); ; {
		g.report()
		close(done)
		var again <-chan time.Time
		if g.failing || !g.refill(ctx) {
			again = time.After(checkPeriod)
		}
		done = make(chan struct{})
		select {
		case <-ctx.Done():
			return
		case done = <-g.asked:
		case <-g.woken:
		case <-again:
		}
	}
}

func (g *Guard) report() {
	err := g.check()
	if last := g.failure.Load(); err == nil && last != nil && time.Since(last.at) <= failureCounts {
		err = last.err
	}
	condition := conditionOf(err)
	g.cfg.SetCondition(condition)
	switch {
	case err != nil && !g.failing:
		g.cfg.Logger.Warn("cannot save state; pods keep running, and edits wait", "reason", err)
		g.cfg.Record(v1.EventTypeWarning, string(Condition), condition.Message)
	case err == nil && g.failing:
		g.cfg.Logger.Info("state can be saved again")
		g.cfg.Record(v1.EventTypeNormal, condition.Reason, condition.Message)
	}
	if g.failing = err != nil; !g.failing && g.cfg.Writable != nil {
		g.cfg.Writable()
	}
}

func conditionOf(err error) v1.NodeCondition {
	reason, advice := "WriteFailed", "check the disk"
	switch {
	case err == nil:
		return v1.NodeCondition{Type: Condition, Status: v1.ConditionFalse, Reason: "StateWritable", Message: "state can be saved"}
	case diskspace.IsFull(err):
		reason, advice = "DiskFull", "free some room, or remove the pod that fills the disk"
	case diskspace.IsReadOnly(err):
		reason, advice = "DiskReadOnly", "check the disk, and mount it read-write"
	}
	return v1.NodeCondition{Type: Condition, Status: v1.ConditionTrue, Reason: reason, Message: fmt.Sprintf("state cannot be saved, so edits wait (%v); %s", err, advice)}
}

// refill reports whether the reserve is whole.
func (g *Guard) refill(ctx context.Context) (complete bool) {
	for grown := true; grown && ctx.Err() == nil; {
		disk, err := diskspace.Of(g.cfg.StateDir)
		if grown = false; err == nil {
			grown, complete, err = g.reserve.grow(disk)
		}
		if err != nil && !g.growFailed {
			g.cfg.Logger.Warn("cannot set room aside for a full disk; that will be retried", "reason", err)
		}
		g.growFailed = err != nil
	}
	if complete && g.used.Swap(false) {
		g.cfg.Repaired("disk-reserve", "The reserve for a full disk was used, and has been refilled")
	}
	return complete
}
