//go:build root

package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"podherd/test/internal/node"
)

// A small machine cannot afford the runtime for each signal.
func TestTheOCIRuntimeSendsNoSignal(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		// The shim's own "kill --all" is for what an ended container may have left.
		wrapRunc(n, `case " $* " in *" --all "*) ;; *" kill "*) echo "$*" >>$dir/kills; esac; exec $runc "$@"`)
		n.WriteFile(wrapperDir+"/kills", "")
		n.Start()
		p := start(n, pod("shop", grace(2), app("web", exitsOnTerm), app("stubborn", stopsAfter("await never"))))
		p.Remove()
		p.WaitGone()
		p.WantOrder("web term", "web exit")
		p.WaitEvent("Exited", "SIGKILL")
		wantEqual(n, "the runtime's signals", n.Exec("cat", wrapperDir+"/kills"), "")
	})
}

// Each runtime keeps its state in a form of its own, so only the one that made a container can show it.
func TestTheOCIRuntimeKnowsTheContainer(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		p := start(n, pod("shop", app("web", exitsOnTerm)))
		_, id, _ := strings.Cut(p.State().Status.ContainerStatuses[0].ContainerID, "://")
		var state struct{ Status string }
		n.Must(json.Unmarshal([]byte(n.Exec(*node.OCIRuntime, "--root", "/run/containerd/runc/podherd", "state", id)), &state))
		wantEqual(n, "the container's state in "+*node.OCIRuntime, state.Status, "running")

		if *node.OCIRuntime == "crun" { // so it works here
			wantMatch(n, n.CLI("doctor"), `^note +runtime +.*--oci-runtime crun`)
			findings := n.CLI("doctor", "--oci-runtime", "crun")
			wantEqual(n, "the lines on the runtime in "+findings, strings.Count(findings, "  runtime  "), 1)
		}
	})
}
