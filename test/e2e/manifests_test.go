//go:build root

package e2e

import (
	"os"
	"strings"
	"testing"

	"podherd/test/internal/node"
)

func waitVerdict(n *node.Node, text string) string {
	n.Helper()
	var verdicts string
	n.Wait("a verdict with "+text, func() bool {
		verdicts = n.CLI("get", "manifests")
		return strings.Contains(verdicts, text)
	})
	return verdicts
}

func TestEdits(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("an edit replaces the pod, without overlap and with fresh volumes", func(n *node.Node) {
			p := start(n, pod("edited", emptyDir("data"),
				app("web", "[ -e /data/file ] && say stale; touch /data/file; "+stopsAfter("sleep 1"), mounts("data"))))
			old := p.State()
			env("VERSION", "2")(&p.Spec.Spec.Containers[0])
			p.Save()
			p.WantOrder("web start", "web term", "web exit", "web start")
			p.WaitFor("a new UID", func(s node.State) bool { return s.UID != old.UID })
			p.WaitRestarted("web", 0)
			p.WantCount("web stale", 0)
		})

		n.Case("a comment, a spelled-out default, a label and a new file name change nothing", func(n *node.Node) {
			b := startBystander(n, "cosmetic")
			b.Spec.Spec.RestartPolicy = "Always"
			b.Spec.Labels = map[string]string{"tier": "front"}
			b.Save()
			b.WaitFor("the label", func(s node.State) bool { return s.Labels["tier"] == "front" })
			n.WriteFile(b.File(), "# a comment\n"+n.ReadFile(b.File()))
			n.Must(os.Rename(b.File(), node.ManifestDir+"/renamed.yml"))
			waitVerdict(n, "renamed.yml")
			b.wantUndisturbed()
		})

		n.Case("a file put back during the stop starts a new pod after it", func(n *node.Node) {
			p := start(n, pod("returning", app("web", stopsAfter("await go"))))
			p.Remove()
			p.WaitMark("web term")
			p.Save()
			waitVerdict(n, "returning.yaml")
			p.Set("go")
			p.WantOrder("web start", "web term", "web exit", "web start")
		})
	})
}

func TestBadFiles(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		broken, emptied := startBystander(n, "broken"), startBystander(n, "emptied")
		good := n.ReadFile(broken.File())
		n.WriteFile(emptied.File(), "")
		n.WriteFile(broken.File(), strings.Replace(good, "livenessProbe", "livenesProbe", 1))
		wantMatch(n, waitVerdict(n, "livenesProbe"), `broken\.yaml.*\d+.*livenessProbe`)
		broken.wantUndisturbed()

		n.CrashAgent()
		waitVerdict(n, "livenesProbe")
		broken.wantUndisturbed()
		emptied.wantUndisturbed()

		n.Must(os.Rename(node.ManifestDir, node.ManifestDir+".away"))
		broken.wantUndisturbed()
		n.Must(os.Rename(node.ManifestDir+".away", node.ManifestDir))

		n.WriteFile(broken.File(), "# switched off on purpose\n")
		broken.WaitGone()
		emptied.wantUndisturbed()
	})
}
