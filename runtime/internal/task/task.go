// Package task runs containers through containerd: create and start, wait,
// signal, exec and delete. Read [Tasks] first.
//
// Every call is safe to repeat after a crash of the agent or of containerd,
// and waits for a containerd that does not answer. The caller runs at most
// one Start or Delete at a time for each pod, since its containers share a shim.
//
// Ids come from [ID] or [OldID]. For a shim that does not answer, see unresponsive.go.
// For containers that are made before their turn, see early.go.
// For shims that several pods share, see choice.go, then shimtable.go and busy.go.
package task

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/errdefs"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/early"
	"podherd/runtime/internal/keylock"
)

// Config says how containers are run.
type Config struct {
	Conn *daemon.Conn
	// Dir holds a folder of FIFOs and marker files for each container, until reboot.
	Dir string
	// RuncRoot is where runc keeps its state.
	RuncRoot      string
	SystemdCgroup bool
	Sharing       Sharing
}

// Tasks is safe for concurrent use.
type Tasks struct {
	Config
	events       eventCache
	slots        sync.Map      // the folders of the probe execs that are in use
	shimWaits    sync.Map      // the ids of the containers whose shims are being asked
	rootfses     sync.Map      // the parent of each root filesystem that waits for its container, by id
	shimTimeouts sync.Map      // the timedOut of each pod, by podKey
	changes      keylock.Locks // by podKey: held while a task is made or deleted, since a shim quits with its last one
	early        early.Worker[earlyTask]
	preparing    keylock.Locks // by id: held while a root filesystem is made
	stopping     sync.Map      // the pods that are in a grace period, by podKey
	retries      keylock.Locks // by id: held while postponed records are deleted
	postponed    chan struct{} // wakes retryPostponed
	table        shimTable
	shimsLoaded  atomic.Bool   // the table has what an earlier agent left
	loading      keylock.Locks // held while that is read
	background   sync.WaitGroup
	ctx          context.Context // ends at Close
	cancel       context.CancelFunc
}

// Open starts to watch containerd's events.
func Open(cfg Config) *Tasks {
	t := &Tasks{Config: cfg, events: newEventCache(), postponed: make(chan struct{}, 1)}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.background.Go(t.watchEvents)
	t.background.Go(t.retryPostponed)
	t.openOrphanedFIFOs()
	t.endOrphanedSessions()
	t.expireEarly()
	return t
}

// Close leaves all containers running.
func (t *Tasks) Close() {
	t.closeEarly()
	t.cancel()
	t.background.Wait()
}

func (t *Tasks) dir(id string) string { return filepath.Join(t.Dir, id) }

// process returns nil if containerd is sure that there is none. An empty
// execID means the container's main process.
func (t *Tasks) process(ctx context.Context, id, execID string) (*tasktypes.Process, error) {
	ctx, cancel := t.Conn.WithTimeout(ctx, "Tasks/Get", daemon.CallTimeout)
	defer cancel()
	for {
		found, err := t.Conn.TaskService().Get(ctx, &tasksapi.GetRequest{ContainerID: id, ExecID: execID})
		if err = daemon.Native(err); errdefs.IsNotFound(err) {
			return nil, nil
		}
		// containerd gives a shim only 2 s, and then says one of these.
		if silent := errdefs.IsDeadlineExceeded(err) || err == nil && found.GetProcess().GetStatus() == tasktypes.Status_UNKNOWN; !silent {
			return found.GetProcess(), err
		}
		if err := daemon.Sleep(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// processAtOnce is process with the short timeout of [Tasks.askShim].
func (t *Tasks) processAtOnce(ctx context.Context, id, execID string) (process *tasktypes.Process, err error) {
	err = t.askShim(ctx, id, "Tasks/Get", func(ctx context.Context) (err error) {
		process, err = t.process(ctx, id, execID)
		return err
	})
	return process, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
