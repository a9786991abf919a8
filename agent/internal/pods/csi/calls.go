package csi

import (
	"context"
	"errors"
	"fmt"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"podherd/agent/internal/node/plugins"
)

// callTimeout is the kubelet's.
const callTimeout = 2 * time.Minute

var errNotRegistered = errors.New("not found in the list of registered CSI drivers")

// capabilities are what a driver's node service can do.
type capabilities struct{ stage, stats, expand, multiWriter, mountGroup bool }

// connection lasts for a few calls only, so that a driver that has restarted is reached at once.
type connection struct {
	spec.NodeClient
	close func()
	can   capabilities
}

func dial(endpoint string) (*connection, error) {
	conn, err := plugins.Dial(endpoint)
	if err != nil {
		return nil, err
	}
	return &connection{NodeClient: spec.NewNodeClient(conn), close: func() { _ = conn.Close() }}, nil
}

func (w *volume) connect(ctx context.Context) (*connection, error) {
	d := w.all.Drivers.named(w.record.Driver)
	if d == nil {
		err := fmt.Errorf("driver name %s %w", w.record.Driver, errNotRegistered)
		if w.cfg.Client != nil && time.Since(w.loaded) < waitTimeout {
			return nil, waiting{err}
		}
		return nil, err
	}
	c, err := dial(d.endpoint)
	if err != nil {
		return nil, err
	}
	answer, err := call(ctx, w, "NodeGetCapabilities", c.NodeGetCapabilities, &spec.NodeGetCapabilitiesRequest{})
	if err != nil {
		c.close()
		return nil, err
	}
	for _, capability := range answer.Capabilities {
		switch capability.GetRpc().GetType() {
		case spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME:
			c.can.stage = true
		case spec.NodeServiceCapability_RPC_GET_VOLUME_STATS:
			c.can.stats = true
		case spec.NodeServiceCapability_RPC_EXPAND_VOLUME:
			c.can.expand = true
		case spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER:
			c.can.multiWriter = true
		case spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP:
			c.can.mountGroup = true
		default:
		}
	}
	return c, nil
}

func call[Q, A any](ctx context.Context, w *volume, name string, method func(context.Context, Q, ...grpc.CallOption) (A, error), request Q) (A, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	w.all.change(func() { w.call = name })
	defer w.all.change(func() { w.call = "" })
	answer, err := method(ctx, request)
	if err != nil {
		err = fmt.Errorf("CSI driver %s failed %s: %w", w.record.Driver, name, err)
	}
	return answer, err
}

// isFinal reports whether the driver has given up. After any other error it may have done the work, or still be at it.
func isFinal(err error) bool {
	switch status.Code(err) {
	case codes.OK, codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.ResourceExhausted, codes.Aborted:
		return false
	default:
		return true
	}
}
