package auth

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	bindRetry        = 2 * time.Second
	acceptRetry      = 100 * time.Millisecond
	handshakeTimeout = 10 * time.Second
	// maxHandshakes bounds the connections that have yet to finish their handshake,
	// since anyone can open them. The oldest is closed first.
	maxHandshakes = 64
)

// ListenConfig says where and how a [Listener] listens.
type ListenConfig struct {
	// Address may be the zero value, which leaves the port shut.
	Address netip.AddrPort
	TLS     *tls.Config
	// Taken is called if the first try at the address fails, and Freed when a later one succeeds.
	Taken  func(error)
	Freed  func(net.Addr)
	Logger *slog.Logger
}

// Listener yields connections that have finished their TLS handshake. While
// its address is taken it accepts nothing, and keeps trying.
type Listener struct {
	cfg     ListenConfig
	ready   chan net.Conn
	closed  <-chan struct{}
	close   context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	bound      net.Addr
	bindErr    error // why it is not bound
	handshakes []net.Conn
}

// Listen makes the first try at the address before it returns.
func Listen(cfg ListenConfig) *Listener {
	ctx, cancel := context.WithCancel(context.Background())
	l := &Listener{cfg: cfg, ready: make(chan net.Conn), closed: ctx.Done(), close: cancel}
	if !cfg.Address.IsValid() {
		return l
	}
	listener, err := l.bind()
	if err != nil {
		cfg.Taken(err)
	}
	l.running.Go(func() {
		for err != nil {
			if !l.pause(bindRetry) {
				return
			}
			if listener, err = l.bind(); err == nil {
				cfg.Freed(listener.Addr())
			}
		}
		closed := make(chan struct{})
		context.AfterFunc(ctx, func() {
			_ = listener.Close()
			close(closed)
		})
		l.acceptLoop(ctx, listener)
		<-closed // so that the address is free once Close has returned
	})
	return l
}

func (l *Listener) state() (bound net.Addr, bindErr error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bound, l.bindErr
}

func (l *Listener) bind() (net.Listener, error) {
	listener, err := net.Listen("tcp", l.cfg.Address.String())
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bindErr = err; err == nil {
		l.bound = listener.Addr()
	}
	return listener, err
}

// pause reports whether the listener is still open after it.
func (l *Listener) pause(d time.Duration) bool {
	select {
	case <-l.closed:
		return false
	case <-time.After(d):
		return true
	}
}

func (l *Listener) acceptLoop(ctx context.Context, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err == nil {
			l.trackHandshake(conn)
			l.running.Go(func() { l.handshake(ctx, conn) })
		} else if !l.pause(acceptRetry) {
			return
		}
	}
}

func (l *Listener) trackHandshake(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.handshakes) == maxHandshakes {
		_ = l.handshakes[0].Close()
		l.handshakes = slices.Delete(l.handshakes, 0, 1)
	}
	l.handshakes = append(l.handshakes, conn)
}

func (l *Listener) handshake(ctx context.Context, conn net.Conn) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secure := tls.Server(conn, l.cfg.TLS)
	err := secure.HandshakeContext(ctx)
	l.mu.Lock()
	l.handshakes = slices.DeleteFunc(l.handshakes, func(c net.Conn) bool { return c == conn })
	l.mu.Unlock()
	if err != nil {
		// Not a warning, or any user could fill the log.
		l.cfg.Logger.Debug("refused a client", "address", l.cfg.Address, "reason", err)
		_ = conn.Close()
		return
	}
	select {
	case l.ready <- secure:
	case <-l.closed:
		_ = conn.Close()
	}
}

// Accept returns the next client that has finished its handshake.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.ready:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close leaves the accepted connections open.
func (l *Listener) Close() error {
	l.close()
	l.running.Wait()
	return nil
}

// Addr is the address that was asked for.
func (l *Listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.cfg.Address) }
