//go:build root

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"podherd/test/internal/node"
)

func TestApply(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		manifest := func(name, script string) string {
			return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {terminationGracePeriodSeconds: 1, containers: [{name: app, image: %q, command: [sh, -c, %q]}]}}\n",
				name, node.BusyboxImage, script)
		}
		const idle = "trap exit TERM; . idle"
		wantAbsent := func(n *node.Node, name string) {
			if _, err := os.Stat(node.ManifestDir + "/" + name); err == nil {
				n.Fatalf("%s is in place", name)
			}
		}
		n.Case("start, replace, stop", func(n *node.Node) {
			n.WriteFile("/tmp/site/sub/web.yaml", manifest("one", idle)+"---\n"+manifest("two", idle)+
				"---\n{apiVersion: v1, kind: Service, metadata: {name: one}, spec: {selector: {app: one}, ports: [{port: 80}]}}")
			wantMatch(n, n.CLI("apply", "-f", "/tmp/site", "--dry-run"), `^start +pod/default/one +sub/web.yaml`)
			wantAbsent(n, "sub/web.yaml")
			wantMatch(n, n.CLI("apply", "-f", "/tmp/site", "--wait"), "^pod/one: ready", "^pod/two: ready", "^service/one: in force")

			n.WriteFile("/tmp/site/sub/web.yaml", manifest("one", "echo second; "+idle))
			wantMatch(n, n.CLI("apply", "-f", "/tmp/site", "--wait"), `^replace +pod/default/one`, `^stop +pod/default/two`, "^pod/two: stopped", `^remove +service/default/one`)
			wantEqual(n, "logs", n.CLI("logs", "one"), "second\n")
			wantRefusal(n, "already defined in sub/web.yaml:1", "apply", "-f", "/tmp/site/sub/web.yaml")
			wantAbsent(n, "web.yaml")
		})
		n.Case("atomic", func(n *node.Node) {
			good := manifest("shop", idle)
			n.WriteFile("/tmp/shop.yaml", good)
			n.WriteFile("/tmp/repo/shop.yaml", good)
			n.Must(os.Symlink("/tmp/repo/shop.yaml", node.ManifestDir+"/shop.yaml"))
			wantMatch(n, n.Exec("sh", "-c", node.Podherd+" apply -f - --name shop.yaml --wait </tmp/shop.yaml"), "^pod/shop: ready")
			n.WriteFile("/tmp/shop.yaml", manifest("shop", "echo out of cheese; exit 3"))
			n.WriteFile("/tmp/extra.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}")
			wantRefusal(n, `(?s)not ready within 6s.*previous files are back`, "apply", "-f", "/tmp/shop.yaml", "-f", "/tmp/extra.yaml", "--atomic", "--timeout", "6s")
			wantEqual(n, "the file", n.ReadFile(node.ManifestDir+"/shop.yaml"), good)
			target, _ := os.Readlink(node.ManifestDir + "/shop.yaml")
			wantEqual(n, "the link", target, "/tmp/repo/shop.yaml")
			wantAbsent(n, "extra.yaml")
		})
		n.Case("a stale file, and one of only comments", func(n *node.Node) {
			const object = "{apiVersion: v1, kind: ConfigMap, metadata: {name: kept}}"
			n.WriteFile("/tmp/kept.yaml", object)
			n.CLI("apply", "-f", "/tmp/kept.yaml")
			n.WriteFile(node.ManifestDir+"/kept.yaml", "{broken")
			n.Wait("the file to be stale", func() bool { return strings.Contains(n.CLI("get", "manifests", "kept.yaml"), "Stale") })
			wantRefusal(n, "already defined in kept.yaml", "apply", "-f", "/tmp/kept.yaml", "--name", "other.yaml")
			n.WriteFile("/tmp/kept.yaml", "# nothing for now\n")
			wantMatch(n, n.CLI("apply", "-f", "/tmp/kept.yaml", "--timeout", "20s"), `^remove +configmap/default/kept`)
		})
		n.Case("a failure comes with its diagnosis", func(n *node.Node) {
			n.WriteFile("/tmp/job.yaml", fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {backoffLimit: 0, template: {spec: {
				restartPolicy: Never, containers: [{name: app, image: %q, command: [sh, -c, "echo out of cheese; exit 3"]}]}}}}`, node.BusyboxImage))
			wantRefusal(n, `(?s)out of cheese.*job/migrate failed`, "apply", "-f", "/tmp/job.yaml", "--wait")
			wantMatch(n, n.CLI("describe", "job/migrate"), "0 Succeeded / 1 Failed", "BackoffLimitExceeded")
		})
		n.Case("a bad file changes nothing", func(n *node.Node) {
			n.WriteFile("/tmp/mixed/good.yaml", manifest("good", idle))
			n.WriteFile("/tmp/mixed/bad.yaml", "{apiVersion: v1, kind: Pod, metadata: {naem: bad}}")
			wantRefusal(n, `bad.yaml:1.*naem`, "apply", "-f", "/tmp/mixed")
			wantAbsent(n, "good.yaml")
		})
	})
}
