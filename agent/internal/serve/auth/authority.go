// Package auth decides who reaches the API: it owns the Unix socket, the node's
// certificate authority, and a loopback port that lets in only the clients
// whose certificates that authority signed.
//
// No key is made, and the disk is not touched, until someone asks for a
// kubeconfig or connects. Read [Port] first.
package auth

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"podherd/agent/internal/state"
)

// What goes into a kubeconfig cannot be renewed there, and may be made while
// the clock is wrong, so it is valid at all times.
var (
	epoch    = time.Unix(0, 0)
	noExpiry = time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC) // RFC 5280's "no expiry"
)

const (
	servingLifetime = 90 * 24 * time.Hour
	renewBefore     = servingLifetime / 3 // renewed when less than this is left
)

// authority keeps its key in one file and reads that at each use, so that
// deleting the file revokes every client.
type authority struct {
	path string
	ip   net.IP

	mu      sync.Mutex
	text    []byte // of the file, when root was parsed
	root    tls.Certificate
	serving tls.Certificate // in memory only
}

func (a *authority) load() error {
	text, err := os.ReadFile(a.path)
	if err != nil || a.text != nil && bytes.Equal(text, a.text) {
		return err
	}
	root, err := tls.X509KeyPair(text, text)
	if err != nil {
		return fmt.Errorf("%s is damaged (%w); delete it and ask for a new kubeconfig", a.path, err)
	}
	a.text, a.root, a.serving = text, root, tls.Certificate{}
	return nil
}

func (a *authority) create() error {
	certificate, key, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "podherd authority"}, NotAfter: noExpiry,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err == nil {
		err = state.Write(a.path, slices.Concat(certificate, key))
	}
	if err != nil {
		return fmt.Errorf("create the certificate authority: %w", err)
	}
	return a.load()
}

// credentials are what a client needs, as PEM.
type credentials struct{ authority, certificate, key []byte }

func (a *authority) newClient() (c credentials, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err = a.load(); errors.Is(err, fs.ErrNotExist) {
		err = a.create()
	}
	if err != nil {
		return c, err
	}
	c.authority = encode("CERTIFICATE", a.root.Leaf.Raw)
	c.certificate, c.key, err = issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "podherd admin"}, NotAfter: noExpiry,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, &a.root)
	return c, err
}

// handshakeConfig fails while there is no authority, as no client can then be ours.
func (a *authority) handshakeConfig(now time.Time) (*tls.Config, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.load(); err != nil {
		return nil, err
	}
	if a.serving.Leaf == nil || a.serving.Leaf.NotAfter.Sub(now) < renewBefore {
		certificate, key, err := issue(&x509.Certificate{
			Subject: pkix.Name{CommonName: "podherd"}, NotAfter: now.Add(servingLifetime),
			DNSNames: []string{"localhost"}, IPAddresses: []net.IP{a.ip},
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}, &a.root)
		if err == nil {
			a.serving, err = tls.X509KeyPair(certificate, key)
		}
		if err != nil {
			return nil, err
		}
	}
	clients := x509.NewCertPool()
	clients.AddCert(a.root.Leaf)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{a.serving},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients, SessionTicketsDisabled: true,
	}, nil
}

// SelfSigned makes a serving certificate for a host name. Its key exists only in memory, so it needs no expiry.
func SelfSigned(name string) (tls.Certificate, error) {
	certificate, key, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotAfter: noExpiry,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, nil)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make a serving certificate: %w", err)
	}
	return tls.X509KeyPair(certificate, key)
}

// issue makes a key and its certificate, as PEM. With no signer it signs itself.
func issue(template *x509.Certificate, signer *tls.Certificate) (certificate, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.NotBefore = epoch
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	if certificate, err = x509.CreateCertificate(rand.Reader, template, signer.Leaf, private.Public(), signer.PrivateKey); err != nil {
		return nil, nil, err
	}
	key, err = x509.MarshalPKCS8PrivateKey(private)
	return encode("CERTIFICATE", certificate), encode("PRIVATE KEY", key), err
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
