//go:build root && apps

package apps

import (
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"podherd/test/internal/build"
	"podherd/test/internal/node"
)

func TestManifestFolderIsAGitCheckout(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const origin = "/tmp/origin"
		git := func(dir string, args ...string) {
			n.Exec("git", append([]string{"-C", dir, "-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
		}
		commit := func() { git(origin, "add", "-A"); git(origin, "commit", "-m", "change") }
		write := func(file, name, version string) *node.Pod {
			p := n.Prepare(build.Pod(name, build.App("app", "trap exit TERM; say "+version+"; sleep 1000 & wait")))
			text, err := yaml.Marshal(p.Spec)
			n.Must(err)
			n.WriteFile(origin+"/"+file, string(text))
			return p
		}
		steady, edited, draft := write("steady.yaml", "steady", "one"), write("edited.yaml", "edited", "one"), write("drafts/a.yaml", "draft", "one")
		n.WriteFile(origin+"/.podherdignore", "drafts/\n")
		n.WriteFile(origin+"/compose.yaml", "services: {}\n")
		n.WriteFile(origin+"/.github/workflows/ci.yml", "on: push\n")
		git(origin, "init", "-b", "main")
		commit()

		git(node.ManifestDir, "clone", origin, ".")
		steady.WaitMark("app one")
		edited.WaitMark("app one")
		uid := steady.State().UID
		if got := n.CLI("get", "manifests"); !strings.Contains(got, "a Compose file") || !strings.Contains(got, "drafts: it matches .podherdignore:1") {
			n.Errorf("get manifests:\n%s", got)
		}

		n.Must(os.Remove(origin + "/steady.yaml"))
		write("moved/steady.yaml", "steady", "one")
		write("edited.yaml", "edited", "two")
		n.WriteFile(origin+"/.podherdignore", "drafts/\ncompose.yaml\n")
		commit()
		git(node.ManifestDir, "pull")
		edited.WaitMark("app two")
		n.CLI("validate", node.ManifestDir)
		if _, err := n.Try(node.Podherd, "apply", "-f", origin+"/drafts/a.yaml", "--name", "drafts/b.yaml"); err == nil || !strings.Contains(err.Error(), "it matches .podherdignore:1") {
			n.Errorf("an apply into an ignored folder gave %v", err)
		}
		if got := n.CLI("apply", "-f", origin, "--dry-run"); strings.Contains(got, "draft") {
			n.Errorf("apply did not obey the ignore file:\n%s", got)
		}
		draft.WantCount("app one", 0)

		git(origin, "switch", "-c", "next")
		n.WriteFile(origin+"/.podherdignore", "edited.yaml\ncompose.yaml\n")
		commit()
		git(node.ManifestDir, "fetch")
		git(node.ManifestDir, "switch", "next")
		draft.WaitMark("app one")
		edited.WaitGone()
		if steady.WantCount("app one", 1); steady.State().UID != uid {
			n.Error("the pod that did not change was replaced")
		}
		git(node.ManifestDir, "rm", "-r", ".")
	})
}
