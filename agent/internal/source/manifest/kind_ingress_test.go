package manifest

import (
	"strings"
	"testing"
)

const shopIngress = `apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: shop}
spec:
  ingressClassName: traefik
  tls: [{hosts: ["*.shop.test"], secretName: shop-tls}]
  rules:
  - host: www.shop.test
    http:
      paths:
      - path: /api
        pathType: Prefix
        backend: {service: {name: web, port: {number: 80}}}
`

const traefikClass = `apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: traefik, annotations: {ingressclass.kubernetes.io/is-default-class: "true"}}
spec: {controller: traefik.io/ingress-controller}
`

func TestIngressRules(t *testing.T) {
	const both = shopIngress + "---\n" + traefikClass
	if result := Parse("a.yaml", []byte(both)); len(result.Objects) != 2 || len(result.Warnings)+len(result.Notes) > 0 {
		t.Fatalf("got %+v", result)
	}
	for _, c := range []struct{ old, edit, want string }{
		{"{name: shop}", "{name: shop, annotations: {kubernetes.io/ingress.class: nginx}}", ":3: metadata.annotations[kubernetes.io/ingress.class]: must be the same"},
		{"*.shop.test", "shop.*.test", ":6: spec.tls[0].hosts[0]"},
		{"shop-tls", "Shop", ":6: spec.tls[0].secretName"},
		{"www.shop.test", "192.0.2.1", ":8: spec.rules[0].host: must be a name"},
		{"www.shop.test", "shop.test:80", ":8: spec.rules[0].host"},
		{"/api", "api", `:11: spec.rules[0].http.paths[0].path: must begin with "/"`},
		{"/api", "/a/../b", `must not contain "/../"`},
		{"/api", "/a/.", `must not end in "/."`},
		{"Prefix", "prefix", `:12: spec.rules[0].http.paths[0].pathType: must be one of`},
		{"        pathType: Prefix\n", "", "pathType: is required"},
		{"{number: 80}", "{number: 80, name: http}", "a name or a number, not both"},
		{"{number: 80}", "{number: 70000}", "must be from 1 to 65535"},
		{", port: {number: 80}", "", "needs a name or a number"},
		{"{service: {name: web, port: {number: 80}}}", "{}", ":13: spec.rules[0].http.paths[0].backend: needs a service"},
		{"traefik.io/ingress-controller", "traefik", ":18: spec.controller"},
		{"ingress-controller", "x, parameters: {kind: ConfigMap, name: a, scope: Namespace}", "spec.parameters.namespace: is required"},
	} {
		if got := joined(Parse("a.yaml", []byte(strings.Replace(both, c.old, c.edit, 1))).Errors); !strings.Contains(got, c.want) {
			t.Errorf("with %s: got %q, want %q", c.edit, got, c.want)
		}
	}
}

func TestIngressReferences(t *testing.T) {
	const (
		service = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 8000, targetPort: 80}]}}\n---\n"
		secret  = "{apiVersion: v1, kind: Secret, metadata: {name: shop-tls}, stringData: {tls.crt: a}}\n---\n"
	)
	for others, wants := range map[string][]string{
		"": {`a.yaml:5: spec.ingressClassName: IngressClass "traefik" is in none`, `a.yaml:6: spec.tls[0].secretName: Secret "shop-tls" is in none`,
			`Service "web" is in none of these files; without it, requests for www.shop.test/api fail`},
		service + secret: {"service/default/web (b.yaml:1) has no TCP port 80; it has 8000 (80 is its targetPort", "secret/default/shop-tls (b.yaml:3) has no tls.key"},
		traefikClass + "---\n" + strings.Replace(traefikClass, "name: traefik", "name: other", 1): {"ingressclass/traefik (b.yaml:3) is the default too"},
	} {
		found := CheckReferences([]File{{"a.yaml", []byte(shopIngress), true}, {"b.yaml", []byte(others), true}}, ReferenceOptions{})
		for _, want := range wants {
			if got := joined(found["a.yaml"].Warnings) + joined(found["b.yaml"].Warnings); !strings.Contains(got, want) {
				t.Errorf("no warning %q in\n%s", want, got)
			}
		}
	}
}

func TestANamespaceRefusesNoFile(t *testing.T) {
	const shop = "---\n{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: a}}}\n"
	result := Parse("a.yaml", []byte(web+shop+shop+strings.Replace(shop, "labels", "lables", 1)))
	if len(result.Objects) != 1 || len(result.Namespaces) != 2 || result.Namespaces[0].Labels["team"] != "a" || !strings.Contains(joined(result.Warnings), "the Namespace is skipped") {
		t.Errorf("got %+v", result)
	}
}
