package podapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// maxConnections is for one pod. Each of its watches takes one.
	maxConnections = 128
	// maxAnonymous bounds the connections of one address that count against no pod. The oldest that was refused is closed first, or else the oldest.
	maxAnonymous = 128
	// These pace one address's TLS handshakes.
	handshakesPerSecond, handshakeBurst = 400, 400
	// writeTimeout is how long a client may leave an answer unread.
	writeTimeout = 30 * time.Second
	// sendBuffer bounds what the kernel holds for a client that does not read.
	sendBuffer = 64 << 10
)

// listener counts each connection against its address until it has shown a token, and from then on against that token's pod.
type listener struct {
	*net.TCPListener
	mayConnect func(netip.Addr) bool
	tls        *tls.Config

	mu      sync.Mutex
	conns   map[string]*conn // by remote address and port
	sources map[netip.Addr]*source
	ofPods  map[types.UID]int
}

// source is one address that has called lately.
type source struct {
	handshakes *rate.Limiter
	anonymous  []*conn
}

func listen(address netip.Addr, mayConnect func(netip.Addr) bool, config *tls.Config) (*listener, error) {
	early := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) { // the node may not have the address yet
		failed := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
		return errors.Join(failed, err)
	}}
	opened, err := early.Listen(context.Background(), "tcp4", netip.AddrPortFrom(address, 0).String())
	if err != nil {
		return nil, fmt.Errorf("open the API for pods: %w", err)
	}
	tcp, _ := opened.(*net.TCPListener)
	return &listener{
		TCPListener: tcp, mayConnect: mayConnect, tls: config,
		conns: map[string]*conn{}, sources: map[netip.Addr]*source{}, ofPods: map[types.UID]int{},
	}, nil
}

func addrPortOf(address net.Addr) netip.AddrPort {
	at, _ := netip.ParseAddrPort(address.String()) // it is TCP's
	return at
}

func (l *listener) address() netip.AddrPort { return addrPortOf(l.Addr()) }

// Accept leaves the handshake to the connection's first read.
func (l *listener) Accept() (net.Conn, error) {
	for {
		tcp, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		if from := l.sourceOf(addrPortOf(tcp.RemoteAddr()).Addr()); from != nil {
			_ = tcp.SetWriteBuffer(sendBuffer) // fails only on a broken connection
			return tls.Server(l.add(tcp, from), l.tls), nil
		}
		_ = tcp.Close()
	}
}

// sourceOf returns nil for an address that may not connect. Only Accept adds and removes sources.
func (l *listener) sourceOf(address netip.Addr) *source {
	l.mu.Lock()
	known := l.sources[address]
	l.mu.Unlock()
	if known != nil || !l.mayConnect(address) {
		return known
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for other, s := range l.sources {
		if len(s.anonymous) == 0 && s.handshakes.Tokens() >= handshakeBurst {
			delete(l.sources, other)
		}
	}
	l.sources[address] = &source{handshakes: rate.NewLimiter(handshakesPerSecond, handshakeBurst)}
	return l.sources[address]
}

func (l *listener) add(tcp net.Conn, from *source) *conn {
	c := &conn{Conn: tcp, listener: l, source: from}
	open, cancel := context.WithCancel(context.Background())
	c.closed, c.awaitTurn = cancel, sync.OnceValue(func() error { return from.handshakes.Wait(open) })
	var oldest *conn
	l.mu.Lock()
	if l.conns[tcp.RemoteAddr().String()], from.anonymous = c, append(from.anonymous, c); len(from.anonymous) > maxAnonymous {
		oldest = from.anonymous[max(0, slices.IndexFunc(from.anonymous, func(c *conn) bool { return c.refused }))]
	}
	l.mu.Unlock()
	if oldest != nil {
		_ = oldest.Close()
	}
	return c
}

// assign counts a connection against a pod. It reports false if that pod has too many.
func (l *listener) assign(remote string, pod types.UID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.conns[remote]
	if c == nil || c.pod != pod && l.ofPods[pod] >= maxConnections {
		return false
	}
	l.uncount(c)
	c.pod = pod
	l.ofPods[pod]++
	return true
}

func (l *listener) markRefused(remote string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.conns[remote]; c != nil {
		c.refused = true
	}
}

// uncount needs mu.
func (l *listener) uncount(c *conn) {
	if c.pod == "" {
		c.source.anonymous = slices.DeleteFunc(c.source.anonymous, func(other *conn) bool { return other == c })
	} else if l.ofPods[c.pod]--; l.ofPods[c.pod] == 0 {
		delete(l.ofPods, c.pod)
	}
	c.pod = ""
}

type conn struct {
	net.Conn
	listener  *listener
	source    *source
	awaitTurn func() error
	closed    context.CancelFunc
	// These are guarded by the listener's mu.
	pod     types.UID
	refused bool
}

// Read takes a handshake's turn only once the client has spoken, so that silent connections use up none.
func (c *conn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if err == nil {
		err = c.awaitTurn()
	}
	return n, err
}

func (c *conn) Write(data []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(writeTimeout)) // on a broken connection, the write says so
	return c.Conn.Write(data)
}

func (c *conn) Close() error {
	c.closed()
	l, remote := c.listener, c.RemoteAddr().String()
	l.mu.Lock()
	if l.uncount(c); l.conns[remote] == c {
		delete(l.conns, remote)
	}
	l.mu.Unlock()
	return c.Conn.Close()
}
