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

const greetingTimeout = 10 * time.Second

// What a server can be told, in one byte. Like the greeting, these must work between releases.
const (
	retire = 'r' // another has its sockets
	quit   = 'q' // and take the address off the machine
)

// greeting is what a server sends, with its UDP and TCP sockets, to whoever connects to its control socket.
type greeting struct {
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

// link is a connection to a running server.
type link struct {
	*net.UnixConn
	greeting
	sockets []int
}

func dial(dir *os.File) (*link, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socketPath(dir, "control")})
	if err != nil {
		return nil, err
	}
	l, text, rights := &link{UnixConn: conn}, make([]byte, 1024), make([]byte, syscall.CmsgSpace(2*4))
	_ = conn.SetReadDeadline(time.Now().Add(greetingTimeout))
	size, rightsSize, _, _, err := conn.ReadMsgUnix(text, rights)
	_ = conn.SetReadDeadline(time.Time{})
	if err == nil {
		if messages, _ := syscall.ParseSocketControlMessage(rights[:rightsSize]); len(messages) == 1 {
			l.sockets, _ = syscall.ParseUnixRights(&messages[0])
		}
		err = json.Unmarshal(text[:size], &l.greeting)
	}
	if err != nil {
		l.dropSockets()
		return nil, errors.Join(fmt.Errorf("greet the name server: %w", err), conn.Close())
	}
	return l, nil
}

func (l *link) dropSockets() {
	for _, fd := range l.sockets {
		_ = syscall.Close(fd)
	}
	l.sockets = nil
}

// awaitExit returns when the server has gone, or the link is closed.
func (l *link) awaitExit() { _, _ = l.Read(make([]byte, 1)) }
