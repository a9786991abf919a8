package auth

import (
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"time"
)

// Config says where a port listens.
type Config struct {
	// Address is on loopback; the zero value leaves the port shut.
	Address netip.AddrPort
	// Dir holds the authority's key.
	Dir    string
	Logger *slog.Logger
}

// Port is a listener whose connections have all shown our certificate.
type Port struct {
	*Listener
	authority authority
}

// Open makes the first try at the address before it returns.
func Open(cfg Config) *Port {
	p := &Port{authority: authority{path: filepath.Join(cfg.Dir, "authority.pem"), ip: cfg.Address.Addr().AsSlice()}}
	p.Listener = Listen(ListenConfig{
		Address: cfg.Address, Logger: cfg.Logger,
		TLS: &tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			return p.authority.handshakeConfig(time.Now())
		}},
		Taken: func(err error) {
			cfg.Logger.Warn("kubectl cannot connect until the address is free, or --api-address names another", "reason", err)
		},
		Freed: func(address net.Addr) { cfg.Logger.Info("kubectl can connect now", "address", address) },
	})
	return p
}

// Kubeconfig returns kubectl's settings for this port, with a new client certificate.
func (p *Port) Kubeconfig() ([]byte, error) {
	address, bindErr := p.state()
	if !p.cfg.Address.IsValid() {
		bindErr = errors.New("the agent was started with an empty --api-address")
	}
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
