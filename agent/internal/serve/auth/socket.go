package auth

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// ListenSocket returns a Unix socket, in place of one that a crash left. Only
// root can use it, and the group, given by name or number, if there is one.
func ListenSocket(path, group string) (net.Listener, error) {
	listener, err := listen(path)
	if err != nil {
		return nil, err
	}
	if err := allowGroup(path, group); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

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

func allowGroup(socket, group string) error {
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
