package runtime

import (
	"context"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/network"
)

// Version asks containerd for its version. It waits for an answer until ctx ends.
func (r *Runtime) Version(ctx context.Context) (string, error) {
	version, err := r.conn.Version(ctx)
	return version.Version, daemon.Native(err)
}

// HostIP returns the address that pods see as the node's.
func (r *Runtime) HostIP() string { return network.HostIP() }
