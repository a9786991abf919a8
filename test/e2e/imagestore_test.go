//go:build root

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

func TestImageCommands(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		// A stream from "docker save" starts the pod that waits for it.
		shop := n.Apply(pod("shop", app("web", exitsOnTerm, fromImage("shop:1"), pullPolicy(v1.PullNever))))
		shop.WaitWaiting("web", "ErrImageNeverPull")
		n.Must(image.WriteDockerArchive("/tmp/shop.tar", versioned(n, "shop:1", "shop")))
		wantMatch(n, n.Exec("sh", "-c", "gzip -1 </tmp/shop.tar | "+node.Podherd+" image import - 2>&1"), `\Aimported docker.io/library/shop:1 \(.*\)\n\z`)
		id := shop.WaitReady().Container("web").ImageID
		wantMatch(n, n.CLI("image", "ls"), `^docker.io/library/shop:1 +[0-9a-f]{12} .* imported .* pod/default/shop$`)
		wantCommandError(n, "in use by pod/default/shop", "image", "rm", "shop:1")
		finish(n, pod("by-digest", app("job", "true", fromImage(id), pullPolicy(v1.PullNever))))

		// A bad archive changes nothing.
		before := n.CLI("image", "ls", "-o", "name")
		n.Must(image.WriteArchive("/tmp/foreign.tar", versioned(n, "docker.io/library/extra:1", "extra"), foreign(n, "docker.io/library/shop:1")))
		wantCommandError(n, "image is for linux/s390x", "image", "import", "/tmp/foreign.tar")
		n.Must(os.Truncate("/tmp/shop.tar", 100_000))
		wantCommandError(n, "cut short", "image", "import", "/tmp/shop.tar")
		n.WriteFile("/tmp/text.tar", strings.Repeat("no archive\n", 1<<20))
		wantCommandError(n, "read the archive", "image", "import", "/tmp/text.tar")
		wantCommandError(n, "not on this node", "image", "rm", "extra:1")
		wantCommandError(n, "invalid", "image", "pull", "No Name")
		wantEqual(n, "the images", n.CLI("image", "ls", "-o", "name"), before)
		wantRunsVersion(n, "shop", pod("intact", app("job", "cat /version", fromImage("shop:1"), pullPolicy(v1.PullNever))))

		// The folder is read while the agent runs, and an import ends a pull that hangs.
		silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		defer silent.Close()
		defer silent.CloseClientConnections()
		hung := silent.Listener.Addr().String() + "/hung:1"
		waiting := n.Apply(pod("hung", app("web", exitsOnTerm, fromImage(hung))))
		waiting.WaitEvent("Pulling", hung)
		n.AddImages(versioned(n, "docker.io/library/dropped:1", "dropped"), versioned(n, hung, "hung"))
		waiting.WaitEvent("Pulled", "already present")
		n.Wait("the import", func() bool { return strings.Contains(n.Agent.Log(), "dropped:1") })
		wantMatch(n, n.CLI("image", "rm", "dropped:1"), "^removed docker.io/library/dropped:1")

		// A low disk costs only what was pulled and is not needed.
		pulled := map[string]string{}
		for _, name := range []string{"unused", "named", "held", "replaced", "last"} {
			r := startRegistry(n, name)
			r.publish(name)
			if pulled[name] = r.name; name != "last" {
				n.CLI("image", "pull", r.name)
			}
		}
		n.Apply(pod("later", initStep("gate", exitsOnTerm), app("web", exitsOnTerm, fromImage(pulled["named"])))).WaitMark("gate start")
		n.Ctr("containers", "create", pulled["held"], "by-hand")
		n.Must(image.WriteArchive("/tmp/ctr.tar", versioned(n, "docker.io/library/ctr:1", "ctr"), versioned(n, pulled["replaced"], "mine")))
		n.Ctr("images", "import", "/tmp/ctr.tar")
		free := nearlyFillDisk(n)
		n.CLI("image", "pull", pulled["last"])
		free()
		left := n.CLI("image", "ls")
		wantMatch(n, left, "/named:1 .* pod/default/later", "/held:1 .* container/by-hand", "/replaced:1 .* imported", "/ctr:1 .* imported", "/last:1 .* pulled")
		wantEqual(n, "the unused image is there", strings.Contains(left, "/unused:1"), false)

		n.Ctr("containers", "delete", "by-hand")
		wantEqual(n, "images pruned", strings.Count(n.CLI("image", "prune"), "removed"), 2)
		wantMatch(n, n.CLI("image", "prune", "--imported"), "/replaced:1", "/ctr:1")
		wantMatch(n, n.CLI("image", "ls"), "/named:1", "/shop:1", "/busybox:1")
	})
}

// nearlyFillDisk leaves a tenth of containerd's disk free, counted in files.
func nearlyFillDisk(n *node.Node) (free func()) {
	var disk syscall.Statfs_t
	n.Must(syscall.Statfs("/var/lib", &disk))
	resize := func(files uint64) {
		n.Must(syscall.Mount("", "/var/lib", "", syscall.MS_REMOUNT, fmt.Sprintf("nr_inodes=%d", files)))
	}
	for i := range 20_000 { // so that the tenth has room for an image
		n.WriteFile(fmt.Sprintf("/var/lib/ballast/%d", i), "")
	}
	var full syscall.Statfs_t
	n.Must(syscall.Statfs("/var/lib", &full))
	resize((full.Files - full.Ffree) * 10 / 9)
	return func() {
		resize(disk.Files)
		n.Must(os.RemoveAll("/var/lib/ballast"))
	}
}
