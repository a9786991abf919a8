package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"net/http"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/test/internal/node"
)

// A Credential says who calls. The zero value is nobody.
type Credential struct {
	Certificate *tls.Certificate
	Token       string
}

// CertificateFor returns a client certificate that the cluster's CA has signed. The group system:masters has every right.
func (c *Cluster) CertificateFor(user string, groups ...string) Credential {
	c.Helper()
	ca, err := tls.LoadX509KeyPair(Dir+"/pki/ca.crt", Dir+"/pki/ca.key")
	c.Must(err)
	return c.sign(ca, user, groups)
}

// ForeignCertificate returns an admin's certificate from another CA that has the name of the cluster's.
func (c *Cluster) ForeignCertificate() Credential {
	c.Helper()
	key := c.newKey()
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "kubernetes"}, PublicKey: key.Public()}
	return c.sign(tls.Certificate{Leaf: ca, PrivateKey: key}, "admin", []string{"system:masters"})
}

func (c *Cluster) newKey() *ecdsa.PrivateKey {
	c.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.Must(err)
	return key
}

func (c *Cluster) sign(ca tls.Certificate, user string, groups []string) Credential {
	c.Helper()
	key := c.newKey()
	signed, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, ca.Leaf, key.Public(), ca.PrivateKey)
	c.Must(err)
	return Credential{Certificate: &tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key}}
}

// TokenFor makes a service account in c.Namespace, and returns its token. It has no rights until a role is bound to it.
func (c *Cluster) TokenFor(account string) Credential {
	c.Helper()
	Apply(c, &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: account}})
	var answer authenticationv1.TokenRequest
	c.Must(c.request(http.MethodPost, c.objectPath(mustResource[v1.ServiceAccount](c), account)+"/token", "application/json", []byte("{}"), &answer))
	return Credential{Token: answer.Status.Token}
}

// AskNode sends a request to this node's port 10250, and returns the answer's status and body.
// As kubeadm's API server does, it accepts any certificate from the node.
func (c *Cluster) AskNode(as Credential, method, target string) (status int, body string, err error) {
	request, err := http.NewRequest(method, "https://"+c.IP+":10250"+target, nil)
	if err != nil {
		return 0, "", err
	}
	if as.Token != "" {
		request.Header.Set("Authorization", "Bearer "+as.Token)
	}
	client := as.client(&tls.Config{InsecureSkipVerify: true})
	defer client.CloseIdleConnections()
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

func (c *Cluster) adminClient(ca *x509.Certificate) *http.Client {
	c.Helper()
	roots := x509.NewCertPool()
	roots.AddCert(ca)
	return c.CertificateFor("admin", "system:masters").client(&tls.Config{RootCAs: roots})
}

func (as Credential) client(config *tls.Config) *http.Client {
	if as.Certificate != nil {
		// Sent whichever CAs the server asks for.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return as.Certificate, nil }
	}
	return &http.Client{Timeout: node.Timeout, Transport: &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: config}}
}
