//go:build root

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podherd/test/internal/node"
)

// watch starts a command that goes on printing. The result waits for its output to match a pattern.
func watch(n *node.Node, argv ...string) (await func(pattern string)) {
	n.Helper()
	output, err := os.CreateTemp("", "watch")
	n.Must(err)
	defer output.Close()
	cmd := exec.CommandContext(n.Context(), node.Podherd, argv...)
	cmd.Stdout, cmd.Stderr = output, output
	n.Must(cmd.Start())
	n.Cleanup(func() {
		_ = cmd.Wait() // killed by the end of the test's context
		if n.Failed() {
			n.Logf("podherd %v:\n%s", argv, n.ReadFile(output.Name()))
		}
	})
	return func(pattern string) {
		n.Helper()
		wanted := regexp.MustCompile("(?m)" + pattern)
		n.Wait(pattern, func() bool { return wanted.MatchString(n.ReadFile(output.Name())) })
	}
}

func TestCommandLine(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		labelled := func(spec *v1.Pod, namespace, tier string) *v1.Pod {
			spec.Namespace, spec.Labels = namespace, map[string]string{"tier": tier}
			return spec
		}
		front := n.Apply(labelled(pod("front", app("web", "seq 3; "+exitsOnTerm)), "", "front"))
		back := n.Apply(labelled(pod("back", app("db", exitsOnTerm)), "data", "back"))
		n.WriteFile(node.ManifestDir+"/notes.txt", "")
		waitUp(front)
		waitUp(back)

		n.Case("choosing pods", func(n *node.Node) {
			wantEqual(n, "one namespace", n.CLI("get", "po", "-o", "name"), "pod/front\n")
			wantEqual(n, "a field", n.CLI("get", "pods", "-A", "--field-selector", "metadata.namespace=data", "-o", "name"), "pod/back\n")
			wantMatch(n, n.CLI("get", "pods", "-A", "-l", "tier in (front,back)"),
				`\ANAMESPACE +NAME +READY .*\ndata +back +1/1 +Running .*\ndefault +front .*\n\z`)
			wantMatch(n, n.CLI("get", "pod/back", "-n", "data", "--no-headers"), `\Aback .*\n\z`)
			wantMatch(n, n.CLI("get", "pods", "-l", "tier=none", "-o", "json"), `"items": \[\]`)
			wantMatch(n, n.CLI("describe", "pods", "-A", "-l", "tier=back"), `^Namespace: +data$`, `^Labels: +tier=back$`, ` Started `)
			wantRefusal(n, `pods "back" not found`, "get", "pods", "front", "back")
			wantRefusal(n, `selector|parse`, "get", "pods", "-l", "a=(")
			wantRefusal(n, `spec\.colour`, "get", "pods", "--field-selector", "spec.colour=red")
		})

		n.Case("documents", func(n *node.Node) {
			var one v1.Pod
			n.Must(yaml.UnmarshalStrict([]byte(n.CLI("get", "pod", "front", "-o", "yaml")), &one))
			wantEqual(n, "the kind", one.APIVersion+" "+one.Kind, "v1 Pod")
			wantEqual(n, "the status", one.Status, front.State().Status)

			var events v1.EventList
			n.Must(json.Unmarshal([]byte(n.CLI("get", "events", "-n", "data", "--field-selector", "reason=Started", "-o", "json")), &events))
			wantEqual(n, "events", len(events.Items), 1)
			wantEqual(n, "the item's kind", events.Items[0].Kind, "Event")
			wantMatch(n, n.CLI("get", "ev", "-n", "data", events.Items[0].Name, "-o", "wide"), ` Started +pod/back +spec\.containers\{db\} `)

			wantMatch(n, n.CLI("get", "manifests"), `^back\.yaml +Accepted +pod/data/back$`, `^notes\.txt +Ignored `, `^note: notes\.txt`)
			wantMatch(n, n.CLI("get", "manifests", "-o", "json"), `"items": \[`, `"path": "back.yaml"`)
			wantMatch(n, n.CLI("get", "manifest", "back.yaml", "-o", "yaml"), `^state: Accepted$`)
		})

		n.Case("parts of a log", func(n *node.Node) {
			wantLogs(n, "1\n2\n3\n", "pod/front", "web", "--since", "1h")
			wantMatch(n, n.CLI("logs", "front", "--tail", "1", "--timestamps"), `\A\d{4}-\S+ 3\n\z`)
			wantRefusal(n, "choose one of: web", "logs", "front", "-c", "wbe")
			wantRefusal(n, "previous terminated container", "logs", "front", "-p")
		})

		n.Case("watching a pod come and go, and reading what it left", func(n *node.Node) {
			p := start(n, labelled(pod("brief", app("web", "echo hello; "+stopsAfter("await go; echo bye"))), "watched", "brief"))
			rows, events := watch(n, "get", "pods", "-n", "watched", "-w"), watch(n, "get", "events", "-n", "watched", "-w")
			documents := watch(n, "get", "pod", "brief", "-n", "watched", "-w", "-o", "yaml")
			rows(`\ANAME .*\nbrief +1/1 +Running `)
			events(` Started `)
			documents(`^kind: Pod$`)
			p.Remove()
			rows(`^brief .* Terminating `)
			events(` Killing +pod/brief +Stopping container web$`)
			documents(`(?s)^---$.*deletionTimestamp`)
			p.Set("go")
			p.WaitGone()
			wantLogs(n, "hello\nbye\n", "-n", "watched", "brief")
			wantMatch(n, n.CLI("describe", "pod", "-n", "watched", "brief"), `Exit Code: +0$`, ` Killing `)
		})

		n.Case("doctor", func(n *node.Node) {
			findings := n.CLI("doctor")
			wantMatch(n, findings, `^ok +containerd `, `^ok +agent `)
			wantEqual(n, "a failure in "+findings, strings.Contains(findings, "FAIL"), false)
			wantMatch(n, n.CLI("doctor", "--cni-bin-dir", "/tmp/no-plugins"), `^warn +cni +portmap not found`)
			wantRefusal(n, `checks failed`, "doctor", "--cni-conf-dir", "/tmp/no-networks")
		})
	})
}
