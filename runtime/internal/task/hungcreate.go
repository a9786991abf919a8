package task

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/procs"
)

// While the OCI runtime makes a container, a shim of containerd 1.6 serves no other pod. A deadline on
// the call would also end the creates that only wait behind that one. So the agent ends the runtime itself.

// createPoll is the time between two looks for the runtime of a create that takes long.
const createPoll = 2 * time.Second

func (t *Tasks) isCreating(id string) (creating bool) {
	t.table.read(id, func(s *sharedShim) { creating = s.tasks[id] == taskCreating })
	return creating
}

// findCreate finds the OCI runtime that is making a container in a shared shim.
func (t *Tasks) findCreate(id string) []int {
	var program string
	if !t.table.read(id, func(s *sharedShim) { program = filepath.Base(cmp.Or(s.program, "runc")) }) {
		return nil
	}
	return procs.Find(program, func(args procs.Args) bool { return slices.Contains(args, "create") && slices.Contains(args, id) })
}

// endCreateIfHung watches the create of a container that joins a shim. If it ends that, the next try gets a shim of its own, and the usual time.
func (t *Tasks) endCreateIfHung(id string) {
	var runtime []int
	for len(runtime) == 0 {
		if daemon.Sleep(t.ctx, createPoll) != nil || !t.isCreating(id) {
			return
		}
		runtime = t.findCreate(id)
	}
	busy := busyWithRuntime(runtime)
	patience, cancel := withPatience(t.ctx, hungAfter, func() bool { return t.isCreating(id) && busy() })
	defer cancel()
	<-patience.Done()
	if t.ctx.Err() == nil && slices.Contains(t.findCreate(id), runtime[0]) {
		_ = os.WriteFile(t.createTimeoutMarker(id), nil, 0o600) // without it the start fails, and the next one may share again
		t.endCreate(id)
	}
}

// endAbandonedCreate is for a container that has no task. Its create may go on in the shim, although its caller has timed out or died.
func (t *Tasks) endAbandonedCreate(ctx context.Context, id string) {
	for began := time.Now(); len(t.findCreate(id)) > 0 && daemon.Sleep(ctx, lookInterval) == nil; {
		if time.Since(began) > repeatedShimTimeout { // one that ends by itself leaves less behind
			t.endCreate(id)
			return
		}
	}
}

func (t *Tasks) endCreate(id string) {
	t.Conn.Logger.Warn("ending a create that hangs in a shared shim", "container", id)
	for _, pid := range procs.WithDescendants(t.findCreate(id)) {
		_ = syscall.Kill(pid, syscall.SIGKILL) // if it survives, the call times out and says so
	}
}
