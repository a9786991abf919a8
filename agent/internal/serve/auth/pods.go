package auth

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"podherd/agent/internal/state"
)

// PodKeys are what the API for pods needs. Its authority only signs the server's certificate: no port takes a client's from it.
type PodKeys struct {
	// Authority is the certificate that pods trust, as PEM.
	Authority string
	// Tokens signs the pods' tokens.
	Tokens crypto.Signer

	root tls.Certificate

	mu      sync.Mutex
	serving tls.Certificate
	address netip.Addr // that serving is for
}

// OpenPodKeys reads the keys in dir, and replaces one that is missing or damaged.
func OpenPodKeys(dir string, logger *slog.Logger) (*PodKeys, error) {
	root, err := keepKey(filepath.Join(dir, "pods-authority.pem"), logger, &x509.Certificate{
		Subject: pkix.Name{CommonName: "podherd authority for pods"}, NotAfter: noExpiry,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	})
	if err != nil {
		return nil, err
	}
	tokens, err := keepKey(filepath.Join(dir, "pods-tokens.pem"), logger, &x509.Certificate{Subject: pkix.Name{CommonName: "podherd tokens"}, NotAfter: noExpiry})
	if err != nil {
		return nil, err
	}
	signer, _ := tokens.PrivateKey.(crypto.Signer) // as every key of crypto/tls is
	return &PodKeys{Authority: string(encode("CERTIFICATE", root.Leaf.Raw)), Tokens: signer, root: root}, nil
}

// keepKey goes on with a key that it cannot save, so that a full disk keeps no pod from starting.
func keepKey(path string, logger *slog.Logger, template *x509.Certificate) (tls.Certificate, error) {
	text, err := os.ReadFile(path)
	if err == nil {
		pair, damage := tls.X509KeyPair(text, text)
		if damage == nil {
			return pair, nil
		}
		state.Quarantine(logger, path, path+".damaged", damage)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return tls.Certificate{}, fmt.Errorf("read a key of the API for pods: %w", err)
	}
	certificate, key, err := issue(template, nil)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make a key of the API for pods: %w", err)
	}
	if err := state.Write(path, slices.Concat(certificate, key)); err != nil {
		logger.Warn("cannot save a key of the API for pods; the next agent will make another", "reason", err)
	}
	return tls.X509KeyPair(certificate, key)
}

// Serving returns the certificate for the API's usual names and its cluster IP. Its key exists only in memory, so it needs no expiry.
func (k *PodKeys) Serving(clusterIP netip.Addr) (*tls.Certificate, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !clusterIP.IsValid() {
		return nil, errors.New("the API has no cluster IP yet")
	} else if k.address != clusterIP {
		certificate, key, err := issue(&x509.Certificate{
			Subject: pkix.Name{CommonName: "kubernetes"}, NotAfter: noExpiry, IPAddresses: []net.IP{clusterIP.AsSlice()},
			DNSNames: []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"},
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}, &k.root)
		if err == nil {
			k.serving, err = tls.X509KeyPair(certificate, key)
		}
		if err != nil {
			return nil, err
		}
		k.address = clusterIP
	}
	return new(k.serving), nil
}
