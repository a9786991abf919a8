package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
)

// CallTimeout bounds a call whose work does not grow with the size of an image.
const CallTimeout = 2 * time.Minute

// otherTimeouts lists the exceptions, by service and method. Zero means no timeout.
var otherTimeouts = map[string]time.Duration{
	// These wait for something to happen, and end with their caller's context.
	"Health/Check": 0, "Events/Subscribe": 0, "Tasks/Wait": 0, "Content/Write": 0,
	// These may copy, count or delete all the files of an image.
	"Snapshots/Prepare": time.Hour, "Snapshots/View": time.Hour, "Snapshots/Commit": time.Hour, "Snapshots/Remove": time.Hour,
	"Images/Delete": time.Hour, "Diff/Apply": 12 * time.Hour,
}

// TimeoutError says that a call got no answer although containerd answered
// others. The call may yet have its effect.
type TimeoutError struct {
	Call  string // as in "Tasks/Kill"
	After time.Duration
}

// byShim is true of the calls that containerd only passes on.
func (e *TimeoutError) byShim() bool { return strings.HasPrefix(e.Call, "Tasks/") }

func (e *TimeoutError) Error() string {
	who := "containerd"
	if e.byShim() {
		who = "the pod's containerd shim"
	}
	return fmt.Sprintf("%s did not answer %s within %v", who, e.Call, e.After)
}

// IsShimTimeout reports whether err is a [TimeoutError] of a call to a shim.
func IsShimTimeout(err error) bool {
	timeout, ok := errors.AsType[*TimeoutError](err)
	return ok && timeout.byShim()
}

// WithTimeout returns a context that ends with a [TimeoutError] as its cause.
// Time counts only while containerd answers health checks: one that is down or
// hung is waited for, and the slower the machine, the longer the timeout.
func (c *Conn) WithTimeout(ctx context.Context, call string, timeout time.Duration) (context.Context, context.CancelFunc) {
	return withTimeout(ctx, &TimeoutError{call, timeout}, c.awaitServing)
}

func withTimeout(ctx context.Context, timeout *TimeoutError, awaitServing func(context.Context) error) (context.Context, context.CancelFunc) {
	const checks = 10
	interval := timeout.After / checks
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(interval, func() { // a call that is answered in time costs no more than this timer
		for range checks - 1 {
			if awaitServing(ctx) != nil || Sleep(ctx, interval) != nil {
				return
			}
		}
		if awaitServing(ctx) == nil {
			cancel(timeout)
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// withMethodTimeout takes gRPC's name for a method, as in "/containerd.services.tasks.v1.Tasks/Kill".
func (c *Conn) withMethodTimeout(ctx context.Context, method string) (context.Context, context.CancelFunc) {
	call := method[strings.LastIndexByte(method, '.')+1:]
	timeout, listed := otherTimeouts[call]
	if !listed {
		timeout = CallTimeout
	} else if timeout == 0 {
		return ctx, func() {}
	}
	return c.WithTimeout(ctx, call, timeout)
}

// OrTimeout replaces the bare "context canceled" of a call that timed out.
func OrTimeout(ctx context.Context, err error) error {
	if timeout, ok := errors.AsType[*TimeoutError](context.Cause(ctx)); ok && err != nil {
		return timeout
	}
	return err
}

// limitCall and limitStream see every request, also those that containerd's client makes by itself.
func (c *Conn) limitCall(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	ctx, cancel := c.withMethodTimeout(ctx, method)
	defer cancel()
	return OrTimeout(ctx, invoke(ctx, method, request, reply, conn, opts...))
}

func (c *Conn) limitStream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	ctx, cancel := c.withMethodTimeout(ctx, method)
	stream, err := open(ctx, desc, conn, method, opts...)
	if err != nil {
		defer cancel()
		return nil, OrTimeout(ctx, err)
	}
	return limitedStream{stream, ctx, cancel}, nil
}

type limitedStream struct {
	grpc.ClientStream
	ctx    context.Context
	cancel context.CancelFunc
}

func (s limitedStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if err != nil { // also at the stream's end
		defer s.cancel()
	}
	return OrTimeout(s.ctx, err)
}

// WithGrace returns a context that ends a little later than ctx. It is for a
// call that should finish, but must not keep the agent from stopping.
func WithGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	const grace = 3 * time.Second
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return later, func() {
		stop()
		cancel()
	}
}
