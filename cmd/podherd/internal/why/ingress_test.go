package why

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	networking "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/internal/apitypes"
)

func keyPair(t *testing.T, host string, end time.Time) map[string][]byte {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{DNSNames: []string{host}, NotBefore: end.AddDate(0, 0, -90), NotAfter: end}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		t.Fatal(err)
	}
	return map[string][]byte{
		v1.TLSCertKey: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), v1.TLSPrivateKeyKey: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	}
}

func servingIngress(t *testing.T, now time.Time) IngressState {
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "shop", Name: name} }
	slice := &discovery.EndpointSlice{ObjectMeta: named("web-1"), Ports: []discovery.EndpointPort{{Name: new("http")}}, Endpoints: []discovery.Endpoint{{}}}
	slice.Labels = map[string]string{discovery.LabelServiceName: "web"}
	return IngressState{
		Ingress: &networking.Ingress{ObjectMeta: named("site"), Spec: networking.IngressSpec{
			IngressClassName: new("traefik"), TLS: []networking.IngressTLS{{Hosts: []string{"www.shop.test"}, SecretName: "tls"}},
			DefaultBackend: &networking.IngressBackend{Service: &networking.IngressServiceBackend{Name: "web", Port: networking.ServiceBackendPort{Number: 80}}},
		}},
		Source:   apitypes.Source{Place: "site.yaml:1", Lines: map[string]int{"spec": 4, "spec.ingressClassName": 5, "spec.tls[0]": 7, "spec.defaultBackend.service.name": 10, "spec.defaultBackend.service.port": 11}},
		Classes:  []*networking.IngressClass{{ObjectMeta: metav1.ObjectMeta{Name: "traefik"}, Spec: networking.IngressClassSpec{Controller: "traefik.io/ingress-controller"}}},
		Watchers: apitypes.Watchers{Programs: []string{"kubectl", "traefik"}},
		Services: []*v1.Service{{ObjectMeta: named("web"), Spec: v1.ServiceSpec{Ports: []v1.ServicePort{{Name: "http", Port: 80}}}}},
		Slices:   []*discovery.EndpointSlice{slice},
		Secrets: map[string]TLSSecret{"tls": {
			&v1.Secret{ObjectMeta: named("tls"), Data: keyPair(t, "*.shop.test", now.AddDate(0, 1, 0))}, apitypes.Source{Place: "tls.yaml:2"},
		}},
	}
}

func TestIngress(t *testing.T) {
	now := time.Now()
	holding := func(host string, days int) func(*IngressState) {
		return func(s *IngressState) { s.Secrets["tls"].Data = keyPair(t, host, now.AddDate(0, 0, days)) }
	}
	for want, edit := range map[string]func(*IngressState){
		"": func(*IngressState) {},
		"Problem MissingIngressClass site.yaml:5":    func(s *IngressState) { s.Classes = nil },
		"Warning NoIngressClass site.yaml:5":         func(s *IngressState) { s.Ingress.Spec.IngressClassName = nil },
		"Problem NoController site.yaml:5":           func(s *IngressState) { s.Watchers.Programs = []string{"kubectl", "Prometheus"} },
		"Warning OtherController site.yaml:5":        func(s *IngressState) { s.Classes[0].Spec.Controller = "k8s.io/ingress-nginx" },
		"Problem MissingService site.yaml:10":        func(s *IngressState) { s.Services[0].Namespace = "other" },
		"Problem MissingServicePort site.yaml:11":    func(s *IngressState) { s.Services[0].Spec.Ports[0].Port = 81 },
		"Problem NoReadyEndpoints site.yaml:10":      func(s *IngressState) { s.Slices[0].Endpoints[0].Conditions.Ready = new(false) },
		"Problem MissingSecret site.yaml:7":          func(s *IngressState) { s.Secrets = nil },
		"Problem MissingKey tls.yaml:2":              func(s *IngressState) { delete(s.Secrets["tls"].Data, v1.TLSPrivateKeyKey) },
		"Problem BadCertificate tls.yaml:2":          func(s *IngressState) { s.Secrets["tls"].Data[v1.TLSCertKey] = keyPair(t, "a", now)[v1.TLSCertKey] },
		"Problem CertificateExpired tls.yaml:2":      holding("www.shop.test", -1),
		"Warning CertificateExpiresSoon tls.yaml:2":  holding("www.shop.test", 3),
		"Problem CertificateNotYetValid tls.yaml:2":  holding("www.shop.test", 100),
		"Problem CertificateForOtherName tls.yaml:2": holding("shop.test", 30),
	} {
		state := servingIngress(t, now)
		edit(&state)
		report, got := Ingress(state, nil, now), ""
		for _, f := range report.Findings {
			got += fmt.Sprintf("%s %s %s:%d", f.Severity, f.Reason, f.Changes[0].File, f.Changes[0].Line)
		}
		if got != want || report.Well == strings.HasPrefix(want, "Problem") {
			t.Errorf("got %q, want %q, in %+v", got, want, report)
		}
	}
}
