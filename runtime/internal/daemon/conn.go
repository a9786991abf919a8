// Package daemon is the connection to containerd. It tells a lost connection
// from a real error, so that the first is never blamed on a container: read
// [Conn.Retry] first. Calls block for as long as containerd is down or
// hung. While it answers health checks, each has a timeout: see timeout.go.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/status"

	"podherd/runtime/internal/procs"
)

// Config says where containerd is.
type Config struct {
	Socket    string
	Namespace string
	// Owner tells this agent's containers and leases from those of another in the same namespace.
	Owner string
	// Restart, if set, is called whenever the socket does not answer.
	Restart func()
	Logger  *slog.Logger
}

// OwnerLabel holds [Config.Owner].
const OwnerLabel = "podherd/owner"

// Conn is a containerd client that reconnects by itself.
type Conn struct {
	*containerd.Client
	Config

	connections atomic.Int64
	lost        atomic.Bool
	samePIDs    atomic.Bool
	fileLimit   atomic.Uint64
	snapshotter atomic.Pointer[string]
	leases      sync.Map // the ids of the leases that are in use
}

// Dial returns at once, whether or not containerd is there.
func Dial(cfg Config) (*Conn, error) {
	c := &Conn{Config: cfg}
	redial := backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: time.Second}
	client, err := containerd.New(cfg.Socket,
		containerd.WithDefaultNamespace(cfg.Namespace),
		containerd.WithServices(containerd.WithDiffService(syncingDiff{c})),
		containerd.WithExtraDialOpts([]grpc.DialOption{
			grpc.WithContextDialer(c.dial),
			grpc.WithChainUnaryInterceptor(c.limitCall),
			grpc.WithChainStreamInterceptor(c.limitStream),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: 10 * time.Second}),
		}))
	if err != nil {
		return nil, fmt.Errorf("connect to containerd at %s: %w", cfg.Socket, err)
	}
	c.Client = client
	return c, nil
}

func (c *Conn) dial(ctx context.Context, _ string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", c.Socket)
	if err != nil {
		if c.Restart != nil {
			c.Restart()
		} else {
			c.logLost(err.Error())
		}
		return nil, err
	}
	c.logBack()
	c.samePIDs.Store(procs.SharesPIDNamespace(peerPID(conn)))
	c.fileLimit.Store(hardFileLimit(peerPID(conn)))
	c.connections.Add(1)
	return conn, nil
}

func (c *Conn) logLost(reason string) {
	if !c.lost.Swap(true) {
		c.Logger.Warn("waiting for containerd; running containers are not affected", "reason", reason)
	}
}

func (c *Conn) logBack() {
	if c.lost.Swap(false) {
		c.Logger.Info("containerd is back")
	}
}

func peerPID(conn net.Conn) (pid int) {
	if socket, ok := conn.(*net.UnixConn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
					pid = int(peer.Pid)
				}
			})
		}
	}
	return pid
}

// SharesPIDs reports whether the process ids that containerd gives are valid for the agent.
func (c *Conn) SharesPIDs() bool { return c.samePIDs.Load() }

// Connections counts the connections made so far.
func (c *Conn) Connections() int64 { return c.connections.Load() }

// Retry calls try until it succeeds, fails for a reason other than a lost
// connection, or ctx ends. A lost call may have had its effect, so try must
// look at what is there first.
//
// A dying daemon gives errors of many kinds. What they share is that the next
// answer comes over a new connection, so that is the test.
func (c *Conn) Retry(ctx context.Context, try func() error) error {
	for {
		before := c.Connections()
		err := Native(try())
		if err == nil {
			return nil
		}
		if waitErr := c.awaitServing(ctx); waitErr != nil {
			return errors.Join(waitErr, err)
		}
		if c.Connections() == before {
			return err
		}
	}
}

func (c *Conn) awaitServing(ctx context.Context) error {
	defer time.AfterFunc(10*time.Second, func() { c.logLost("it does not answer") }).Stop()
	for {
		// This blocks until there is a connection; it fails only if that one breaks too.
		if serving, _ := c.IsServing(ctx); serving {
			c.logBack()
			return nil
		}
		if err := Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

// Sleep waits for d, unless ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// Native makes a raw gRPC error one that errdefs recognises.
func Native(err error) error {
	if _, raw := err.(interface{ GRPCStatus() *status.Status }); raw { // a wrapped one would lose its context
		return errgrpc.ToNative(err)
	}
	return err
}

// IgnoreNotFound lets the removal of what is gone succeed.
func IgnoreNotFound(err error) error {
	if err = Native(err); errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
