//go:build root

package e2e

import (
	"flag"
	"os"
	"os/exec"
	"slices"
	"testing"

	"podherd/test/internal/node"
)

var signalsIgnored = flag.Bool("signals-ignored", false, "set by the test that starts itself again with signals ignored")

// nohup and a script's & start the tests with these ignored, and no shell in the node could then trap them.
func TestANodeInheritsNoIgnoredSignal(t *testing.T) {
	if *signalsIgnored {
		node.RunBare(t, func(n *node.Node) {
			wantMatch(n, n.Exec("cat", "/proc/self/status"), `^SigIgn:.*[08]0{7}$`) // signals 1 to 31; libc keeps the next for itself
		})
		return
	}
	args := slices.Concat([]string{"-c", `trap '' HUP INT QUIT; exec "$@"`, "sh"}, os.Args, []string{"-signals-ignored", "-test.run=^" + t.Name() + "$"})
	if output, err := exec.Command("sh", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
