package task

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	tasktypes "github.com/containerd/containerd/api/types/task"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/early"
)

// Making a container takes four times as long as launching its process. So a pod's next containers are
// made while it waits for the one before. Each is launched only in its turn, and only if its spec would
// then be the same. Otherwise it is deleted and made again, as if nothing had been there.

// EarlyRequest asks for a container to be made before its turn.
type EarlyRequest struct {
	ID string
	// BuildSpec fails for a container that must wait for its turn.
	BuildSpec func(context.Context) (ContainerSpec, error)
	// DuringCreate runs while the container is made.
	DuringCreate func(context.Context)
	// AfterCreate follows BuildSpec, once the OCI runtime has no more work on the container.
	AfterCreate func()
	// Unused follows BuildSpec, unless [Tasks.Start] asks for the container first.
	Unused func()
}

// errStartsShim keeps a shared shim from getting the name of a container that may be deleted unused. Its Start could then find the name taken.
var errStartsShim = errors.New("a container that starts a shared shim waits for its turn")

// earlyTask is the outcome of an EarlyRequest.
type earlyTask struct {
	err     error
	summary []byte // of its spec
	pid     uint32
	labels  map[string]string
	// connection is the count of connections to containerd when it was begun.
	connection int64
}

// earlierAgent is an earlyTask's connection if this agent did not make it.
const earlierAgent = -1

// earlyMarker exists from before an early container has a task until that is accepted. Another agent does not trust it.
func (t *Tasks) earlyMarker(id string) string { return filepath.Join(t.dir(id), "early") }

// CreateEarly makes a pod's containers in the background and in order, unless it is busy with some already.
// It must not overlap a Start for the pod. Any failure only leaves the work to Start.
func (t *Tasks) CreateEarly(podUID string, requests []EarlyRequest) {
	ctx := context.WithoutCancel(t.ctx)
	var steps []early.Step[earlyTask]
	for _, req := range requests {
		if exists(t.dir(req.ID)) { // it has been tried, and may even run
			break
		}
		steps = append(steps, early.Step[earlyTask]{
			ID: req.ID,
			Do: func() (earlyTask, bool) {
				made := t.createEarly(ctx, req)
				return made, made.err == nil
			},
			Undo: func() {
				if t.undoEarly(req.ID) {
					req.Unused()
				}
			},
		})
	}
	t.early.Begin(podKey(podUID), steps)
}

// expireEarly gives the containers that an earlier agent made early no more time to wait than any other.
func (t *Tasks) expireEarly() {
	var pod string
	var steps []early.Step[earlyTask]
	containers, _ := os.ReadDir(t.Dir) // missing until the first
	for _, c := range containers {
		// A release that knows no such marker may have launched it.
		if id := c.Name(); exists(t.earlyMarker(id)) && !exists(t.launchMarker(id)) && cmp.Or(pod, podKeyOf(id)) == podKeyOf(id) {
			pod = podKeyOf(id)
			steps = append(steps, early.Step[earlyTask]{
				ID:   id,
				Do:   func() (earlyTask, bool) { return earlyTask{connection: earlierAgent}, true },
				Undo: func() { t.undoEarly(id) },
			})
		}
	}
	t.early.Begin(pod, steps)
}

// closeEarly leaves to the next agent what cannot be deleted in a moment.
func (t *Tasks) closeEarly() {
	ctx, cancel := context.WithTimeout(t.ctx, time.Second)
	defer cancel()
	_ = t.early.Close(ctx)
}

// undoEarly reports whether the container is gone. If not, its Start or the removal of its sandbox finds it.
func (t *Tasks) undoEarly(id string) bool {
	return t.Conn.Retry(t.ctx, func() error { return t.discardEarly(context.WithoutCancel(t.ctx), id) }) == nil
}

// StopEarly returns when nothing more is made or deleted for an earlier CreateEarly.
func (t *Tasks) StopEarly(ctx context.Context, podUID string) error {
	return t.early.Stop(ctx, podKey(podUID))
}

func (t *Tasks) createEarly(ctx context.Context, req EarlyRequest) (made earlyTask) {
	s := &starter{Tasks: t, req: Request{ID: req.ID, DuringCreate: req.DuringCreate}, beforeTurn: true}
	if made.err = errors.Join(t.ctx.Err(), t.recentTimeout(req.ID), t.loadShims(ctx)); made.err != nil {
		return made
	}
	spec, err := req.BuildSpec(ctx)
	made.connection = t.Conn.Connections()
	if made.err = err; err == nil {
		made.summary, made.err = spec.summary()
	}
	if made.err == nil {
		made.pid, made.err = s.create(ctx, spec)
		made.labels = s.result.Labels
		s.duringCreate.Wait()
	}
	if !daemon.IsShimTimeout(made.err) {
		req.AfterCreate()
	}
	return made
}

// launchEarly launches the container if it was made early and is still right. Otherwise
// it leaves none, or fails. After a crash of containerd or the agent, it leaves what is there as any interrupted start does.
func (s *starter) launchEarly(ctx context.Context) (launched bool, err error) {
	id := s.req.ID
	outcome := s.early.Take(id)
	if outcome == nil {
		return false, nil
	}
	connection := s.Conn.Connections()
	spec, err := s.req.BuildSpec(ctx) // while the create may still be under way
	var summary []byte
	if err == nil {
		summary, _ = spec.summary() // without one, the container is made again
	}
	made := outcome()
	if cmp.Or(made.connection, connection) != s.Conn.Connections() {
		s.interrupted = true
		return false, nil
	}
	if _, creating := errors.AsType[*LaunchError](made.err); creating && daemon.IsShimTimeout(made.err) {
		return false, made.err
	}
	if summary != nil && made.err == nil && bytes.Equal(summary, made.summary) {
		if process, err := s.processAtOnce(ctx, id, ""); daemon.IsShimTimeout(err) {
			return false, &LaunchError{fmt.Errorf("look up task: %w", err)}
		} else if process.GetStatus() == tasktypes.Status_CREATED && os.Remove(s.earlyMarker(id)) == nil {
			s.result = Started{Labels: made.labels, CreatedAt: time.Now()}
			defer s.wakeOOMWatch(id, made.pid)()
			return true, s.launch(ctx)
		}
	}
	return false, errors.Join(s.discardEarly(ctx, id), err)
}

// discardEarly also ends the pod's own shim if that is left with nothing: a create must not meet one that is exiting.
func (t *Tasks) discardEarly(ctx context.Context, id string) error {
	if !exists(t.earlyMarker(id)) {
		return nil
	}
	if err := t.delete(ctx, id); err != nil {
		return err
	}
	return t.changes.Do(ctx, podKeyOf(id), func() error {
		if t.hasSibling(id) || !t.Conn.SharesPIDs() {
			return nil
		}
		return terminate(t.ownShims(podKeyOf(id)))
	})
}

// hasSibling reports whether a container's pod has, or may have, another.
func (t *Tasks) hasSibling(id string) bool {
	containers, err := os.ReadDir(t.Dir)
	return err != nil || slices.ContainsFunc(containers, func(c os.DirEntry) bool { return c.Name() != id && podKeyOf(c.Name()) == podKeyOf(id) })
}

// summary is the same for two specs that make the same container now.
func (c ContainerSpec) summary() ([]byte, error) {
	sources, err := early.MountSources(c.OCI.Mounts)
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(struct {
		Spec    ContainerSpec
		Sources []early.Source
	}{c, sources}); err != nil {
		return nil, err
	}
	return hash.Sum(nil), nil
}
