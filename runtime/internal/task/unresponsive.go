package task

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/procs"
	"podherd/runtime/internal/volumes"
)

// A pod must stop even if its shim is frozen or deadlocked. Signals then go
// straight to its processes, and their exits are read from /proc. Neither does
// harm if the shim was only slow, so the timeouts here can be short. Killing the
// shim ends every pod in it, and is left to [Tasks.ForceDelete].
const (
	shimTimeout = 10 * time.Second
	// For shimTimeoutMemory after a timeout, a shim gets only repeatedShimTimeout.
	// Otherwise each step of a stop would wait the whole time again.
	repeatedShimTimeout = 2 * time.Second
	shimTimeoutMemory   = time.Minute
)

// timedOut is the last time that a pod's shim was silent for all of shimTimeout.
type timedOut struct {
	at  time.Time
	err error
}

// recentTimeout returns the error of the container's shim, if that has lately timed out and not answered since.
func (t *Tasks) recentTimeout(id string) error {
	found, _ := t.shimTimeouts.Load(podKeyOf(id))
	if last, ok := found.(timedOut); ok && time.Since(last.at) < shimTimeoutMemory {
		return last.err
	}
	return nil
}

// askShim makes a call that a healthy shim answers at once.
func (t *Tasks) askShim(ctx context.Context, id, name string, call func(context.Context) error) error {
	timeout, recent := shimTimeout, t.recentTimeout(id)
	if !t.seesProcesses(id) { // there is no harmless way around this shim
		timeout = daemon.CallTimeout
	} else if recent != nil {
		timeout = repeatedShimTimeout
	}
	ctx, cancel := t.Conn.WithTimeout(ctx, name, timeout)
	defer cancel()
	err := daemon.OrTimeout(ctx, call(ctx))
	if daemon.IsShimTimeout(err) && recent == nil {
		t.shimTimeouts.Store(podKeyOf(id), timedOut{time.Now(), err})
	} else if ctx.Err() == nil {
		t.shimTimeouts.Delete(podKeyOf(id))
		t.table.update(id, func(s *sharedShim) { s.blockedSince = time.Time{} })
	}
	return err
}

// killShimIfSilent guards a start that is taken up again, until stop is called. A shim that was itself starting when containerd
// died can wait for ever to open its log, while its socket takes the pod's requests. It is killed once, and only if the pod has no other container.
func (s *starter) killShimIfSilent() (stop func()) {
	id := s.req.ID
	timer := time.AfterFunc(2*shimTimeout, func() {
		if !s.seesProcesses(id) || s.hasSibling(id) {
			return
		}
		if may, _ := s.MayKillShim(s.ctx, id); may && !s.killedShim.Swap(true) {
			s.Conn.Logger.Warn("killing a shim that does not answer after an interrupted start", "container", id)
			_ = s.killShimOf(id) // if it survives, the call under way times out and says so
		}
	})
	return func() { timer.Stop() }
}

// seesProcesses reports whether the ids of a container's processes are valid for the agent.
func (t *Tasks) seesProcesses(id string) bool { return t.Conn.SharesPIDs() && !t.HasOtherShim(id) }

// isUnfindable reports whether an error of mainPID will last, unlike a lack of descriptors or memory.
func isUnfindable(err error) bool {
	_, systemError := errors.AsType[syscall.Errno](err)
	return err != nil && (!systemError || errors.Is(err, fs.ErrNotExist))
}

// mainPID finds a container's main process without its shim. It returns 0 once that has been reaped.
func (t *Tasks) mainPID(id string) (int, error) {
	if !t.seesProcesses(id) {
		return 0, errors.New("its processes are not visible to the agent")
	}
	bundle, err := t.bundle(id)
	if err != nil {
		return 0, err
	}
	text, err := os.ReadFile(filepath.Join(bundle, "init.pid"))
	if err != nil {
		return 0, err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil || !slices.Contains(t.shimsOf(id), procs.Parent(pid)) { // the number may be another's by now
		return 0, err
	}
	return pid, nil
}

// signalDirectly is [Tasks.Signal] for a container whose shim does not answer.
func (t *Tasks) signalDirectly(id string, signal syscall.Signal) (time.Time, error) {
	pid, err := t.mainPID(id)
	if shared, _ := t.table.lookUp(id); shared == "" && isUnfindable(err) && signal == syscall.SIGKILL && len(t.shimsOf(id)) > 0 {
		return time.Now(), t.killShimOf(id) // containerd then kills all that the shim held
	} else if err != nil {
		return time.Time{}, fmt.Errorf("cannot find the process: %w", err)
	}
	if _, ended := procs.ExitCode(pid); pid == 0 || ended {
		return time.Time{}, nil
	}
	return time.Now(), syscall.Kill(pid, signal)
}

// signalledMarker holds the last signal that a container was sent. Only from then on is its process watched.
func (t *Tasks) signalledMarker(id string) string { return filepath.Join(t.dir(id), "signalled") }

// unreportedExit waits until the container has ended and its shim fails to say so. It fails only if ctx ends.
func (t *Tasks) unreportedExit(ctx context.Context, id string, lastSignal syscall.Signal) (Exit, error) {
	var pid int
	for {
		if err := daemon.Sleep(ctx, time.Second); err != nil {
			return Exit{}, err
		}
		if t.loadShims(ctx) != nil {
			continue
		}
		var unknown error
		if pid == 0 {
			pid, unknown = t.mainPID(id)
		}
		at := time.Now()
		code, ended := procs.ExitCode(pid)
		gone := unknown == nil && procs.Parent(pid) == 0 || isUnfindable(unknown) && lastSignal == syscall.SIGKILL
		if !ended && !gone {
			continue
		}
		// A process can take long to exit, so a shim that answers is believed instead.
		if _, err := t.processAtOnce(ctx, id, ""); !daemon.IsShimTimeout(err) {
			continue
		}
		if ended {
			return Exit{Code: int32(code), At: at}, nil
		}
		return t.exitFromEvents(ctx, id), context.Cause(ctx)
	}
}

func (t *Tasks) createTimeoutMarker(id string) string {
	return filepath.Join(t.dir(id), "create-timed-out")
}

// removeLeftoverBundle removes containerd's folder for a task whose create timed out, or whose shared shim died. containerd tries
// only once. It fails if the OCI runtime still hangs in the rootfs, or if 5 s are too few for all of a shim's containers at once.
func (t *Tasks) removeLeftoverBundle(id string) error {
	if !exists(t.createTimeoutMarker(id)) && !t.table.knownDead(id) {
		return nil
	}
	bundle, err := t.leftoverBundle(id)
	if bundle == "" {
		return err
	}
	return volumes.RemoveTree(bundle)
}

// ForceDelete is Delete for a container whose shim does not answer. It kills
// that shim, and with it every container in it: ask [Tasks.MayKillShim] first.
func (t *Tasks) ForceDelete(ctx context.Context, id string) error {
	t.events.forget(id)
	if err := t.killShimOf(id); err != nil {
		return err
	}
	t.exitFromEvents(ctx, id) // sent when containerd has cleaned up after the shim
	return t.Delete(ctx, id)
}
