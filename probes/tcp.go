package probes

import (
	"context"
	"errors"
	"net"
	"syscall"

	v1 "k8s.io/api/core/v1"
)

func checkTCP(ctx context.Context, action *v1.TCPSocketAction, t Target) Result {
	address, err := t.address(action.Host, action.Port)
	if err != nil {
		return errorResult(err)
	}
	conn, err := dial(ctx, address)
	if err != nil {
		return connectionResult(err)
	}
	_ = conn.Close() // the connect was the check
	return Result{Outcome: Success}
}

func dial(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1, Control: setLinger}
	return dialer.DialContext(ctx, "tcp", address)
}

// setLinger bounds the close at one second. With zero the app would see a reset.
func setLinger(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) {
		_ = syscall.SetsockoptLinger(int(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1, Linger: 1})
	})
}

// connectionResult counts a failed connection against the container, unless it
// was the node that ran out of something.
func connectionResult(err error) Result {
	if isNodeFault(err) {
		return errorResult(err)
	}
	return Result{Failure, err.Error()}
}

func isNodeFault(err error) bool {
	var errno syscall.Errno
	if !errors.As(err, &errno) {
		return false
	}
	switch errno {
	case syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS, syscall.ENOSPC,
		syscall.EADDRNOTAVAIL, syscall.EADDRINUSE:
		return true
	default:
		return false
	}
}
