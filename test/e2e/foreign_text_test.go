//go:build root

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"podherd/test/internal/node"
)

// fromPodman needs a long label, a volume's name and an image.
const fromPodman = `# Created with podman-5.2.2
apiVersion: v1
kind: Service
metadata: {name: shop, creationTimestamp: "2025-01-31T10:00:00Z"}
spec:
  type: NodePort
  selector: {app: %[1]s}
  ports: [{name: "53", port: 53, nodePort: 31053, targetPort: 53}, {name: "53", port: 53, nodePort: 31054, targetPort: 53, protocol: UDP}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop, labels: {app: %[1]s}}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata:
      labels: {app: %[1]s}
      annotations: {example.com/owner/Web.1: me}
    spec:
      hostname: shop.example.com
      terminationGracePeriodSeconds: 1
      containers:
      - name: Web.1
        image: %[3]s
        command: [sleep, "600"]
        volumeMounts: [{name: %[2]s, mountPath: /data}, {name: srv_data.d-host-1, mountPath: /scratch}]
      - name: helper
        image: %[3]s
        command: [sleep, "600"]
        volumeMounts: [{name: %[2]s, mountPath: /data}]
      volumes:
      - {name: %[2]s, hostPath: {path: /tmp/shop, type: DirectoryOrCreate}}
      - {name: srv_data.d-host-1, emptyDir: {medium: Memory}}
      - {name: %[2]s, hostPath: {path: /tmp/shop, type: DirectoryOrCreate}}
`

func TestForeignText(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("a file from podman runs", func(n *node.Node) {
			label := strings.Repeat("long-", 14) + "pod"
			n.WriteFile("/tmp/shop.yaml", fmt.Sprintf(fromPodman, label, "home-Zoë-My Files-.cache-"+label+"-host-0", node.BusyboxImage))
			n.CLI("apply", "-f", "/tmp/shop.yaml", "--wait")
			n.CLI("exec", "deploy/shop", "-c", "Web.1", "--", "sh", "-c", "hostname >/scratch/name && cp /scratch/name /data")
			wantEqual(n, "the other container reads", n.CLI("exec", "deploy/shop", "-c", "helper", "--", "cat", "/data/name"), "shop.example.com\n")
			wantMatch(n, n.CLI("describe", "deploy", "shop"), `Selector: +app=`+label)
			wantMatch(n, n.CLI("get", "manifests"), `note: shop.yaml:\d+: .*Kubernetes would refuse`)
			wantWhy(n, "svc/shop", "NotListening", `leads to 1 pod`)
			n.CLI("stop", "deploy/shop")
		})
		n.Case("no command prints a hidden character", func(n *node.Node) {
			const hidden, inYAML = "\u009b\u202e", `a\u009b\u202e`
			putFile(n, "odd"+hidden, `{apiVersion: v1, kind: Pod, metadata: {name: odd, annotations: {a: "`+inYAML+`"}}, spec: {restartPolicy: Never, terminationGracePeriodSeconds: 1,
  containers: [{name: app, image: "`+node.BusyboxImage+`", env: [{name: A, value: "`+inYAML+`"}], command: [sh, -c, "echo `+inYAML+` | tee /dev/termination-log; sleep 600"],
    livenessProbe: {exec: {command: [sh, -c, "mkdir /tmp/once || test ! -s /dev/termination-log && exit 0; echo `+inYAML+`; exit 1"]}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 1}}]}}`)
			putFile(n, "broken", `{apiVersion: v1, kind: Pod, metadata: {name: "`+inYAML+`"}, spec: {containers: [{name: app, image: "`+inYAML+`"}]}}`)
			wantWhy(n, "odd", "LivenessKill", `has failed`)
			for _, command := range []string{
				"get pod odd -o json", "get pods -o yaml", "get events", "get events -o json", "get manifests", "get manifests -o name", "get manifests -o yaml", "describe pod odd",
				"why", "why -o json", "why odd", "why broken.yaml", "timeline odd", "timeline odd -o json", "timeline odd -o svg",
				"validate " + node.ManifestDir, "validate -o json " + node.ManifestDir, "apply -f " + node.ManifestDir + "/broken.yaml",
			} {
				if said := runWith("", append([]string{node.Podherd}, strings.Fields(command)...)...); strings.ContainsAny(said, hidden) || !strings.Contains(said, `\u202`) {
					n.Errorf("podherd %s printed %+q", command, said)
				}
			}
		})
	})
}
