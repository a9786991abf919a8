package auth

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

const (
	bindRetry        = 2 * time.Second
	acceptRetry      = 100 * time.Millisecond
	handshakeTimeout = 10 * time.Second
	// maxHandshakes bounds the connections that have yet to show a certificate,
	// since any user of the machine can open them. The oldest is closed first.
	maxHandshakes = 64
)

// Config says where a port listens.
type Config struct {
	// Address is on loopback; the zero value leaves the port shut.
	Address netip.AddrPort
	// Dir holds the authority's key.
	Dir    string
	Logger *slog.Logger
}

// Port is a listener whose connections have all shown our certificate. While
// its address is taken it accepts nothing, and keeps trying.
type Port struct {
	cfg           Config
	authority     authority
	authenticated chan net.Conn
	closed        <-chan struct{}
	close         context.CancelFunc
	running       sync.WaitGroup

	mu         sync.Mutex
	bound      net.Addr
	bindErr    error // why it is not bound
	handshakes []net.Conn
}

// Open makes the first try at the address before it returns.
func Open(cfg Config) *Port {
	ctx, cancel := context.WithCancel(context.Background())
	p := &Port{
		cfg: cfg, authenticated: make(chan net.Conn), closed: ctx.Done(), close: cancel,
		authority: authority{path: filepath.Join(cfg.Dir, "authority.pem"), ip: cfg.Address.Addr().AsSlice()},
	}
	if !cfg.Address.IsValid() {
		p.bindErr = errors.New("the agent was started with an empty --api-address")
		return p
	}
	listener, err := p.bind()
	if err != nil {
		cfg.Logger.Warn("kubectl cannot connect until the address is free, or --api-address names another", "reason", err)
	}
	p.running.Go(func() {
		for err != nil {
			if !p.pause(bindRetry) {
				return
			}
			if listener, err = p.bind(); err == nil {
				cfg.Logger.Info("kubectl can connect now", "address", listener.Addr())
			}
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		p.acceptLoop(ctx, listener)
	})
	return p
}

func (p *Port) bind() (net.Listener, error) {
	listener, err := net.Listen("tcp", p.cfg.Address.String())
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bindErr = err; err == nil {
		p.bound = listener.Addr()
	}
	return listener, err
}

// pause reports whether the port is still open after it.
func (p *Port) pause(d time.Duration) bool {
	select {
	case <-p.closed:
		return false
	case <-time.After(d):
		return true
	}
}

func (p *Port) acceptLoop(ctx context.Context, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err == nil {
			p.trackHandshake(conn)
			p.running.Go(func() { p.handshake(ctx, conn) })
		} else if !p.pause(acceptRetry) {
			return
		}
	}
}

func (p *Port) trackHandshake(conn net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.handshakes) == maxHandshakes {
		_ = p.handshakes[0].Close()
		p.handshakes = slices.Delete(p.handshakes, 0, 1)
	}
	p.handshakes = append(p.handshakes, conn)
}

func (p *Port) handshake(ctx context.Context, conn net.Conn) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secure := tls.Server(conn, &tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return p.authority.handshakeConfig(time.Now())
	}})
	err := secure.HandshakeContext(ctx)
	p.mu.Lock()
	p.handshakes = slices.DeleteFunc(p.handshakes, func(c net.Conn) bool { return c == conn })
	p.mu.Unlock()
	if err != nil {
		// Not a warning, or any user could fill the log.
		p.cfg.Logger.Debug("refused a client of the API's port", "reason", err)
		_ = conn.Close()
		return
	}
	select {
	case p.authenticated <- secure:
	case <-p.closed:
		_ = conn.Close()
	}
}

// Accept returns the next client that has shown our certificate.
func (p *Port) Accept() (net.Conn, error) {
	select {
	case conn := <-p.authenticated:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// Close leaves the accepted connections open.
func (p *Port) Close() error {
	p.close()
	p.running.Wait()
	return nil
}

// Addr is the address that was asked for.
func (p *Port) Addr() net.Addr { return net.TCPAddrFromAddrPort(p.cfg.Address) }

// Kubeconfig returns kubectl's settings for this port, with a new client certificate.
func (p *Port) Kubeconfig() ([]byte, error) {
	p.mu.Lock()
	address, bindErr := p.bound, p.bindErr
	p.mu.Unlock()
	if bindErr != nil {
		return nil, fmt.Errorf("there is no port for kubectl: %w; give the agent an --api-address that is free", bindErr)
	}
	c, err := p.authority.newClient()
	if err != nil {
		return nil, err
	}
	text := base64.StdEncoding.EncodeToString
	return fmt.Appendf(nil, kubeconfig, address, text(c.authority), text(c.certificate), text(c.key)), nil
}

const kubeconfig = `apiVersion: v1
kind: Config
current-context: podherd
contexts:
- name: podherd
  context:
    cluster: podherd
    user: podherd
clusters:
- name: podherd
  cluster:
    server: https://%s
    certificate-authority-data: %s
users:
- name: podherd
  user:
    client-certificate-data: %s
    client-key-data: %s
`
