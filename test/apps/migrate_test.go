//go:build root && apps

package apps

import (
	"os"
	"strings"
	"testing"

	"podherd/test/internal/node"
)

// TestMigrationGuide runs the guide's podherd commands on folders laid out as Docker and k3s leave them.
func TestMigrationGuide(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const files = examples + "/migrate"
		wantPage := func(port, text string) {
			n.Wait(text, func() bool {
				page, _ := n.Try("busybox", "wget", "-qO-", "http://127.0.0.1:"+port)
				return page == text
			})
		}
		if got, _ := n.Try(node.Podherd, "validate", files+"/compose.yaml"); !strings.Contains(got, "a Compose file") {
			n.Errorf("validate compose.yaml:\n%s", got)
		}
		if got := n.CLI("validate", files); strings.Contains(got, "warning:") {
			n.Errorf("validate:\n%s", got)
		}

		const volume = "/var/lib/docker/volumes/migrate_pages/_data"
		n.WriteFile(volume+"/index.html", "from Compose")
		n.Must(os.Chown(volume+"/index.html", 999, 998))
		n.CLI("apply", "-f", files+"/wiki.yaml", "--wait")
		n.CLI("stop", "deploy/wiki")
		n.Exec("sh", "-c", "tar -C "+volume+" --numeric-owner -cf - . | "+node.Podherd+" debug -i deploy/wiki --image busybox:1 -- tar -xf - -C /pages")
		n.CLI("start", "deploy/wiki")
		wantPage("8081", "from Compose")
		if owner := n.CLI("exec", "deploy/wiki", "--", "stat", "-c", "%u:%g", "/pages/index.html"); owner != "999:998\n" {
			n.Errorf("the page belongs to %q", owner)
		}

		n.WriteFile("/var/lib/photos/index.html", "from k3s")
		n.CLI("apply", "-f", files+"/gallery.yaml", "-f", files+"/gallery-volume.yaml", "--wait")
		wantPage("8082", "from k3s")
	})
}
