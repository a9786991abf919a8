package probes

import (
	"context"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func checkGRPC(ctx context.Context, action *v1.GRPCAction, t Target, timeout time.Duration) Result {
	address, err := t.address("", intstr.FromInt32(action.Port))
	if err != nil {
		return errorResult(err)
	}
	// Dial here: gRPC would flatten the cause of a failure into text.
	conn, err := dial(ctx, address)
	if isNodeFault(err) {
		return errorResult(err)
	} else if err != nil {
		return Result{Failure, fmt.Sprintf("timeout: failed to connect service %q within %v: %+v", address, timeout, err)}
	}
	defer func() { _ = conn.Close() }()
	client, err := newGRPCClient(conn, action)
	if err != nil {
		return errorResult(err)
	}
	defer func() { _ = client.Close() }()

	request := &health.HealthCheckRequest{}
	if action.Service != nil {
		request.Service = *action.Service
	}
	response, err := health.NewHealthClient(client).Check(ctx, request)
	switch {
	case status.Code(err) == codes.Unimplemented:
		return Result{Failure, "error: this server does not implement the grpc health protocol (grpc.health.v1.Health): " + status.Convert(err).Message()}
	case status.Code(err) == codes.DeadlineExceeded:
		return Result{Failure, fmt.Sprintf("timeout: health rpc did not complete within %v", timeout)}
	case err != nil:
		return Result{Failure, fmt.Sprintf("error: health rpc probe failed: %+v", err)}
	case response.GetStatus() != health.HealthCheckResponse_SERVING:
		return Result{Failure, fmt.Sprintf("service unhealthy (responded with %q)", response.GetStatus())}
	}
	return Result{Outcome: Success}
}

// newGRPCClient speaks over conn and never reconnects.
func newGRPCClient(conn net.Conn, action *v1.GRPCAction) (*grpc.ClientConn, error) {
	security := insecure.NewCredentials()
	if action.Mode != nil && *action.Mode == v1.GRPCProbeModeTLS {
		security = credentials.NewTLS(unverifiedTLS())
	}
	unused := make(chan net.Conn, 1)
	unused <- conn
	close(unused)
	return grpc.NewClient("passthrough:///"+conn.RemoteAddr().String(),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if conn, ok := <-unused; ok {
				return conn, nil
			}
			return nil, net.ErrClosed
		}),
		grpc.WithTransportCredentials(security),
		grpc.WithUserAgent(probeUserAgent),
		grpc.WithReadBufferSize(0),
		grpc.WithWriteBufferSize(1024),
	)
}
