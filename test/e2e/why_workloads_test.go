//go:build root

package e2e

import (
	"fmt"
	"testing"

	"podherd/test/internal/node"
)

func TestWhyOfWorkloads(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("a rollout to a version that crashes", func(n *node.Node) {
			deploy := func(script string) {
				n.WriteFile(node.ManifestDir+"/shop.yaml", fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  strategy: {rollingUpdate: {maxUnavailable: 1}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers:
      - name: web
        image: %s
        command: [sh, -c, %q]
`, node.BusyboxImage, script))
			}
			deploy("trap exit TERM; . idle")
			wantWhy(n, "deploy/shop", "RolloutDropsTraffic", `has 1 of 1 pod ready`, `shop.yaml:6: spec.strategy.rollingUpdate.maxUnavailable Set maxUnavailable: 0`)
			deploy("echo bad config; exit 3")
			wantWhy(n, "deploy/shop", "Crashed", `\| bad config`, `shop.yaml:11: spec.template.spec.containers\[0\]`)
			wantWhy(n, "shop.yaml", "Crashed", `deployment/shop`)
			wantMatch(n, n.CLI("timeline", "deploy/shop"), `(?s)^shop-\S+ +pod .*^shop-\S+ +pod `, `shop-\S+/web +exited with code 3`)
		})

		n.Case("a job that fails", func(n *node.Node) {
			n.WriteFile(node.ManifestDir+"/fill.yaml", `{apiVersion: batch/v1, kind: Job, metadata: {name: fill}, spec: {backoffLimit: 0, template: {spec: {
  restartPolicy: Never, containers: [{name: job, image: "`+node.BusyboxImage+`", command: [sh, -c, "echo no table; exit 2"]}]}}}}`)
			wantWhy(n, "job/fill", "BackoffLimitExceeded", `job/fill .* has failed`, `\| no table`)
			wantRefusal(n, `not found`, "why", "sts/nobody")
		})
	})
}
