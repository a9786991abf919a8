package auth

import (
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"testing"
	"time"
)

// testdata/format1 has a throwaway authority, and the two certificates of a kubeconfig from it.
// Every later release must open it, so never edit it: add a sample for a new format.
func TestSampleKubeconfigIsStillGood(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/format1")))
	read := func(name string) *x509.Certificate {
		text, err := os.ReadFile(dir + "/" + name)
		must(t, err)
		block, _ := pem.Decode(text)
		certificate, err := x509.ParseCertificate(block.Bytes)
		must(t, err)
		return certificate
	}
	p := Open(Config{Dir: dir + "/tls"})
	defer p.Close()
	p.authority.ip = net.IPv4(127, 0, 0, 1)
	cfg, err := p.authority.handshakeConfig(time.Now())
	must(t, err)
	_, err = read("client.crt").Verify(x509.VerifyOptions{Roots: cfg.ClientCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	must(t, err)
	must(t, cfg.Certificates[0].Leaf.CheckSignatureFrom(read("ca.crt")))
}
