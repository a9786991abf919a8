package why

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/apitypes"
)

// expiringSoon is when a certificate's end is worth a warning. Those that renew themselves have done so by then.
const expiringSoon = 14 * 24 * time.Hour

// TLSSecret is a Secret that an Ingress names, and where it is written.
type TLSSecret struct {
	*v1.Secret
	Source apitypes.Source
}

// certificate judges one entry of spec.tls. It does not ask who signed the certificate, since that is for each client.
func (s IngressState) certificate(i int, now time.Time) (findings []Finding) {
	entry, at := s.Ingress.Spec.TLS[i], fmt.Sprintf("spec.tls[%d]", i)
	if entry.SecretName == "" { // the controller has, or gets, one of its own
		return nil
	}
	secret, exists := s.Secrets[entry.SecretName]
	if !exists {
		return []Finding{{
			Severity: Problem, Reason: "MissingSecret",
			Cause:   fmt.Sprintf("There is no Secret %q in namespace %q, so the controller has no certificate for these hosts.", entry.SecretName, s.Ingress.Namespace),
			Changes: []Change{s.change(at+".secretName", "Correct the name, or add a Secret of type kubernetes.io/tls to a manifest.")},
		}}
	}
	add := func(severity Severity, reason, field, advice, format string, args ...any) {
		findings = append(findings, Finding{
			Severity: severity, Reason: reason, Cause: fmt.Sprintf("Secret %q ", secret.Name) + fmt.Sprintf(format, args...),
			Changes: []Change{changeAt(secret.Source, "data", "%s", advice), s.change(at+field, "Or correct this.")},
		})
	}
	const putPair, renew = "Put the certificate in tls.crt and its private key in tls.key, both as PEM.", "Put a new certificate here."
	for _, key := range []string{v1.TLSCertKey, v1.TLSPrivateKeyKey} {
		if len(secret.Data[key]) == 0 {
			add(Problem, "MissingKey", ".secretName", putPair, "has no %s, so it is no certificate.", key)
			return findings
		}
	}
	pair, err := tls.X509KeyPair(secret.Data[v1.TLSCertKey], secret.Data[v1.TLSPrivateKeyKey])
	if err != nil {
		add(Problem, "BadCertificate", ".secretName", putPair, "holds no usable certificate: %s.", strings.TrimPrefix(err.Error(), "tls: "))
		return findings
	}
	switch leaf := pair.Leaf; {
	case now.After(leaf.NotAfter):
		add(Problem, "CertificateExpired", ".secretName", renew, "holds a certificate that expired on %s.", moment(leaf.NotAfter))
	case now.Before(leaf.NotBefore):
		add(Problem, "CertificateNotYetValid", ".secretName", "Put another certificate here, or set the node's clock.", "holds a certificate that is not valid until %s.", moment(leaf.NotBefore))
	case leaf.NotAfter.Sub(now) < min(expiringSoon, leaf.NotAfter.Sub(leaf.NotBefore)/3):
		add(Warning, "CertificateExpiresSoon", ".secretName", renew, "holds a certificate that expires on %s.", moment(leaf.NotAfter))
	}
	for j, host := range entry.Hosts {
		if pair.Leaf.VerifyHostname(host) != nil {
			add(Problem, "CertificateForOtherName", fmt.Sprintf(".hosts[%d]", j), "Put a certificate here that has "+host+" as a subject alternative name.",
				"holds a certificate for %s, not for %s.", cmp.Or(strings.Join(pair.Leaf.DNSNames, ", "), "no host name"), host)
		}
	}
	return findings
}

func moment(t time.Time) string { return t.UTC().Format("2006-01-02 at 15:04 MST") }
