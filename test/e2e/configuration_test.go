//go:build root

package e2e

import (
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

// putObject writes an object into a file of its own, and returns that file.
func putObject(n *node.Node, kind, name, fields string) string {
	n.Helper()
	file := node.ManifestDir + "/" + kind + "-" + name + ".yaml"
	n.WriteFile(file+".tmp", "apiVersion: v1\nkind: "+kind+"\nmetadata: {name: "+name+"}\n"+fields+"\n")
	n.Must(os.Rename(file+".tmp", file))
	return file
}

// watching marks what a command prints, whenever that changes.
func watching(command string) string {
	return `trap 'exit 0' TERM; say start; while :; do now=$(` + command + `); [ "$now" = "$last" ] || say $now; last=$now; sleep 0.1; done`
}

func TestConfiguration(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		putObject(n, "ConfigMap", "plain", "data: {A: map, B: $(A)}\nbinaryData: {BIN: Ymlu}")
		putObject(n, "Secret", "hidden", "stringData: {A: hunter2}")

		n.Case("variables", func(n *node.Node) {
			p := pod("env", emptyDir("work"), initStep("write", `echo "FILED='from file'" >/work/env`, mounts("work")),
				app("job", `echo $A $B $P_A ${BIN-none} $KEY $BOTH ${GONE-unset} $LABEL $CPU $MEMORY $FILED; [ $IP = $(hostname -i) ]`, containerFields(`
				resources: {requests: {cpu: 10m}, limits: {memory: 64Mi}},
				envFrom: [{configMapRef: {name: plain}}, {prefix: P_, secretRef: {name: hidden}}, {secretRef: {name: none, optional: true}}],
				env: [{name: KEY, valueFrom: {secretKeyRef: {name: hidden, key: A}}}, {name: BOTH, value: $(A)-$(KEY)},
					{name: GONE, valueFrom: {configMapKeyRef: {name: plain, key: none, optional: true}}},
					{name: LABEL, valueFrom: {fieldRef: {fieldPath: "metadata.labels['tier']"}}},
					{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}},
					{name: CPU, valueFrom: {resourceFieldRef: {resource: requests.cpu}}},
					{name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}},
					{name: FILED, valueFrom: {fileKeyRef: {volumeName: work, path: env, key: FILED}}}]`)))
			p.Labels = map[string]string{"tier": "web"}
			finish(n, p)
			wantLogs(n, "map $(A) hunter2 none hunter2 map-hunter2 unset web 1 64 from file\n", "env", "-c", "job")
		})

		n.Case("files", func(n *node.Node) {
			finish(n, pod("files", specFields(`securityContext: {fsGroup: 2000}, volumes: [
				{name: map, configMap: {name: plain}}, {name: inner, emptyDir: {}},
				{name: secret, secret: {secretName: hidden, defaultMode: 0400, items: [{key: A, path: deep/a, user: 7}]}},
				{name: all, projected: {sources: [{configMap: {name: none, optional: true}}, {serviceAccountToken: {path: token}},
					{downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}}]}}]`),
				app("job", `echo $(ls /map) $(readlink /map/A) $(cat /map/BIN /map/one /all/name) $(ls /all)
					stat -Lc '%a %u %g' /secret/deep/a; stat -fc %T /secret; touch /map/inner/x && ! touch /map/x 2>/dev/null`,
					containerFields(`volumeMounts: [{name: inner, mountPath: /map/inner}, {name: secret, mountPath: /map/one, subPath: deep/a}]`),
					mounts("map"), mounts("secret"), mounts("all"))))
			wantLogs(n, "A B BIN inner one ..data/A binhunter2files name token\n440 7 2000\ntmpfs\n", "files")
		})

		n.Case("a missing object is named and waited for", func(n *node.Node) {
			p := n.Apply(pod("early", specFields(`volumes: [{name: late, configMap: {name: late}}]`),
				app("web", exitsOnTerm, mounts("late"), containerFields(`env: [{name: A, valueFrom: {secretKeyRef: {name: late, key: a}}}]`))))
			p.WaitEvent("FailedMount", `configmap "late" not found`)
			putObject(n, "ConfigMap", "late", "")
			p.WaitEvent("Failed", `secret "late" not found`)
			putObject(n, "Secret", "late", "")
			p.WaitEvent("Failed", "couldn't find key a in Secret default/late")
			putObject(n, "Secret", "late", "stringData: {a: b}")
			waitUp(p)
		})

		n.Case("an immutable object keeps its data", func(n *node.Node) {
			putObject(n, "Secret", "frozen", "immutable: true\nstringData: {a: first}")
			p := start(n, pod("frozen", specFields(`volumes: [{name: s, secret: {secretName: frozen}}]`), app("web", watching("cat /s/a"), mounts("s"))))
			file := putObject(n, "Secret", "frozen", "immutable: true\nstringData: {a: second}")
			n.Wait("the refusal", func() bool { return strings.Contains(n.CLI("get", "manifests"), "is immutable") })
			n.Must(os.Remove(file))
			p.WaitEvent("FailedMount", "the files stay")
			putObject(n, "Secret", "frozen", "stringData: {a: third}")
			p.WaitMark("web third")
			p.WantCount("web second", 0)
		})

		n.Case("a secret stays out of what is reported", func(n *node.Node) {
			from := containerFields(`envFrom: [{secretRef: {name: hidden}}]`)
			n.Apply(pod("leaky", policy(v1.RestartPolicyNever), app("job", "", from, command("/$(A)")))).WaitPhase(v1.PodFailed)
			talkative := n.Apply(pod("talkative", app("probed", exitsOnTerm, from, readiness(execProbe("echo token $A; false", 1))),
				app("hooked", exitsOnTerm, from, postStart(execHook("echo token $A; false")))))
			talkative.WaitEvent("Unhealthy", "token [secret]")
			talkative.WaitEvent("FailedPostStartHook", "token [secret]")
			told := n.CLI("get", "pod", "talkative", "-o", "yaml") + n.CLI("describe", "pod", "leaky") + n.CLI("get", "events") + n.CLI("get", "cm", "-o", "yaml") + n.Agent.Log()
			if strings.Contains(told, "hunter2") {
				n.Errorf("the secret is in:\n%s", told)
			}
		})
	})
}

func TestConfigurationChanges(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		file := putObject(n, "ConfigMap", "colours", "data: {main: red, other: red}")
		live := start(n, pod("live", specFields(`volumes: [{name: c, projected: {sources: [{configMap: {name: colours}},
			{downwardAPI: {items: [{path: tags, fieldRef: {fieldPath: metadata.labels}}]}}]}}]`), app("web", watching("cat /c/*"), mounts("c"))))
		spec := pod("replaced", app("web", "say $MAIN; "+exitsOnTerm, containerFields(`env: [{name: MAIN, valueFrom: {configMapKeyRef: {name: colours, key: main}}}]`)))
		spec.Annotations = map[string]string{"podherd/restart-on-config-change": "true"}
		replaced := start(n, spec)
		first := replaced.State().UID

		putObject(n, "ConfigMap", "colours", "data: {main: red}")
		live.WaitMark("web red")
		n.CrashAgent()
		live.Spec.Labels = map[string]string{"a": "b"}
		live.Save()
		live.WaitMark(`web reda="b"`)
		wantEqual(n, "the UID", replaced.WaitReady().UID, first)
		replaced.WantCount("web term", 0)

		n.Kill(n.Agent)
		putObject(n, "ConfigMap", "colours", "data: {main: blue}")
		n.Start()
		live.WaitMark(`web bluea="b"`)
		replaced.WaitMark("web blue")

		n.Must(os.Remove(file))
		live.WaitEvent("FailedMount", "the files stay")
		live.WantCount("web start", 1)
		replaced.WantCount("web term", 1)
	})
}
