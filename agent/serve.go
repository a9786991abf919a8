package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/node"
	"podherd/agent/internal/serve/api"
	"podherd/agent/internal/source/files"
	"podherd/runtime"
)

func (a *agent) api() api.Config {
	return api.Config{
		Pods: a.pods, Events: a.events, Departed: a.departed.Get, Drain: a.drain, Uncordon: a.uncordon, Logger: a.cfg.Logger,
		ConfigMaps: a.configMaps, Claims: a.claims, Workloads: a.controller,
		Images: a.runtime,
		Tell:   a.supervisor.Tell, Node: a.describeSelf, Born: metav1.NewTime(node.Born(a.cfg.StateDir)),
		Services:    api.Services{Services: a.services.Services, Slices: a.services.Slices, Endpoints: a.services.Endpoints},
		ManifestDir: a.cfg.ManifestDir, Source: func(obj metav1.Object) string { return a.catalog().SourceOf(obj) },
		History: a.history, DepartedNames: a.departed.Names,
		Sessions: a.runtime, Meter: a.meter(),
		Manifests: func() []files.File {
			if snapshot := a.snapshot.Load(); snapshot != nil {
				return snapshot.Files
			}
			return nil
		},
		Logs: func(ctx context.Context, pod *v1.Pod, container string, run int, opts *v1.PodLogOptions, w io.Writer) error {
			return a.runtime.ReadLog(ctx, runtime.Run{Pod: pod, Container: container, Number: run}, opts, w)
		},
	}
}

// listen returns a socket that only root can use, in place of one that a crash left.
func listen(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.Dial("unix", path); err == nil {
			return nil, errors.Join(fmt.Errorf("another program is listening on %s; choose another --socket", path), conn.Close())
		}
		_ = os.Remove(path) // if this fails, so does the bind
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	// The file takes the mode that the socket has when it is bound, so it is never open to others.
	private := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		failed := conn.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) })
		return errors.Join(failed, err)
	}}
	return private.Listen(context.Background(), "unix", path)
}

// share opens the socket to a group, given by name or number.
func share(socket, group string) error {
	if group == "" {
		return nil
	}
	if found, err := user.LookupGroup(group); err == nil {
		group = found.Gid
	}
	gid, err := strconv.ParseUint(group, 10, 31)
	if err != nil {
		return fmt.Errorf("--socket-group: there is no group %q in /etc/group; create it, or give its number", group)
	}
	if err := os.Lchown(socket, -1, int(gid)); err != nil {
		return err
	}
	return os.Chmod(socket, 0o660)
}

// canonicalSocket gives one name to a socket that need not exist at present.
func canonicalSocket(path string) string {
	if rest, ok := strings.CutPrefix(path, "/var/run/"); ok {
		return "/run/" + rest
	}
	return path
}
