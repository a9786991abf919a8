package join

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"podherd/agent/internal/state/membership"
	"podherd/internal/apiserver"
)

// discover finds the cluster's address and CA. The token is not sent: it only checks the answer's signature.
func discover(ctx context.Context, r Request) (m membership.Membership, err error) {
	info, err := clusterInfo(ctx, r.Address, rest.TLSClientConfig{Insecure: true})
	if err != nil {
		return m, err
	}
	if err := checkSignature(info, r.Token); err != nil {
		return m, err
	}
	kubeconfig, err := clientcmd.Load([]byte(info.Data["kubeconfig"]))
	if err != nil {
		return m, fmt.Errorf("read the cluster's description of itself: %w", err)
	}
	for _, cluster := range kubeconfig.Clusters {
		m.Server, m.CA = cluster.Server, string(cluster.CertificateAuthorityData)
	}
	if err := checkPin(m.CA, r.CAHashes); err != nil {
		return m, err
	}
	again, err := clusterInfo(ctx, r.Address, rest.TLSClientConfig{CAData: []byte(m.CA)})
	if err == nil && again.Data["kubeconfig"] != info.Data["kubeconfig"] {
		err = errors.New("the cluster described itself in two ways")
	}
	return m, err
}

func clusterInfo(ctx context.Context, address string, tls rest.TLSClientConfig) (*v1.ConfigMap, error) {
	anonymous, err := apiserver.New(&rest.Config{Host: "https://" + address, TLSClientConfig: tls})
	if err != nil {
		return nil, err
	}
	return anonymous.ConfigMaps(metav1.NamespacePublic).Get(ctx, "cluster-info")
}

func checkSignature(info *v1.ConfigMap, token string) error {
	id, secret, _ := strings.Cut(token, ".")
	header, signature, found := strings.Cut(info.Data["jws-kubeconfig-"+id], "..")
	if !found {
		return fmt.Errorf("the cluster has no token %s", id)
	}
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(header + "." + base64.RawURLEncoding.EncodeToString([]byte(info.Data["kubeconfig"]))))
	if !hmac.Equal([]byte(signature), []byte(base64.RawURLEncoding.EncodeToString(mac.Sum(nil)))) {
		return fmt.Errorf("the secret of token %s is wrong", id)
	}
	return nil
}

func checkPin(ca string, hashes []string) error {
	certificates, err := cert.ParseCertsPEM([]byte(ca))
	if err != nil {
		return fmt.Errorf("read the cluster's CA: %w", err)
	}
	for _, c := range certificates {
		if slices.Contains(hashes, fmt.Sprintf("sha256:%x", sha256.Sum256(c.RawSubjectPublicKeyInfo))) {
			return nil
		}
	}
	return errors.New("the cluster's CA does not match --discovery-token-ca-cert-hash")
}
