package dns

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// Port is where the server really listens. It is not 53, which a resolver
// of the node's own may hold on every address, and it is above the ports that Linux hands out.
const Port = 61053

const controlTimeout = 10 * time.Second

// What a server can be told, in one byte. Like serverInfo, these must work between releases.
const (
	commandHandOver = 'r' // another has its sockets
	commandQuit     = 'q' // and take the address off the machine
)

// serverInfo is what a server sends, with its UDP and TCP sockets, to whoever connects to its control socket.
type serverInfo struct {
	Build   string     `json:"build"`
	Address netip.Addr `json:"address"`
}

// thisBuild identifies the running program, even after its file was replaced.
func thisBuild() string {
	var file syscall.Stat_t
	_ = syscall.Stat("/proc/self/exe", &file) // without /proc no server could be started
	return fmt.Sprint(file.Dev, file.Ino, file.Size, file.Mtim.Sec)
}

// socketPath is short, however long the folder's own path.
func socketPath(dir *os.File, name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)
}

// controlConn is a connection to a running server's control socket.
type controlConn struct {
	*net.UnixConn
	serverInfo
	sockets []int
}

func dial(dir *os.File) (*controlConn, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socketPath(dir, "control")})
	if err != nil {
		return nil, err
	}
	c, text, rights := &controlConn{UnixConn: conn}, make([]byte, 1024), make([]byte, syscall.CmsgSpace(2*4))
	_ = conn.SetReadDeadline(time.Now().Add(controlTimeout))
	size, rightsSize, _, _, err := conn.ReadMsgUnix(text, rights)
	_ = conn.SetReadDeadline(time.Time{})
	if err == nil {
		if messages, _ := syscall.ParseSocketControlMessage(rights[:rightsSize]); len(messages) == 1 {
			c.sockets, _ = syscall.ParseUnixRights(&messages[0])
		}
		err = json.Unmarshal(text[:size], &c.serverInfo)
	}
	if err != nil {
		c.dropSockets()
		return nil, errors.Join(fmt.Errorf("greet the name server: %w", err), conn.Close())
	}
	return c, nil
}

func (c *controlConn) dropSockets() {
	for _, fd := range c.sockets {
		_ = syscall.Close(fd)
	}
	c.sockets = nil
}

// awaitExit returns when the server has gone, or the connection is closed.
func (c *controlConn) awaitExit() { _, _ = c.Read(make([]byte, 1)) }
