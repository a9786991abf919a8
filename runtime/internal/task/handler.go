package task

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/typeurl/v2"
)

// Handler is what runs a container. The zero value is runc. Its JSON is kept until reboot.
type Handler struct {
	// Shim is containerd's name for a runtime with a shim of its own.
	Shim string `json:"shim,omitempty"`
	// Program is an OCI runtime that runc's shim calls in runc's place.
	Program string `json:"program,omitempty"`
}

// IsKnown is true of the runtimes that are known to keep their state where a restarted agent looks for it.
// Any other program may also be a sandbox, such as gVisor.
func (h Handler) IsKnown() bool {
	program := filepath.Base(cmp.Or(h.Program, "runc"))
	return h.Shim == "" && (program == "runc" || program == "crun")
}

func (t *Tasks) otherShimMarker(id string) string { return filepath.Join(t.dir(id), "foreign") }

// HasOtherShim reports whether a container has another shim than runc's. The process
// ids that such a shim gives may be a hypervisor's, or those inside a guest.
func (t *Tasks) HasOtherShim(id string) bool { return exists(t.otherShimMarker(id)) }

// useHandler returns the runtime for the record of a container that is being made.
func (t *Tasks) useHandler(id string, h Handler) (containers.RuntimeInfo, error) {
	if h.Shim == "" {
		runc, err := typeurl.MarshalAny(&options.Options{Root: t.RuncRoot, SystemdCgroup: t.SystemdCgroup, BinaryName: h.Program})
		return containers.RuntimeInfo{Name: "io.containerd.runc.v2", Options: runc}, err
	}
	if err := os.MkdirAll(t.dir(id), 0o700); err != nil {
		return containers.RuntimeInfo{}, err
	}
	return containers.RuntimeInfo{Name: h.Shim}, os.WriteFile(t.otherShimMarker(id), nil, 0o600)
}

// program returns the OCI runtime that made a container.
func (t *Tasks) program(ctx context.Context, id string) string {
	record, _ := t.Conn.ContainerService().Get(ctx, id) // without one, runc is the best guess
	return cmp.Or(programOf(record), "runc")
}

// programOf returns the [Handler.Program] with which a container was made.
func programOf(record containers.Container) string {
	var runc options.Options
	if record.Runtime.Options != nil {
		_ = typeurl.UnmarshalTo(record.Runtime.Options, &runc) // another shim's options name none
	}
	return runc.GetBinaryName()
}
