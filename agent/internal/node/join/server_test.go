package join

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/keyutil"
)

const testToken = "abcdef.0123456789abcdef"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func newAuthority() authority {
	key := newKey()
	self := &x509.Certificate{Subject: pkix.Name{CommonName: "kubernetes"}, IsCA: true, BasicConstraintsValid: true, NotAfter: time.Now().Add(time.Hour)}
	return authority{must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, self, self, key.Public(), key)))), key}
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func (a authority) pem() string { return string(certificatePEM(a.certificate.Raw)) }

func (a authority) pin() string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(a.certificate.RawSubjectPublicKeyInfo))
}

// sign takes the certificate's life relative to now.
func (a authority) sign(name string, key *ecdsa.PublicKey, from, to time.Duration) []byte {
	return certificatePEM(must(x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotBefore: time.Now().Add(from), NotAfter: time.Now().Add(to),
	}, a.certificate, key, a.key)))
}

func (a authority) pair(name string, from, to time.Duration) []byte {
	key := newKey()
	return append(a.sign(name, &key.PublicKey, from, to), must(keyutil.MarshalPrivateKeyToPEM(key))...)
}

// fakeServer answers as a kubeadm cluster does, and has the faults that a real one cannot be given.
type fakeServer struct {
	ca authority
	// The faults.
	serving    []byte // in place of a certificate from ca
	extraCA    string
	signer     *authority // of requests, in place of ca
	clockAhead time.Duration
	verdict    certificatesv1.RequestConditionType // in place of a certificate
	nodeReady  v1.ConditionStatus
	redirect   string

	*httptest.Server
	mu      sync.Mutex
	request signingRequest
	asked   []string          // the name of each request that was sent
	tokens  int               // requests that had one
	caller  *x509.Certificate // of the last request
}

func (s *fakeServer) start(t *testing.T) Request {
	if s.serving == nil {
		s.serving = s.ca.pair("api", -time.Hour, time.Hour)
	}
	s.Server = httptest.NewUnstartedServer(s)
	s.Config.ErrorLog, s.EnableHTTP2 = log.New(io.Discard, "", 0), true
	s.TLS = &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(s.serving, s.serving))}, ClientAuth: tls.RequestClientCert}
	s.StartTLS()
	t.Cleanup(s.Close)
	return Request{Address: s.Listener.Addr().String(), Token: testToken, CAHashes: []string{s.ca.pin()}, NodeName: "shop", Timeout: time.Minute, Note: func(string) {}}
}

func (s *fakeServer) kubeconfig(user string) string {
	return fmt.Sprintf(`{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}], users: [{name: u, user: {%s}}],
  clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %q}}]}`, user, s.URL, base64.StdEncoding.EncodeToString([]byte(s.ca.pem()+s.extraCA)))
}

func (s *fakeServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Has("watch") {
		<-r.Context().Done()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	if token != "" {
		s.tokens++
	}
	if len(r.TLS.PeerCertificates) > 0 {
		s.caller = r.TLS.PeerCertificates[0]
	}
	w.Header().Set("Date", time.Now().Add(s.clockAhead).UTC().Format(http.TimeFormat))
	w.Header().Set("Content-Type", "application/json")
	answer := func(version, kind, member string, value any) {
		fmt.Fprintf(w, `{"apiVersion": %q, "kind": %q, %q: %s}`, version, kind, member, must(json.Marshal(value)))
	}
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/cluster-info"):
		mac := hmac.New(sha256.New, []byte("0123456789abcdef"))
		mac.Write([]byte("header." + base64.RawURLEncoding.EncodeToString([]byte(s.kubeconfig("")))))
		answer("v1", "ConfigMap", "data", map[string]string{"kubeconfig": s.kubeconfig(""), "jws-kubeconfig-abcdef": "header.." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))})
	case s.redirect != "":
		http.Redirect(w, r, s.redirect, http.StatusTemporaryRedirect)
	case strings.HasSuffix(path, "/kubelet-config"):
		answer("v1", "ConfigMap", "data", map[string]string{"kubelet": "maxPods: 7"})
	case strings.HasSuffix(path, "/nodes/shop") && s.nodeReady != "":
		answer("v1", "Node", "status", v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: s.nodeReady}}})
	case strings.HasSuffix(path, "/selfsubjectreviews"): // a token is its user's name
		answer("authentication.k8s.io/v1", "SelfSubjectReview", "status", json.RawMessage(fmt.Sprintf(`{"userInfo": {"username": %q}}`, token)))
	case strings.HasSuffix(path, "/certificatesigningrequests") && r.Method == http.MethodPost:
		s.judge(must(io.ReadAll(r.Body)))
		answer("certificates.k8s.io/v1", "CertificateSigningRequest", "metadata", s.request.ObjectMeta)
	case strings.HasSuffix(path, "/certificatesigningrequests"):
		answer("certificates.k8s.io/v1", "CertificateSigningRequestList", "items", []signingRequest{s.request})
	default:
		http.NotFound(w, r)
	}
}

func (s *fakeServer) judge(protobuf []byte) {
	var envelope runtime.Unknown
	s.request = signingRequest{}
	must(0, envelope.Unmarshal(protobuf[4:]))
	must(0, s.request.Unmarshal(envelope.Raw))
	s.request.Name = cmp.Or(s.request.Name, "csr-1")
	if s.asked = append(s.asked, s.request.Name); s.verdict != "" {
		s.request.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: s.verdict, Status: v1.ConditionTrue, Reason: "Policy", Message: "no"}}
		return
	}
	block, _ := pem.Decode(s.request.Spec.Request)
	asked := must(x509.ParseCertificateRequest(block.Bytes))
	key, _ := asked.PublicKey.(*ecdsa.PublicKey)
	s.request.Status.Certificate = cmp.Or(s.signer, &s.ca).sign(asked.Subject.CommonName, key, -time.Minute, 24*time.Hour)
}

func (s *fakeServer) seen() (tokens int, caller *x509.Certificate) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tokens, s.caller
}
