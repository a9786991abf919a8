//go:build root

package e2e

import (
	"fmt"
	"net"
	"runtime"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func waitHeld(p *node.Pod, text string) {
	p.WaitFor("Pending: "+text, func(s node.State) bool {
		return s.Status.Phase == v1.PodPending && strings.Contains(s.Status.Message, text)
	})
	p.WaitEvent("FailedScheduling", text)
	p.WantCount("web start", 0)
}

func TestAdmission(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.Agent.Flags = []string{"--node-name", "box", "--node-labels", "disk=ssd", "--node-taints", "edge=yes:NoSchedule"}
		n.Start()
		tolerant := func(name, spec, container string) *v1.Pod {
			return pod(name, specFields("tolerations: [{key: edge, operator: Exists}]"), specFields(spec), app("web", polite, containerFields(container)))
		}

		n.Case("room goes to the highest priority", func(n *node.Node) {
			all := fmt.Sprintf("resources: {requests: {cpu: %d}}", runtime.NumCPU())
			first := start(n, tolerant("first", "", all))
			low := n.Apply(tolerant("low", "", all))
			waitHeld(low, "Insufficient cpu")
			wantEqual(n, "PodScheduled", low.State().Is(v1.PodScheduled), false)
			high := n.Apply(tolerant("high", "priorityClassName: urgent", all))
			waitHeld(high, `PriorityClass "urgent"`)
			n.WriteFile(node.ManifestDir+"/urgent.yaml", "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 10}")
			waitHeld(high, "Insufficient cpu")
			first.Remove()
			wantEqual(n, "priority", *waitUp(high).Spec.Priority, 10)
			low.WantCount("web start", 0)
			high.Remove()
			waitUp(low)
		})
		n.Case("a host port", func(n *node.Node) {
			const port = "ports: [{containerPort: 80, hostPort: 18000}]"
			daemon, err := net.Listen("tcp", ":18000")
			n.Must(err)
			owner := n.Apply(tolerant("owner", "", port))
			waitHeld(owner, "a program on this node listens")
			n.Must(daemon.Close())
			waitUp(owner)
			rival := n.Apply(tolerant("rival", "", port))
			waitHeld(rival, "18000/TCP is taken by pod default/owner")
			owner.Remove()
			waitUp(rival)
		})
		n.Case("pod affinity", func(n *node.Node) {
			const term = "requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}]"
			friend := n.Apply(tolerant("friend", "affinity: {podAffinity: {"+term+"}}", ""))
			waitHeld(friend, "app=db")
			db := tolerant("db", "", "")
			db.Labels = map[string]string{"app": "db"}
			start(n, db)
			waitUp(friend)
			waitHeld(n.Apply(tolerant("foe", "affinity: {podAntiAffinity: {"+term+"}}", "")), "beside pod default/db")
		})
		n.Case("labels and taints", func(n *node.Node) {
			const affinity = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: %s, values: [ssd]}]}]}}}"
			waitHeld(n.Apply(pod("intolerant", app("web", polite))), "edge=yes:NoSchedule")
			waitHeld(n.Apply(tolerant("elsewhere", "nodeName: other", "")), `"other"`)
			waitHeld(n.Apply(tolerant("picky", "nodeSelector: {disk: nvme}", "")), "disk=nvme")
			waitHeld(n.Apply(tolerant("averse", fmt.Sprintf(affinity, "NotIn"), "")), "node affinity")
			waitHeld(n.Apply(tolerant("huge", "", "resources: {requests: {memory: 1Pi}}")), "Insufficient memory")
			start(n, tolerant("suited", fmt.Sprintf(affinity, "In")+", nodeName: box, nodeSelector: {kubernetes.io/os: linux, kubernetes.io/hostname: box}", ""))
		})
	})
}
