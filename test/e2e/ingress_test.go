//go:build root

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"podherd/test/internal/node"
)

const brokenIngress = `apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: site, namespace: shop}
spec:
  tls:
  - {hosts: [shop.test], secretName: gone}
  - {hosts: [shop.test], secretName: login}
  rules:
  - host: shop.test
    http:
      paths:
      - {path: /a, pathType: Prefix, backend: {service: {name: gone, port: {number: 80}}}}
      - {path: /b, pathType: Prefix, backend: {service: {name: web, port: {number: 81}}}}
      - {path: /c, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: shop}, stringData: {password: hunter2}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: a}}}
`

const defaultClass = `
{apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: traefik.io/ingress-controller},
 metadata: {name: traefik, annotations: {ingressclass.kubernetes.io/is-default-class: "true"}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: b}}}
`

func TestWhatControllersRead(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("ingress", func(n *node.Node) {
			for name, text := range map[string]string{"site": brokenIngress, "class": defaultClass} {
				n.WriteFile("/tmp/ingress/"+name+".yaml", text)
			}
			n.CLI("apply", "-f", "/tmp/ingress")
			wantMatch(n, n.Kubectl("get", "ing,ingressclass,secrets", "-A"),
				`site +traefik +shop.test +`+n.IP+` +80, 443 `, `traefik +traefik.io/ingress-controller +<none> `, `login +Opaque +1 `)
			wantMatch(n, n.Kubectl("get", "ns", "-l", "team=a,tier=b"), `^shop +Active`)
			wantMatch(n, n.Kubectl("get", "secret", "login", "-n", "shop", "-o", "jsonpath={.data.password}"), `^aHVudGVyMg==$`)
			wantMatch(n, n.Kubectl("describe", "ingress", "-n", "shop"), `/c +web:80`)
			wantKubectlError(n, `site.yaml:1`, "delete", "ingress", "site", "-n", "shop")

			shown := n.CLI("get", "secrets", "-A") + n.CLI("describe", "secret", "-A") + n.CLI("describe", "ing", "-A") + n.CLI("describe", "ingressclass", "traefik") +
				n.CLI("why", "ingress/site", "-n", "shop")
			wantMatch(n, shown, `password: 7 bytes`, `/a +gone:80 +<no such Service>`, `Controller: +traefik.io`,
				`No Ingress controller watches`, `site.yaml:6: spec.tls\[0\].secretName`, `has no tls.crt`, `site.yaml:18: data`,
				`site.yaml:12: .*service.name`, `site.yaml:13: .*service.port`, `no ready endpoint for port 80`, `matches no pod`)
			if text := shown + n.Agent.Log(); strings.Contains(text, "hunter2") || strings.Contains(text, "aHVudGVyMg") {
				n.Errorf("a Secret's value is in:\n%s", text)
			}
			wantMatch(n, node.RunWith("", node.Podherd, "why", "-n", "shop"), `^ingress/site in namespace shop`, `\|1$`)
		})
		n.Case("two apps with one account", func(n *node.Node) {
			const account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: shared}, automountServiceAccountToken: %t}\n"
			for i, name := range []string{"one", "two"} {
				n.WriteFile("/tmp/"+name+".yaml", fmt.Sprintf(account, i == 0)+configMapText(name, "a"))
			}
			n.CLI("apply", "-f", "/tmp/one.yaml")
			wantMatch(n, node.RunWith("", node.Podherd, "apply", "-f", "/tmp/two.yaml"), `warning: two.yaml: serviceaccount/default/shared is not used.* one.yaml:1`, `\|0$`)
			wantEqual(n, "no difference", node.RunWith("", node.Podherd, "diff", "-f", "/tmp/two.yaml"), "||0")
			n.CLI("delete", "-f", "/tmp/two.yaml")
			wantEqual(n, "the first app's file", n.ReadFile(node.ManifestDir+"/one.yaml"), n.ReadFile("/tmp/one.yaml"))
			wantEqual(n, "the second is there", inFolder("two.yaml"), false)
			n.CLI("apply", "-f", "/tmp/two.yaml")
			n.CLI("delete", "-f", "/tmp/one.yaml")
			wantMatch(n, n.CLI("get", "sa", "shared", "-o", "yaml"), `automountServiceAccountToken: false`)
			wantMatch(n, n.Kubectl("get", "sa"), `^default `)
		})
		for kind, name := range map[string]string{"StatefulSet": "set", "DaemonSet": "daemon"} {
			n.Case(kind, func(n *node.Node) {
				spec := map[string]string{"StatefulSet": "replicas: 1", "DaemonSet": "minReadySeconds: 0"}[kind]
				applyWorkload(n, kind, name, spec, app("web", exitsOnTerm)).WaitMark("web start")
				n.Kubectl("rollout", "restart", kind+"/"+name)
				wantMatch(n, n.Kubectl("rollout", "history", kind+"/"+name), `^1 +<none>\n2 +<none>`)
				wantMatch(n, n.Kubectl("rollout", "history", kind+"/"+name, "--revision=2"), `restartedAt`, `Image:\s+\S*busybox`)
				n.CLI("rollout", "status", kind+"/"+name)
				wantMatch(n, n.CLI("rollout", "history", kind+"/"+name), `^1 +[01] +\S*busybox\S* +<none>\n2 +1 `)
				wantMatch(n, n.Kubectl("get", "controllerrevisions"), `^`+name+`-\w+ +`+strings.ToLower(kind)+`.apps/`+name+` +2 `)
			})
		}
	})
}
