//go:build root && apps

package apps

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"podherd/test/internal/node"
)

// wantShell runs a line of the guide with the real tools on PATH. It wants the exit code, and each pattern somewhere in the output.
func wantShell(n *node.Node, code, line string, patterns ...string) string {
	n.Helper()
	out := node.RunWith("", "sh", "-c", `PATH=$1:$PATH HOME=/tmp; bin=$2; podherd() { "$bin" "$@"; }; cd "$3"; `+line, "sh", programs, node.Podherd, examples)
	for _, pattern := range append(patterns, `\|`+code+`\z`) {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(out) {
			n.Fatalf("%s: nothing matches %q in:\n%s", line, pattern, out)
		}
	}
	return out
}

func TestHelmAndKustomize(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("a chart with hooks", chartWithHooks)
		n.Case("what helm create makes", func(n *node.Node) {
			wantShell(n, "0", `helm create /tmp/made && helm template made /tmp/made --set image.repository=busybox,image.tag=1 | podherd apply -f - -n made --name made.yaml`,
				`^start +deployment/made/made`, `Pod "made-test-connection" is skipped: test hooks never run`)
			if pods := n.CLI("get", "pods", "-n", "made"); strings.Contains(pods, "test-connection") || !strings.Contains(pods, "made-") {
				n.Fatalf("the pods:\n%s", pods)
			}
			wantShell(n, "0", `helm template made /tmp/made | podherd delete -f - -n made`, "^deployment/made: stopped")
		})
		n.Case("kustomize", func(n *node.Node) {
			wantShell(n, "1", `podherd apply -f kustomize/staging`, "podherd apply -k kustomize/staging")
			wantShell(n, "0", `podherd apply -k kustomize/staging --wait`, `^start +deployment/staging/greeter +staging.yaml`)
			wantShell(n, "0", `podherd logs -n staging deploy/greeter`, "Hello from staging")
			wantShell(n, "0", `podherd diff -k kustomize/staging`)
			n.Must(os.MkdirAll("/tmp/only-kubectl", 0o755))
			n.Must(os.Symlink(node.KubectlProgram, "/tmp/only-kubectl/kubectl"))
			wantShell(n, "0", `PATH=/tmp/only-kubectl; podherd diff -k kustomize/staging`)
			wantShell(n, "2", `PATH=/nowhere; podherd diff -k kustomize/staging`, "needs kustomize or kubectl")
			n.WriteFile("/tmp/broken/kustomization.yaml", "resources: [absent.yaml]")
			wantShell(n, "1", `podherd apply -k /tmp/broken`, "absent.yaml", "Nothing was changed")
			wantShell(n, "0", `podherd delete -k kustomize/staging`, "^deployment/greeter: stopped")
		})
	})
}

func chartWithHooks(n *node.Node) {
	const render, target = "helm template notes helm ", " -f - -n shop --name notes.yaml "
	wantShell(n, "0", render+"| podherd apply"+target+"--dry-run",
		`(?s)pre-install +serviceaccount/shop/notes-migration.*pre-install +job/shop/notes-migrate.*start +deployment/shop/notes.*post-install +job/shop/notes-check`, "pre-delete hooks never run")
	wantShell(n, "0", render+"| podherd apply"+target, `(?s)job/notes-migrate: complete.*deployment/notes: successfully.*job/notes-check: complete`)
	wantShell(n, "0", "podherd logs -n shop job/notes-migrate; podherd logs -n shop job/notes-check", "^migrated to schema 1$", "^Hello$")
	wantShell(n, "1", "podherd get job -n shop notes-clean-up", "not found")

	before := n.ReadFile(node.ManifestDir + "/notes.yaml")
	wantShell(n, "1", render+`--set greeting=Hi,schema=2,migration='echo locked out; exit 1' | podherd apply`+target, "locked out", "pre-upgrade hook job/shop/notes-migrate")
	if after := n.ReadFile(node.ManifestDir + "/notes.yaml"); after != before {
		n.Fatalf("a failed hook changed the file to:\n%s", after)
	}
	wantShell(n, "1", render+"--set greeting=Hi,schema=2 | podherd diff"+target, `^\+ +value: Hi$`, `^\+ +SCHEMA: "2"$`)
	wantShell(n, "0", render+"--set greeting=Hi,schema=2 | podherd apply"+target+"--atomic", "^post-upgrade +job/shop/notes-check")
	wantShell(n, "0", "podherd logs -n shop job/notes-migrate; podherd logs -n shop job/notes-check", "^migrated to schema 2$", "^Hi$")

	wantShell(n, "0", "podherd rollback notes.yaml --wait", "^replace +deployment/shop/notes")
	wantShell(n, "0", "podherd logs -n shop job/notes-migrate", "^migrated to schema 2$")
	wantShell(n, "0", render+"| podherd diff"+target)
	wantShell(n, "0", render+"| podherd delete -f - -n shop", "^deployment/notes: stopped", "^job/notes-migrate: stopped")
	if files := n.CLI("get", "manifests"); strings.Contains(files, "notes.yaml") {
		n.Fatalf("the files:\n%s", files)
	}
}
