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
			return pod(name, specFields("tolerations: [{key: edge, operator: Exists}]"), specFields(spec), app("web", exitsOnTerm, containerFields(container)))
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
		n.Case("the scope of an affinity term", func(n *node.Node) {
			labelled := func(name, release, spec string) *v1.Pod {
				p := tolerant(name, spec, "")
				p.Labels = map[string]string{"release": release}
				return p
			}
			term := func(kind, fields string) string {
				return "affinity: {" + kind + ": {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, " +
					"labelSelector: {matchExpressions: [{key: role, operator: In, values: [cache]}]}, " + fields + "}]}}"
			}
			named := func(namespace string) string {
				return "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: " + namespace + "}}"
			}
			cache := labelled("cache", "blue", "")
			cache.Namespace, cache.Labels["role"] = "shop", "cache"
			start(n, cache)
			// No pod of release green is there, and the cache is in no namespace but its own.
			for i, fields := range []string{"", "namespaces: [other]", named("other")} {
				waitHeld(n.Apply(labelled(fmt.Sprint("lonely", i), "green", term("podAffinity", fields))), "waits for a pod")
			}
			waitHeld(n.Apply(labelled("unmatched", "green", term("podAffinity", "namespaces: [shop], matchLabelKeys: [release]"))), "waits for a pod")
			waitHeld(n.Apply(labelled("alike", "blue", term("podAffinity", "namespaceSelector: {}, mismatchLabelKeys: [release]"))), "waits for a pod")
			waitHeld(n.Apply(labelled("same", "blue", term("podAntiAffinity", "namespaces: [shop], matchLabelKeys: [release]"))), "beside pod shop/cache")
			waitHeld(n.Apply(labelled("all", "blue", term("podAntiAffinity", "namespaceSelector: {}"))), "beside pod shop/cache")
			start(n, labelled("unlike", "green", term("podAffinity", named("shop")+", mismatchLabelKeys: [release]")))
		})
		n.Case("a scheduling gate is lifted by an edit", func(n *node.Node) {
			p := n.Apply(tolerant("gated", "schedulingGates: [{name: example.com/quota}], priority: 7", ""))
			waitHeld(p, "scheduling gate example.com/quota")
			wantEqual(n, "PodScheduled", p.State().Is(v1.PodScheduled), false)
			p.Spec.Spec.SchedulingGates = nil
			p.Save()
			wantEqual(n, "priority", *waitUp(p).Spec.Priority, 7)
		})
		n.Case("labels and taints", func(n *node.Node) {
			const affinity = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: %s, values: [ssd]}]}]}}}"
			waitHeld(n.Apply(pod("intolerant", app("web", exitsOnTerm))), "edge=yes:NoSchedule")
			waitHeld(n.Apply(tolerant("elsewhere", "nodeName: other", "")), `"other"`)
			waitHeld(n.Apply(tolerant("picky", "nodeSelector: {disk: nvme}", "")), "disk=nvme")
			waitHeld(n.Apply(tolerant("averse", fmt.Sprintf(affinity, "NotIn"), "")), "node affinity")
			waitHeld(n.Apply(tolerant("huge", "", "resources: {requests: {memory: 1Pi}}")), "Insufficient memory")
			waitHeld(n.Apply(tolerant("paged", "", "resources: {limits: {memory: 8Mi, hugepages-2Mi: 1Pi}}")), "Insufficient hugepages-2Mi")
			waitHeld(n.Apply(tolerant("heavy", "overhead: {memory: 1Mi}, resources: {limits: {memory: 1Pi}}", "")), "Insufficient memory")
			waitHeld(n.Apply(tolerant("other-value", "tolerations: [{key: edge, operator: Equal, value: 'no'}]", "")), "edge=yes:NoSchedule")
			waitHeld(n.Apply(tolerant("other-effect", "tolerations: [{key: edge, effect: NoExecute}]", "")), "edge=yes:NoSchedule")
			const byName = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: %s, values: [box]}]}]}}}"
			waitHeld(n.Apply(tolerant("nameless", fmt.Sprintf(byName, "NotIn"), "")), "node affinity")
			start(n, tolerant("named", fmt.Sprintf(byName, "In")+", tolerations: [{key: edge, operator: Equal, value: 'yes', effect: NoSchedule}]", ""))
			start(n, tolerant("suited", fmt.Sprintf(affinity, "In")+", nodeName: box, nodeSelector: {kubernetes.io/os: linux, kubernetes.io/hostname: box}", ""))
		})
	})
}
