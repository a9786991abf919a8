package volumes

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/sys/mountinfo"
)

// callTimeout is how long a filesystem may be silent. It is short because a
// stop of the pod waits for it, and a call that fails is tried again.
const callTimeout = 10 * time.Second

// slowCall is how long a call runs before its mount is looked up, which is too costly to do for all.
const slowCall = 100 * time.Millisecond

// A call is work on a filesystem that may be dead. The kernel cannot cancel
// it, so it runs in a goroutine that its caller can leave behind.
type call struct {
	path    string // where it works
	name    string // what its error calls that place
	timeout time.Duration
	// exclusive keeps other calls at path waiting even while this one makes progress.
	exclusive bool

	steps   atomic.Int64
	overdue atomic.Bool                    // it has been silent for its timeout
	mount   atomic.Pointer[mountinfo.Info] // what held path when the call became slow
	done    chan struct{}
}

func callAt(path string) *call { return &call{path: path, name: path, timeout: callTimeout} }

// A stepFunc tells that the filesystem has answered, so that long work never
// times out. It fails once the caller has left.
type stepFunc func() error

// run returns when work does, when ctx ends, or when work has been silent for
// the timeout. After an error, work may still be running: the caller must not
// read what it writes. Calls must not be nested.
func (c *call) run(ctx context.Context, work func(stepFunc) error) error {
	return running.run(ctx, c, work)
}

// runOnNode is run for a path that the user names, and that may be on any mount of the node.
func (c *call) runOnNode(ctx context.Context, work func(stepFunc) error) error {
	return c.run(ctx, func(step stepFunc) error {
		// Not even SIGKILL ends a request that a FUSE server has taken, so a thread
		// that hung in one would keep the agent from exiting. A child asks first.
		if table, _ := mountinfo.GetMounts(nil); strings.HasPrefix(mountOf(table, c.path).FSType, "fuse") {
			_ = exec.Command("stat", "-f", mountOf(table, c.path).Mountpoint).Run() // any answer will do
		}
		return work(step)
	})
}

// running is shared by all pods, since they share the node's mounts.
var running = calls{mountTable: func() ([]*mountinfo.Info, error) { return mountinfo.GetMounts(nil) }}

// calls keeps a dead mount from taking another thread at each try: a call waits
// for an unanswered one at the same path, or on the same network or FUSE mount.
type calls struct {
	mountTable func() ([]*mountinfo.Info, error)

	mu  sync.Mutex
	all []*call
}

func (cs *calls) run(ctx context.Context, c *call, work func(stepFunc) error) error {
	c.done = make(chan struct{})
	if err := cs.add(ctx, c); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var result error
	go func() {
		defer close(c.done)
		defer cs.remove(c)
		defer time.AfterFunc(slowCall, func() {
			if table, err := cs.mountTable(); err == nil { // or else the call goes by its path alone
				c.mount.Store(mountOf(table, c.path))
			}
		}).Stop()
		result = work(func() error {
			c.steps.Add(1)
			c.overdue.Store(false)
			return ctx.Err()
		})
	}()
	if err := c.waitFor(ctx, c); err != nil {
		return err
	}
	return result
}

// add waits for the calls that are in c's way.
func (cs *calls) add(ctx context.Context, c *call) error {
	if cs.addUnless(c, func(*call) bool { return true }) == nil {
		return nil // the usual case, in which the mount table is not read
	}
	table, err := cs.mountTable()
	if err != nil {
		return err
	}
	mount := mountOf(table, c.path)
	inTheWay := func(other *call) bool {
		return c.mustWaitFor(other) && !other.hangsOnReplacedMount(table) && (other.path == c.path || hasServer(mount) && mountOf(table, other.path) == mount)
	}
	for other := cs.addUnless(c, inTheWay); other != nil; other = cs.addUnless(c, inTheWay) {
		if err := c.waitFor(ctx, other); err != nil {
			return err
		}
	}
	return nil
}

// addUnless returns a running call that matches, or else adds c.
func (cs *calls) addUnless(c *call, matches func(*call) bool) *call {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if i := slices.IndexFunc(cs.all, matches); i >= 0 {
		return cs.all[i]
	}
	cs.all = append(cs.all, c)
	return nil
}

func (cs *calls) remove(c *call) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.all = slices.DeleteFunc(cs.all, func(other *call) bool { return other == c })
}

// mustWaitFor is asked about a call at the same path or mount. One that makes progress shows that the mount is alive.
func (c *call) mustWaitFor(other *call) bool {
	return other.steps.Load() == 0 || other.overdue.Load() || other.exclusive && other.path == c.path
}

// hangsOnReplacedMount reports whether the call's path now leads elsewhere, as
// after a lazy unmount. The kernel does not reuse the ID of a mount that is in use.
func (c *call) hangsOnReplacedMount(table []*mountinfo.Info) bool {
	then := c.mount.Load()
	return c.overdue.Load() && then != nil && then.ID != mountOf(table, c.path).ID
}

// waitFor waits for c's own end, or until another call is out of its way. It
// counts ticks instead of reading the clock, so a stall of the agent is no timeout.
func (c *call) waitFor(ctx context.Context, other *call) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	steps, silence := other.steps.Load(), time.Duration(0)
	for other == c || c.mustWaitFor(other) {
		if other.overdue.Load() {
			return fmt.Errorf("%s did not answer within %v; is it on a dead mount?", c.name, other.timeout)
		}
		select {
		case <-other.done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
		}
		if now := other.steps.Load(); now != steps {
			steps, silence = now, 0
		} else if silence += time.Second; silence >= other.timeout {
			other.overdue.Store(true)
		}
	}
	return nil
}

// mountOf returns the mount that holds path, going by its name alone, or an empty one.
func mountOf(table []*mountinfo.Info, path string) *mountinfo.Info {
	found := &mountinfo.Info{}
	for _, m := range table {
		if len(m.Mountpoint) >= len(found.Mountpoint) && Within(path, m.Mountpoint) {
			found = m
		}
	}
	return found
}

// hasServer reports whether all of a mount hangs when one path on it does. On
// others, and on the root, a path that hangs is likely a link to somewhere else.
func hasServer(m *mountinfo.Info) bool {
	return m.Mountpoint != "/" && slices.ContainsFunc([]string{"nfs", "fuse", "cifs", "smb", "ceph", "lustre", "9p", "virtiofs"},
		func(kind string) bool { return strings.HasPrefix(m.FSType, kind) })
}
