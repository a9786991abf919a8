//go:build root && apps

package apps

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

const informerPod = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: informer}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: informer},
 rules: [{apiGroups: [""], resources: [configmaps, secrets], verbs: [list, watch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: informer},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: informer}, subjects: [{kind: ServiceAccount, name: informer, namespace: default}]}
---
apiVersion: v1
kind: Pod
metadata: {name: informer}
spec:
  serviceAccountName: informer
  containers:
  - {name: listed, image: "informer:1", command: [informer], env: [{name: KUBE_FEATURE_WatchListClient, value: "false"}]}
  - {name: streamed, image: "informer:1", command: [informer], env: [{name: KUBE_FEATURE_WatchListClient, value: "true"}]}
`

func TestInformersFollowEditsAndARestart(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.AddImages(n.Busybox().With("docker.io/library/informer:1", image.File{Path: "bin/informer", Mode: 0o755, Data: []byte(n.ReadFile(programs + "/informer"))}))
		n.Start()
		put := func(name, text string) { n.WriteFile(node.ManifestDir+"/"+name+".yaml", text) }
		configMap := func(name, watched, value string) {
			put(name, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {watched: %q}}, data: {a: %q}}", name, watched, value))
		}
		secret := func(name, kind string) {
			put(name, fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, type: %s, stringData: {tls.crt: a, tls.key: b}}", name, kind))
		}
		logs := map[string]string{}
		see := func(lines ...string) {
			n.Helper()
			for _, container := range []string{"listed", "streamed"} {
				for _, line := range lines {
					n.Wait(container+" to say "+line, func() bool {
						logs[container], _ = n.Try(node.Podherd, "logs", "informer", "-c", container)
						return strings.Contains(logs[container], line+"\n")
					})
				}
			}
		}
		defer func() { n.Log(logs) }()

		configMap("kept", "yes", "1")
		configMap("leaves", "yes", "1")
		configMap("enters", "no", "1")
		secret("certificate", "kubernetes.io/tls")
		secret("unwatched", "Opaque")
		put("informer", informerPod)
		see("added configmap default/kept", "added configmap default/leaves", "added secret default/certificate")

		configMap("kept", "yes", "2")
		configMap("leaves", "no", "1")
		configMap("enters", "yes", "1")
		see("updated configmap default/kept", "deleted configmap default/leaves", "added configmap default/enters")

		n.Kill(n.Agent)
		n.Must(os.Remove(node.ManifestDir + "/enters.yaml"))
		secret("meanwhile", "kubernetes.io/tls")
		n.StartAgent()
		see("deleted configmap default/enters", "added secret default/meanwhile")
		configMap("after", "yes", "1")
		see("added configmap default/after")

		for container, other := range map[string]string{"listed": "streamed", "streamed": "listed"} {
			if !strings.Contains(logs[container], container+"\n") {
				n.Errorf("%s made no such request", container)
			}
			for _, wrong := range []string{other + "\n", "unwatched", "deleted configmap default/kept", "deleted secret"} {
				if strings.Contains(logs[container], wrong) {
					n.Errorf("%s said %q", container, wrong)
				}
			}
		}
	})
}
