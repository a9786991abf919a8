package deadline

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

	"podherd/internal/mounttable"
)

// callTimeout is how long a filesystem may be silent. It is short because a
// stop of the pod waits for it, and a call that fails is tried again.
const callTimeout = 10 * time.Second

// slowCall is how long a call runs before its mount is looked up, which is too costly to do for all.
const slowCall = 100 * time.Millisecond

// Work is one call into a filesystem that may be dead. The kernel cannot cancel
// it, so it runs in a goroutine that its caller can leave behind.
type Work struct {
	Path    string        // where it works
	Name    string        // what its error calls that place
	Timeout time.Duration // how long it may be silent; zero leaves the limit to its context
	// Exclusive keeps other calls at Path waiting even while this one makes progress.
	Exclusive bool

	began      time.Time
	retryAfter time.Duration // if set, it is in nobody's way once it is this old

	steps   atomic.Int64
	overdue atomic.Bool                    // it has been silent for its timeout
	mount   atomic.Pointer[mountinfo.Info] // what held path when the call became slow
	done    chan struct{}
}

// At returns work at path, with the usual timeout.
func At(path string) *Work { return &Work{Path: path, Name: path, Timeout: callTimeout} }

// A Step tells that the filesystem has answered, so that long work never
// times out. It fails once the caller has left.
type Step func() error

// Run returns when work does, when ctx ends, or when work has been silent for
// the timeout. After an error, work may still be running: the caller must not
// read what it writes. Calls must not be nested.
func (c *Work) Run(ctx context.Context, work func(Step) error) error {
	return running.run(ctx, c, work)
}

// RunOnNode is Run for a path that the user names, and that may be on any mount of the node.
func (c *Work) RunOnNode(ctx context.Context, work func(Step) error) error {
	return c.Run(ctx, func(step Step) error {
		// Not even SIGKILL ends a request that a FUSE server has taken, so a thread
		// that hung in one would keep the agent from exiting. A child asks first.
		if table, _ := mounttable.Recent(); strings.HasPrefix(MountOf(table, c.Path).FSType, "fuse") {
			_ = exec.Command("stat", "-f", MountOf(table, c.Path).Mountpoint).Run() // any answer will do
		}
		return work(step)
	})
}

// running is shared by all pods, since they share the node's mounts.
var running = calls{mountTable: mounttable.Recent}

// calls keeps a dead mount from taking another thread at each try: a call waits
// for an unanswered one at the same path, or on the same network or FUSE mount.
type calls struct {
	mountTable func() ([]*mountinfo.Info, error)

	mu  sync.Mutex
	all []*Work
}

func (cs *calls) run(ctx context.Context, c *Work, work func(Step) error) error {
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
				c.mount.Store(MountOf(table, c.Path))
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
func (cs *calls) add(ctx context.Context, c *Work) error {
	if cs.addUnless(c, func(*Work) bool { return true }) == nil {
		return nil // the usual case, in which the mount table is not read
	}
	table, err := cs.mountTable()
	if err != nil {
		return err
	}
	mount := MountOf(table, c.Path)
	inTheWay := func(other *Work) bool {
		return c.mustWaitFor(other) && !other.isDueForRetry() && !other.hangsOnReplacedMount(table) && (other.Path == c.Path || hasServer(mount) && MountOf(table, other.Path) == mount)
	}
	for other := cs.addUnless(c, inTheWay); other != nil; other = cs.addUnless(c, inTheWay) {
		if err := c.waitFor(ctx, other); err != nil {
			return err
		}
	}
	return nil
}

// addUnless returns a running call that matches, or else adds c.
func (cs *calls) addUnless(c *Work, matches func(*Work) bool) *Work {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if i := slices.IndexFunc(cs.all, matches); i >= 0 {
		return cs.all[i]
	}
	for _, other := range cs.all {
		if other.Path == c.Path {
			c.retryAfter = max(c.retryAfter, 2*other.retryAfter)
		}
	}
	c.began = time.Now()
	cs.all = append(cs.all, c)
	return nil
}

func (cs *calls) remove(c *Work) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.all = slices.DeleteFunc(cs.all, func(other *Work) bool { return other == c })
}

// mustWaitFor is asked about a call at the same path or mount. One that makes progress shows that the mount is alive.
func (c *Work) mustWaitFor(other *Work) bool {
	return other.steps.Load() == 0 || other.overdue.Load() || other.Exclusive && other.Path == c.Path
}

func (c *Work) isDueForRetry() bool { return c.retryAfter > 0 && time.Since(c.began) >= c.retryAfter }

// hangsOnReplacedMount reports whether the call's path now leads elsewhere, as
// after a lazy unmount. The kernel does not reuse the ID of a mount that is in use.
func (c *Work) hangsOnReplacedMount(table []*mountinfo.Info) bool {
	then := c.mount.Load()
	return c.overdue.Load() && then != nil && then.ID != MountOf(table, c.Path).ID
}

// waitFor waits for c's own end, or until another call is out of its way. It
// counts ticks instead of reading the clock, so a stall of the agent is no timeout.
func (c *Work) waitFor(ctx context.Context, other *Work) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	steps, silence := other.steps.Load(), time.Duration(0)
	for other == c || c.mustWaitFor(other) {
		if other.overdue.Load() {
			return fmt.Errorf("%s did not answer within %v; is it on a dead mount?", c.Name, other.Timeout)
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
		} else if silence += time.Second; other.Timeout > 0 && silence >= other.Timeout {
			other.overdue.Store(true)
		}
	}
	return nil
}

// MountOf returns the mount that holds path, going by its name alone, or an empty one.
func MountOf(table []*mountinfo.Info, path string) *mountinfo.Info {
	found := &mountinfo.Info{}
	for _, m := range table {
		if len(m.Mountpoint) >= len(found.Mountpoint) && strings.HasPrefix(path+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/") {
			found = m
		}
	}
	return found
}

// hasServer reports whether all of a mount hangs when one path on it does. On
// others, and on the root, a path that hangs is likely a link to somewhere else.
func hasServer(m *mountinfo.Info) bool {
	return m.Mountpoint != "/" && IsRemote(m.FSType)
}

// IsRemote reports whether a type of filesystem has a server, which can fail to answer.
func IsRemote(fsType string) bool {
	kind, _, _ := strings.Cut(fsType, ".") // as in fuse.sshfs
	return slices.Contains([]string{"nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "afs", "9p", "virtiofs", "fuse", "fuseblk"}, kind)
}
