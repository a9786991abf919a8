//go:build root

package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func TestWhatTheUserSees(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		p := start(n, pod("shop",
			initStep("setup", "echo prepared; "+exitsAtOnce),
			sidecar("proxy", exitsOnTerm),
			app("web", firstRun("echo first run; await crash; exit 7"), postStart(execHook("true"))),
			app("cache", `trap "exit 0" TERM; echo out; say start; await crash; echo err >&2; . idle`),
		))
		p.Set("crash")
		p.WaitRestarted("web", 1)
		p.WaitMarks("web start", 2)
		state := p.WaitReady()

		n.Case("status", func(n *node.Node) {
			var list v1.PodList
			n.Must(json.Unmarshal([]byte(n.CLI("get", "pods", "-A", "-o", "json")), &list))
			shop := slices.IndexFunc(list.Items, func(pod v1.Pod) bool { return pod.Name == "shop" })
			wantEqual(n, "the status that the CLI prints", list.Items[shop].Status, state.Status)

			wantEqual(n, "phase", state.Status.Phase, v1.PodRunning)
			wantEqual(n, "QoS class", state.Status.QOSClass, v1.PodQOSBestEffort)
			wantEqual(n, "host IP", state.Status.HostIP, node.Address)
			wantEqual(n, "pod IPs", state.Status.PodIPs, []v1.PodIP{{IP: state.Status.PodIP}})
			wantEqual(n, "a start time", state.Status.StartTime != nil, true)
			for _, condition := range []v1.PodConditionType{
				v1.PodScheduled, v1.PodReadyToStartContainers, v1.PodInitialized, v1.ContainersReady,
			} {
				wantEqual(n, string(condition), state.Is(condition), true)
			}
			wantEqual(n, "the first status, by name", state.Status.ContainerStatuses[0].Name, "cache")
			web := state.Container("web")
			wantExit(n, web.LastTerminationState, 7, "Error")
			wantMatch(n, web.ImageID, `sha256:[0-9a-f]{64}$`)
			id, ok := strings.CutPrefix(web.ContainerID, "containerd://")
			wantEqual(n, "the ID's scheme", ok, true)
			wantMatch(n, n.Ctr("tasks", "list"), `^`+id+` .* RUNNING`)
		})

		n.Case("tables", func(n *node.Node) {
			wantMatch(n, n.CLI("get", "pods"), `^NAME +READY +STATUS +RESTARTS +AGE$`, `^shop +3/3 +Running +1 \(\w+ ago\) +\w+$`)
			wantMatch(n, n.CLI("get", "pods", "-o", "wide"), `^shop .* `+state.Status.PodIP+` +`+node.Hostname)
			wantMatch(n, n.CLI("get", "events"), `^LAST SEEN +TYPE +REASON +OBJECT +MESSAGE$`, ` Normal +Started +pod/shop `)
			wantMatch(n, n.CLI("describe", "pod", "shop"), `^Name: +shop$`, `^Init Containers:`, `Exit Code: +7$`, `^Events:`)
			wantMatch(n, n.CLI("get", "manifests"), `shop\.yaml`)
		})

		n.Case("events", func(n *node.Node) {
			var reasons []string
			for _, event := range p.Events() {
				if event.InvolvedObject.FieldPath == "spec.initContainers{setup}" {
					reasons = append(reasons, event.Reason)
				}
			}
			wantEqual(n, "the init container's events", reasons, []string{"Pulled", "Created", "Started", "Exited"})
			wantEqual(n, "whose exit it was", p.WaitEvent("Exited", "code 7").InvolvedObject.FieldPath, "spec.containers{web}")
			wantMatch(n, n.Agent.Log(), `shop.*Exited|Exited.*shop`)
		})

		n.Case("logs", func(n *node.Node) {
			wantLogs(n, "prepared\n", "shop", "-c", "setup")
			wantLogs(n, "first run\n", "shop", "-c", "web", "--previous")
			wantLogs(n, "", "shop", "-c", "web")
			wantLogs(n, "out\nerr\n", "shop", "-c", "cache")

			file := node.LogDir + "/default_shop_" + string(state.UID) + "/cache/0.log"
			const stamp = `^\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+)`
			wantMatch(n, n.ReadFile(file), stamp+` stdout F out$`, stamp+` stderr F err$`)
			links, err := filepath.Glob("/var/log/containers/shop_default_cache-*.log")
			n.Must(err)
			wantEqual(n, "links for log shippers", len(links), 1)
			wantMatch(n, links[0], `_cache-[0-9a-f]{64}\.log$`, strings.TrimPrefix(state.Container("cache").ContainerID, "containerd://"))
			wantEqual(n, "the linked file", n.ReadFile(links[0]), n.ReadFile(file))
		})

		n.Case("following logs ends with the container", func(n *node.Node) {
			p := start(n, pod("followed", policy(v1.RestartPolicyNever), app("job", "echo early; say start; await go; echo late")))
			ctx, cancel := context.WithTimeout(n.Context(), node.Timeout)
			defer cancel()
			follow := exec.CommandContext(ctx, node.Podherd, "logs", "-f", "followed")
			pipe, err := follow.StdoutPipe()
			n.Must(err)
			n.Must(follow.Start())
			output := bufio.NewReader(pipe)
			first, err := output.ReadString('\n')
			n.Must(err)
			p.Set("go")
			rest, err := io.ReadAll(output)
			n.Must(errors.Join(err, follow.Wait()))
			wantEqual(n, "the output", first+string(rest), "early\nlate\n")
		})
	})
}
