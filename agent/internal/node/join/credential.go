package join

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"podherd/agent/internal/state/membership"
)

// credential is how the node reaches its API server, with the content of its files as they were at one moment.
type credential struct {
	*rest.Config
	certificate *x509.Certificate // nil with a token or an exec plugin
}

func loadCredential(store membership.Store, m *membership.Membership) (credential, error) {
	if m.Kubeconfig == "" {
		return joinedCredential(store, m)
	}
	given, err := readKubeconfig(m.Kubeconfig)
	if err != nil {
		return given, fmt.Errorf("read the kubeconfig %s: %w", m.Kubeconfig, err)
	}
	// podherd never writes to a kubeconfig's files, so it keeps a renewed certificate among its own.
	if renewed, err := joinedCredential(store, m); err == nil && given.yieldsTo(renewed.certificate) {
		given.CertData, given.KeyData, given.certificate = renewed.CertData, renewed.KeyData, renewed.certificate
	}
	return given, nil
}

func joinedCredential(store membership.Store, m *membership.Membership) (credential, error) {
	both, err := os.ReadFile(store.ClientPath())
	if err != nil {
		return credential{}, err
	}
	c, err := newCredential(&rest.Config{Host: m.Server, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(m.CA), CertData: both, KeyData: both}})
	if err != nil || c.certificate == nil {
		return c, fmt.Errorf("%s holds no certificate with its key", store.ClientPath())
	}
	return c, nil
}

func readKubeconfig(path string) (credential, error) {
	file, err := clientcmd.LoadFromFile(path)
	if err == nil {
		err = clientcmd.ResolveLocalPaths(file)
	}
	if err != nil {
		return credential{}, err
	} else if file.Contexts[file.CurrentContext] == nil {
		return credential{}, errors.New("it has no current context")
	}
	cfg, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err == nil {
		err = rest.LoadTLSFiles(cfg)
	}
	if err != nil {
		return credential{}, err
	} else if !rest.IsConfigTransportTLS(*cfg) {
		return credential{}, errors.New("its server must use https")
	}
	c, err := newCredential(cfg)
	if cfg.CertFile != "" && c.certificate == nil {
		return c, fmt.Errorf("%s and %s hold no certificate with its key", cfg.CertFile, cmp.Or(cfg.KeyFile, "client-key-data"))
	} else if _, bad := cert.ParseCertsPEM(cfg.CAData); cfg.CAFile != "" && bad != nil {
		return c, fmt.Errorf("%s holds no certificate", cfg.CAFile)
	}
	cfg.CAFile, cfg.CertFile, cfg.KeyFile = "", "", ""
	return c, err
}

func newCredential(cfg *rest.Config) (credential, error) {
	if len(cfg.CertData) == 0 {
		return credential{Config: cfg}, nil
	}
	pair, err := tls.X509KeyPair(cfg.CertData, cfg.KeyData)
	return credential{cfg, pair.Leaf}, err
}

// yieldsTo reports whether next is a later certificate for the same user in the same cluster.
func (c credential) yieldsTo(next *x509.Certificate) bool {
	last := c.certificate
	if last == nil || next.Subject.CommonName != last.Subject.CommonName || !next.NotBefore.After(last.NotBefore) {
		return false
	} else if bytes.Equal(next.RawIssuer, last.RawIssuer) && bytes.Equal(next.AuthorityKeyId, last.AuthorityKeyId) {
		return true
	}
	authorities, _ := cert.ParseCertsPEM(c.CAData) // a kubeconfig may have none, and has two while the cluster changes its CA
	return slices.ContainsFunc(authorities, func(ca *x509.Certificate) bool { return next.CheckSignatureFrom(ca) == nil })
}

// checkRenewed fails for a certificate and key that loadCredential would pass over for a kubeconfig's.
func (c credential) checkRenewed(both []byte) error {
	pair, err := tls.X509KeyPair(both, both)
	if err == nil && !c.yieldsTo(pair.Leaf) {
		err = fmt.Errorf("the new one, from %q, is not later than the kubeconfig's, or is from a CA that the kubeconfig does not name", pair.Leaf.Issuer)
	}
	return err
}

// nodeName is "" unless the credential is a Node's certificate.
func (c credential) nodeName() string {
	if c.certificate == nil {
		return ""
	}
	return nodeOf(c.certificate.Subject.CommonName)
}

func nodeOf(user string) string {
	if name, isNode := strings.CutPrefix(user, nodeUserPrefix); isNode {
		return name
	}
	return ""
}

func (c credential) equal(other credential) bool {
	a, b := *c.Config, *other.Config
	a.Proxy, b.Proxy = nil, nil // functions never compare equal
	return reflect.DeepEqual(a, b)
}
