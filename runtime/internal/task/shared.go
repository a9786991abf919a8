package task

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/procs"
)

const (
	// groupAnnotation gives containers with the same value the same shim.
	groupAnnotation = "io.containerd.runc.v2.group"
	// shimLabel names a container's shared shim. Like all labels, it is a stored format.
	shimLabel = "podherd/shim"
)

// loadShims reads from containerd, once, which shim each container has.
func (t *Tasks) loadShims(ctx context.Context) error {
	if t.shimsLoaded.Load() {
		return nil
	}
	return t.loading.Do(ctx, "", func() error {
		if t.shimsLoaded.Load() {
			return nil
		}
		records, err := t.Conn.ContainerService().List(ctx, fmt.Sprintf("labels.%q==%q", daemon.OwnerLabel, t.Conn.Owner))
		if err != nil {
			return fmt.Errorf("list containers: %w", err)
		}
		shims := sync.OnceValue(findShims)
		for _, record := range records {
			if exists(t.postponedMarker(record.ID)) {
				continue
			}
			t.table.add(record.ID, record.Labels[shimLabel], programOf(record), taskUnknown)
			if exists(filepath.Join(t.runcState(), record.ID)) {
				t.taskMadeAmong(record.ID, shims)
			}
		}
		t.shimsLoaded.Store(true)
		return nil
	})
}

// chooseShim writes a container's shim into its spec, and reports whether that one runs already.
// The caller must follow it with createEnded.
func (t *Tasks) chooseShim(ctx context.Context, id string, spec ContainerSpec) (joins bool, err error) {
	a := t.applicantFor(id, spec)
	a.mayShare = a.mayShare && t.Conn.SharesPIDs()
	for {
		if err := t.leaveShim(id); err != nil { // that of an earlier try
			return false, err
		}
		chosen, err := t.table.place(ctx, t.Sharing, a)
		name, _ := t.table.lookUp(id)
		joins = chosen == joinShim || chosen == stayInShim
		switch {
		case err != nil || chosen == useOwnShim:
			return false, err
		case chosen == nameTaken:
			return false, errors.New("the shim of an earlier try is still being cleaned up")
		case chosen == noRoom: // this uses up the run, and the next has another name
			return false, &LaunchError{errors.New("the shared containerd shim that an earlier container of this name started is full")}
		case joins && t.hasDied(id):
		case chosen == joinShim && !t.mayJoin(ctx, id):
		default:
			if joins {
				t.background.Go(func() { t.endCreateIfHung(id) })
			} else {
				t.background.Go(func() { t.excuseSlowStart(id) })
			}
			spec.OCI.Annotations[groupAnnotation], spec.Labels[shimLabel] = name, name
			return joins, nil
		}
	}
}

// applicantFor asks anew for each container whether its pod may share, since a resize can change that.
func (t *Tasks) applicantFor(id string, spec ContainerSpec) applicant {
	a := applicant{id: id, program: spec.Handler.Program}
	if unshared, _ := t.table.find(podKeyOf(id)); !unshared && t.Sharing.PodsPerShim > 1 && spec.MayShare != nil {
		a.unshared = !spec.MayShare()
		a.mayShare = !a.unshared && spec.Handler.IsKnown()
	}
	return a
}

// hasDied looks whether the shared shim that a container was given is gone.
func (t *Tasks) hasDied(id string) bool {
	name, process := t.table.lookUp(id)
	if slices.ContainsFunc(process.pids, func(pid int) bool { return procs.Is(pid, shimProgram, t.isSharedShim(name)) }) {
		return false
	}
	return t.table.update(id, func(s *sharedShim) {
		delete(s.tasks, id) // it is not among those that died with it
		s.died()
		s.tasks[id] = taskUnknown
	})
}

// lostShim reports whether a shim went while a container was joining it, or the agent ended the create. Even a
// create that succeeded is of no use after the first: it has started a shim that cannot be found by its name.
func (t *Tasks) lostShim(ctx context.Context, id string, createErr error) bool {
	_, process := t.table.lookUp(id)
	return t.hasDied(id) || createErr != nil && !daemon.IsShimTimeout(createErr) && (exists(t.createTimeoutMarker(id)) || !process.answers(ctx))
}

// taskMade records that a container's shim holds its task, which lets others join.
func (t *Tasks) taskMade(id string) { t.taskMadeAmong(id, findShims) }

// findShims looks at every process of the node.
func findShims() []int { return procs.Find(shimProgram, func(procs.Args) bool { return true }) }

func (t *Tasks) taskMadeAmong(id string, shims func() []int) {
	name, process := t.table.lookUp(id)
	if name != "" && process.socket == "" {
		process.pids = slices.DeleteFunc(slices.Clone(shims()), func(pid int) bool { return !procs.Is(pid, shimProgram, t.isSharedShim(name)) })
		process.socket, _ = shimSocket(t.runcState(), id) // without it the shim counts as silent, and nobody joins
	}
	t.table.update(id, func(s *sharedShim) {
		s.tasks[id], s.process = taskHeld, process
		s.madeAt, s.silentAt = time.Now(), time.Time{}
	})
}

func (t *Tasks) createEnded(id string) {
	t.table.update(id, func(s *sharedShim) {
		if s.tasks[id] == taskCreating {
			s.tasks[id] = taskUnknown
		}
	})
}

// leaveShim is for a container that has no task. After a shared shim's last one, it
// removes what is left. The shim quits by itself, unless a create or delete was interrupted.
func (t *Tasks) leaveShim(id string) error {
	if name, _ := t.table.lookUp(id); name != "" && exists(t.createTimeoutMarker(id)) {
		t.table.setApart(id) // or each try would block another shim
	}
	name := t.table.remove(id)
	if name == "" {
		return nil
	}
	defer t.removeShimSocket(name)
	return terminate(procs.Find(shimProgram, t.isSharedShim(name)))
}

// isSharedShim leaves out the short runs of the same program with which containerd starts a shim, and cleans up after a task.
func (t *Tasks) isSharedShim(name string) func(procs.Args) bool {
	return func(args procs.Args) bool {
		return args.Value("-namespace") == t.Conn.Namespace && args.Value("-id") == name &&
			!slices.ContainsFunc(args[max(0, len(args)-2):], func(word string) bool { return word == "start" || word == "delete" })
	}
}
