package join

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"fmt"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"podherd/internal/apiserver"
)

// requestCertificate returns a new key and its client certificate, in PEM.
func requestCertificate(ctx context.Context, client *apiserver.Client, nodeName string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return nil, err
	}
	requestPEM, err := cert.MakeCSR(key, &pkix.Name{Organization: []string{"system:nodes"}, CommonName: "system:node:" + nodeName}, nil, nil)
	if err != nil {
		return nil, err
	}
	request, err := client.SigningRequests().Create(ctx, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: requestPEM, SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	})
	if err != nil {
		return nil, fmt.Errorf("ask for a certificate: %w", err)
	}
	certificate, err := awaitCertificate(ctx, client, request.Name)
	return slices.Concat(certificate, keyPEM), err
}

func awaitCertificate(ctx context.Context, client *apiserver.Client, name string) (certificate []byte, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	see := func(request *certificatesv1.CertificateSigningRequest, _ bool) {
		if len(request.Status.Certificate) > 0 {
			certificate = request.Status.Certificate
			cancel()
		}
	}
	client.SigningRequests().Follow(ctx, apiserver.Named(name), apiserver.Follower[*certificatesv1.CertificateSigningRequest]{
		Changed: see,
		Listed: func(all []*certificatesv1.CertificateSigningRequest) {
			for _, request := range all {
				see(request, false)
			}
		},
	})
	if certificate == nil {
		return nil, fmt.Errorf("wait for CertificateSigningRequest %s: %w", name, context.Cause(ctx))
	}
	return certificate, nil
}
