package join

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"podherd/internal/apiserver"
)

const (
	nodeUserPrefix = "system:node:"
	// usualApproval is more than a cluster takes that approves requests by itself.
	usualApproval = 3 * time.Second
)

type signingRequest = certificatesv1.CertificateSigningRequest

// requestCertificate returns a new key and its client certificate, in PEM.
func requestCertificate(ctx context.Context, client *apiserver.Client, nodeName string, note func(string)) ([]byte, error) {
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return nil, err
	}
	request, err := newRequest(key, nodeName, certificatesv1.KubeAPIServerClientKubeletSignerName, certificatesv1.UsageClientAuth, nil)
	if err != nil {
		return nil, err
	}
	request.GenerateName = "csr-"
	if request, err = client.SigningRequests().Create(ctx, request); err != nil {
		return nil, fmt.Errorf("ask for a certificate: %w", err)
	}
	defer time.AfterFunc(usualApproval, func() {
		note(fmt.Sprintf(`Waiting for the node's certificate. If the cluster does not approve requests by itself, run "kubectl certificate approve %s".`, request.Name))
	}).Stop()
	certificate, err := awaitCertificate(ctx, client, request.Name)
	if err != nil {
		return nil, err
	}
	return withKey(certificate, key, request.Name)
}

// newRequest has no name yet. Each of hosts is a DNS name or an IP address.
func newRequest(keyPEM []byte, nodeName, signer string, usage certificatesv1.KeyUsage, hosts []string) (*signingRequest, error) {
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, err
	}
	template := &x509.CertificateRequest{Subject: pkix.Name{Organization: []string{"system:nodes"}, CommonName: nodeUserPrefix + nodeName}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	request, err := cert.MakeCSRFromTemplate(key, template)
	return &signingRequest{Spec: certificatesv1.CertificateSigningRequestSpec{
		Request: request, SignerName: signer, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, usage},
	}}, err
}

func withKey(certificate, key []byte, request string) ([]byte, error) {
	both := slices.Concat(certificate, []byte("\n"), key)
	if _, err := tls.X509KeyPair(both, both); err != nil {
		return nil, fmt.Errorf("the certificate for request %s is of no use: %w", request, err)
	}
	return both, nil
}

func awaitCertificate(ctx context.Context, client *apiserver.Client, name string) (certificate []byte, err error) {
	ctx, settle := context.WithCancelCause(ctx)
	defer settle(nil)
	var approved bool
	see := func(request *signingRequest, deleted bool) {
		for _, c := range request.Status.Conditions {
			switch {
			case c.Status != v1.ConditionTrue:
			case c.Type == certificatesv1.CertificateApproved:
				approved = true
			case c.Type == certificatesv1.CertificateDenied:
				settle(fmt.Errorf("the cluster denied the node's certificate request %s (%s: %s)\nFix: ask the cluster's admin", name, c.Reason, c.Message))
			case c.Type == certificatesv1.CertificateFailed:
				settle(fmt.Errorf("the cluster could not sign the node's certificate request %s (%s: %s)", name, c.Reason, c.Message))
			}
		}
		if certificate = request.Status.Certificate; len(certificate) > 0 || deleted {
			settle(fmt.Errorf("the node's certificate request %s was deleted", name))
		}
	}
	var failure error
	client.SigningRequests().Follow(ctx, apiserver.Named(name), apiserver.Follower[*signingRequest]{
		Changed: see,
		Failed:  func(err error) { failure = err },
		Listed: func(all []*signingRequest) {
			if len(all) == 0 {
				see(&signingRequest{}, true)
			} else {
				see(all[0], false)
			}
		},
	})
	switch cause := context.Cause(ctx); {
	case len(certificate) > 0:
		return certificate, nil
	case !errors.Is(cause, context.DeadlineExceeded):
		return nil, cause
	case failure != nil:
		return nil, fmt.Errorf("follow the node's certificate request %s: %w", name, failure)
	case approved:
		return nil, fmt.Errorf("the node's certificate request %s was approved, but not signed in time\nFix: see that kube-controller-manager runs, and has the key of the cluster's CA", name)
	}
	return nil, fmt.Errorf("the node's certificate request %s was not approved in time\nFix: see that kube-controller-manager runs, or approve the next request with \"kubectl certificate approve\"", name)
}

// renewalTime is at 70 to 90% of a certificate's life, so that nodes that joined together do not renew together.
func renewalTime(c *x509.Certificate) time.Time {
	share := 0.7 + 0.2*float64(sha256.Sum256(c.Raw)[0])/255
	return c.NotBefore.Add(time.Duration(share * float64(c.NotAfter.Sub(c.NotBefore))))
}
