package join

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"podherd/agent/internal/state/membership"
	"podherd/internal/apiserver"
)

// signingTime is how long a cluster may take to sign its description for a new token.
const signingTime = 5 * time.Second

// discover finds the cluster's address and CA. The token is not sent: it only checks the answer's signature.
func discover(ctx context.Context, r Request) (m membership.Membership, err error) {
	id, secret, _ := strings.Cut(r.Token, ".")
	var info map[string]string
	for until := time.Now().Add(min(signingTime, r.Timeout)); ; time.Sleep(signingTime / 20) {
		if info, err = clusterInfo(ctx, r.Address, rest.TLSClientConfig{Insecure: true}); err != nil {
			return m, err
		} else if info["jws-kubeconfig-"+id] != "" {
			break
		} else if time.Now().After(until) {
			return m, fmt.Errorf("the cluster has no token with the ID %q: it has expired, or is another cluster's\nFix: %s", id, newInvitation)
		}
	}
	if !isSigned(info["kubeconfig"], info["jws-kubeconfig-"+id], secret) {
		return m, fmt.Errorf("the token is wrong: the cluster has one with the ID %q, but with another secret\nFix: %s", id, newInvitation)
	}
	if m, err = parseClusterInfo(info["kubeconfig"]); err != nil {
		return m, err
	}
	// Whoever has the token can sign, and could add a CA beside the pinned one.
	pinned, err := onlyPinned(m.CA, r.CAHashes)
	if err != nil {
		return m, err
	}
	again, err := clusterInfo(ctx, r.Address, rest.TLSClientConfig{CAData: pinned})
	if err == nil && again["kubeconfig"] != info["kubeconfig"] {
		err = fmt.Errorf("the cluster described itself differently once it was verified; something between this machine and %s may be changing its answers", r.Address)
	}
	return m, err
}

func clusterInfo(ctx context.Context, address string, tls rest.TLSClientConfig) (map[string]string, error) {
	server := "https://" + address
	anonymous, err := apiserver.New(&rest.Config{Host: server, TLSClientConfig: tls})
	if err != nil {
		return nil, err
	}
	defer anonymous.Close()
	info, err := anonymous.ConfigMaps(metav1.NamespacePublic).Get(ctx, "cluster-info")
	if err != nil && isUnanswered(err) {
		return nil, explain(server, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s does not publish kube-public/cluster-info, as a kubeadm cluster does: %w\nFix: check the address, or use \"podherd agent --kubeconfig\"", server, err)
	} else if problem := checkClock(anonymous.ClockAhead()); problem != nil && problem.Broken {
		return nil, problem
	}
	return info.Data, nil
}

// isSigned checks a JSON Web Signature whose content is detached.
func isSigned(content, jws, secret string) bool {
	header, signature, _ := strings.Cut(jws, "..")
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(header + "." + base64.RawURLEncoding.EncodeToString([]byte(content))))
	return hmac.Equal([]byte(signature), []byte(base64.RawURLEncoding.EncodeToString(mac.Sum(nil))))
}

func parseClusterInfo(text string) (m membership.Membership, err error) {
	kubeconfig, err := clientcmd.Load([]byte(text))
	if err != nil {
		return m, fmt.Errorf("read the cluster's cluster-info: %w", err)
	}
	for _, cluster := range kubeconfig.Clusters {
		m.Server, m.CA = cluster.Server, string(cluster.CertificateAuthorityData)
	}
	if len(kubeconfig.Clusters) != 1 || !strings.HasPrefix(m.Server, "https://") {
		return m, errors.New("the cluster's cluster-info must name one server, with https")
	}
	return m, nil
}

// onlyPinned returns, in PEM, the certificates in ca that have one of the hashes.
func onlyPinned(ca string, hashes []string) ([]byte, error) {
	certificates, err := cert.ParseCertsPEM([]byte(ca))
	if err != nil {
		return nil, fmt.Errorf("read the cluster's CA: %w", err)
	}
	certificates = slices.DeleteFunc(certificates, func(c *x509.Certificate) bool {
		own := fmt.Sprintf("sha256:%x", sha256.Sum256(c.RawSubjectPublicKeyInfo))
		return !slices.ContainsFunc(hashes, func(hash string) bool { return strings.EqualFold(hash, own) })
	})
	if len(certificates) == 0 { // the hash that was found is left out: to copy it would be to trust whoever answered
		return nil, errors.New("the cluster's CA does not match --discovery-token-ca-cert-hash, so this may not be the cluster that you mean; the token was not sent\nFix: " + newInvitation)
	}
	return cert.EncodeCertificates(certificates...)
}
