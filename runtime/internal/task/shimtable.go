package task

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// taskState is what a shared shim has of a container.
type taskState int

const (
	taskUnknown taskState = iota // its create failed or was interrupted
	taskCreating
	taskHeld
	taskDeleting
)

// sharedShim is one process from its start to its end. It is named after its first container, as its
// command line is. So a later shim has another socket, and cannot meet one that is still exiting.
type sharedShim struct {
	name, program string
	tasks         map[string]taskState // by container id
	process       shimProcess

	began        time.Time            // or when it was last seen busy with its first container
	madeAt       time.Time            // when it last made a task
	joining      map[string]bool      // the containers that have had their turn to be made
	hungAt       map[string]time.Time // when a launch last hung, by container id
	silentAt     time.Time            // when it last failed to answer
	blockedSince time.Time            // when a delete first wanted it killed
	podsAtDeath  int                  // zero until it is known to have died
	killed       bool                 // by the agent
}

// shimProcess is empty until the shim's first task is made.
type shimProcess struct {
	pids   []int
	socket string
}

func (s *sharedShim) count(state taskState) (n int) {
	for _, other := range s.tasks {
		if other == state {
			n++
		}
	}
	return n
}

// pods returns a set of podKeys.
func (s *sharedShim) pods() map[string]bool {
	pods := map[string]bool{}
	for id := range s.tasks {
		pods[podKeyOf(id)] = true
	}
	return pods
}

func (s *sharedShim) died() {
	if s.podsAtDeath == 0 {
		s.podsAtDeath = len(s.pods())
	}
}

func (s *sharedShim) isSilent() bool { return time.Since(s.silentAt) < shimTimeoutMemory }

func (s *sharedShim) candidateFor(id string) candidate {
	pods := s.pods()
	c := candidate{
		name: s.name, program: s.program, pods: len(pods), hasPod: pods[podKeyOf(id)],
		creating: s.count(taskCreating), silent: s.isSilent(),
	}
	switch {
	case s.podsAtDeath > 0:
	case s.count(taskHeld) > 0:
		c.state = shimOpen
	case s.tasks[s.name] == taskCreating && time.Since(s.began) < shimTimeout: // nobody waits longer for it
		c.state = shimStarting
	}
	return c
}

// shimTable says which shim each container has. A shim quits when a delete leaves it with no task, even
// during a create. So only one that holds a task is joined, and the delete of its last task waits for those that are joining.
type shimTable struct {
	mu       sync.Mutex
	unshared map[string]bool        // the pods with a shim of their own, by podKey
	shims    map[string]*sharedShim // by name
	byID     map[string]*sharedShim
	changed  chan struct{} // nil while nobody waits
}

// await calls done under the lock, after each change and each second, until it returns true.
func (t *shimTable) await(ctx context.Context, done func() bool) error {
	for {
		t.mu.Lock()
		if done() {
			t.mu.Unlock()
			return nil
		}
		if t.changed == nil {
			t.changed = make(chan struct{})
		}
		changed := t.changed
		t.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(time.Second):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// update calls change under the lock if the container's shim is a shared one, and reports whether it is.
func (t *shimTable) update(id string, change func(*sharedShim)) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	shim := t.byID[id]
	if shim == nil {
		return false
	}
	change(shim)
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
	return true
}

// read is update for a function that changes nothing.
func (t *shimTable) read(id string, look func(*sharedShim)) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	shim := t.byID[id]
	if shim != nil {
		look(shim)
	}
	return shim != nil
}

// lookUp returns no name for a container whose shim is its pod's own.
func (t *shimTable) lookUp(id string) (name string, process shimProcess) {
	t.read(id, func(s *sharedShim) { name, process = s.name, s.process })
	return name, process
}

// setApart gives a shim of their own to the next containers of a pod that has held up a shared one.
func (t *shimTable) setApart(id string) {
	t.update(id, func(*sharedShim) { t.unshared[podKeyOf(id)] = true })
}

// knownDead reports whether a container's shim is a shared one that has died.
func (t *shimTable) knownDead(id string) (dead bool) {
	t.read(id, func(s *sharedShim) { dead = s.podsAtDeath > 0 })
	return dead
}

func (t *shimTable) isShared(name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.shims[name] != nil
}

// find returns whether a pod has a shim of its own, and its containers in shared ones.
func (t *shimTable) find(pod string) (unshared bool, ids []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.unshared[pod], slices.DeleteFunc(slices.Collect(maps.Keys(t.byID)), func(id string) bool { return podKeyOf(id) != pod })
}

// add records a container's shim. No name means its pod's own.
func (t *shimTable) add(id, name, program string, state taskState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addLocked(id, name, program, state)
}

func (t *shimTable) addLocked(id, name, program string, state taskState) {
	if t.shims == nil {
		t.unshared, t.shims, t.byID = map[string]bool{}, map[string]*sharedShim{}, map[string]*sharedShim{}
	}
	if name == "" {
		t.unshared[podKeyOf(id)] = true
		return
	}
	if t.shims[name] == nil {
		t.shims[name] = &sharedShim{
			name: name, program: program, began: time.Now(),
			tasks: map[string]taskState{}, hungAt: map[string]time.Time{}, joining: map[string]bool{},
		}
	}
	t.byID[id] = t.shims[name]
	t.byID[id].tasks[id] = state
}

// place chooses a container's shim and records it. It waits while the only shims with room are starting.
func (t *shimTable) place(ctx context.Context, rules Sharing, a applicant) (chosen verdict, err error) {
	err = t.await(ctx, func() bool {
		var candidates []candidate
		for _, shim := range t.shims {
			candidates = append(candidates, shim.candidateFor(a.id))
		}
		a.unshared = a.unshared || t.unshared[podKeyOf(a.id)]
		var name string
		if chosen, name = rules.choose(a, len(t.unshared), candidates); chosen != awaitShim && chosen != nameTaken && chosen != noRoom {
			t.addLocked(a.id, name, a.program, taskCreating)
		}
		return chosen != awaitShim
	})
	return chosen, err
}

// maxJoining is how many pods join a shim at a time. In one of containerd 1.6 every other call waits for all their creates.
const maxJoining = 4

// awaitTurn reports whether a container that was placed may be made now. It gives up on a shim that another has found silent.
func (t *shimTable) awaitTurn(ctx context.Context, id string) (hasTurn bool) {
	_ = t.await(ctx, func() bool {
		s := t.byID[id]
		if s == nil || s.isSilent() {
			return true
		}
		maps.DeleteFunc(s.joining, func(other string, _ bool) bool { return s.tasks[other] != taskCreating })
		if hasTurn = len(s.joining) < maxJoining; hasTurn {
			s.joining[id] = true
		}
		return hasTurn
	})
	return hasTurn
}

// beginDelete returns when the container's task can be deleted without ending a shim that another is joining.
func (t *shimTable) beginDelete(ctx context.Context, id string) error {
	if !t.update(id, func(s *sharedShim) { s.tasks[id] = taskDeleting }) {
		return nil
	}
	return t.await(ctx, func() bool {
		s := t.byID[id]
		return s == nil || s.count(taskHeld) > 0 || s.count(taskCreating) == 0
	})
}

// remove forgets a container, and returns the name of its shim if it was the last one there.
func (t *shimTable) remove(id string) (emptied string) {
	t.update(id, func(s *sharedShim) {
		delete(t.byID, id)
		delete(s.tasks, id)
		delete(s.hungAt, id)
		delete(s.joining, id)
		if len(s.tasks) == 0 {
			delete(t.shims, s.name)
			emptied = s.name
		}
	})
	return emptied
}

func (t *shimTable) removeUnshared(pod string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.unshared, pod)
}
