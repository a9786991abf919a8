package auth

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCertificatesHoldWhateverTheClockDoes(t *testing.T) {
	a := &authority{path: filepath.Join(t.TempDir(), "authority.pem"), ip: net.IPv4(127, 0, 0, 1)}
	c, err := a.newClient()
	must(t, err)
	client, err := tls.X509KeyPair(c.certificate, c.key)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.authority)
	const day = 24 * time.Hour
	now := time.Now()
	for _, at := range []time.Time{time.Unix(5, 0), now, now.Add(89 * day), now.AddDate(50, 0, 0), now} {
		cfg, err := a.handshakeConfig(at)
		must(t, err)
		for _, then := range []time.Time{at, at.Add(29 * day)} {
			_, err = cfg.Certificates[0].Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: "127.0.0.1", CurrentTime: then})
			must(t, err)
		}
		_, err = client.Leaf.Verify(x509.VerifyOptions{Roots: cfg.ClientCAs, CurrentTime: at, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
		must(t, err)
	}
}

func TestADamagedAuthorityIsNamedAndKept(t *testing.T) {
	a := &authority{path: filepath.Join(t.TempDir(), "authority.pem")}
	must(t, os.WriteFile(a.path, nil, 0o600))
	if _, err := a.newClient(); err == nil || !strings.Contains(err.Error(), a.path+" is damaged") {
		t.Fatalf("got %v, want the file to be named", err)
	}
	must(t, os.Remove(a.path))
	_, err := a.newClient()
	must(t, err)
}
