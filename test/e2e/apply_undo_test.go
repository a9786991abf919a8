//go:build root

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"podherd/test/internal/node"
)

func configMapText(name, value string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {value: %s}}\n", name, value)
}

func inFolder(name string) bool {
	_, err := os.Lstat(node.ManifestDir + "/" + name)
	return err == nil
}

func TestApplyCanBeUndone(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("another app's file", func(n *node.Node) {
			n.WriteFile("/tmp/a/app.yaml", configMapText("a", "one"))
			n.WriteFile("/tmp/b/app.yaml", configMapText("b", "one"))
			n.CLI("apply", "-f", "/tmp/a")
			wantRefusal(n, `(?s)came from \S*/tmp/a .*configmap/default/a.*--name.*--force.*Nothing was changed`, "apply", "-f", "/tmp/b")
			wantMatch(n, n.CLI("apply", "-f", "/tmp/b", "-n", "other"), `^create +configmap/other/b +other/app.yaml`)
			wantMatch(n, n.CLI("apply", "-f", "/tmp/b", "--force"), `^remove +configmap/default/a`)
			wantMatch(n, n.CLI("rollback", "app.yaml"), `^create +configmap/default/a`)
			n.WriteFile("/tmp/a/app.yaml", configMapText("renamed", "one"))
			wantMatch(n, n.CLI("apply", "-f", "/tmp/a"), `^remove +configmap/default/a`)
		})
		n.Case("one source for two namespaces", func(n *node.Node) {
			pipe := func(text string, flags ...string) string {
				return node.RunWith(text, append([]string{node.Podherd, "apply", "-f", "-", "--name", "db.hooks.yaml"}, flags...)...)
			}
			text := configMapText("db", "one")
			wantMatch(n, pipe(text, "-n", "staging"), `\|0$`)
			wantMatch(n, pipe(text, "-n", "prod"), `would remove configmap/staging/db`, `\|1$`)
			wantMatch(n, pipe(configMapText("db, namespace: prod", "one")), `would remove configmap/staging/db`, `\|1$`)
			wantMatch(n, pipe(configMapText("store", "one")+configMapText("store, namespace: default", "one"), "-n", "staging"), `^remove +configmap/staging/db`, `\|0$`)

			n.WriteFile("/tmp/c/shop.yaml", text)
			const kustomization = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n"
			n.WriteFile("/tmp/c/kustomization.yaml", kustomization+"resources: [./shop.yaml]")
			wantMatch(n, node.RunWith("", node.Podherd, "apply", "-f", "/tmp/c", "-n", "shop", "--dry-run"), `warning: .*apply -k`, `\|0$`)
			for _, more := range []string{"resources: [shop.yaml, ../base]", "resources: [shop.yaml]\nnamePrefix: x-"} {
				n.WriteFile("/tmp/c/kustomization.yaml", kustomization+more)
				wantRefusal(n, "apply -k /tmp/c", "apply", "-f", "/tmp/c/")
			}
			n.WriteFile("/tmp/c/.podherdignore", "kustomization.yaml")
			n.CLI("apply", "-f", "/tmp/c", "-n", "shop")
			wantRefusal(n, "as in shop/shop.yaml", "rollback", "shop.yaml")
		})
		n.Case("a file with only hooks", func(n *node.Node) {
			hook := func(name string) string {
				return configMapText(name+", annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}", "one")
			}
			n.WriteFile("/tmp/hook-a/setup.yaml", hook("setup-a"))
			n.WriteFile("/tmp/hook-b/setup.yaml", hook("setup-b"))
			n.CLI("apply", "-f", "/tmp/hook-a")
			wantRefusal(n, `came from \S*/tmp/hook-a .*configmap/default/setup-a`, "apply", "-f", "/tmp/hook-b")
			n.WriteFile("/tmp/hook-a/setup.yaml", hook("setup-c"))
			wantMatch(n, n.CLI("apply", "-f", "/tmp/hook-a"), `^remove +configmap/default/setup-a`)
		})
		n.Case("a file with only a Namespace", func(n *node.Node) {
			n.WriteFile("/tmp/ns-a/ns.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: a}}")
			n.WriteFile("/tmp/ns-b/ns.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: b}}")
			n.CLI("apply", "-f", "/tmp/ns-a/ns.yaml")
			wantMatch(n, node.RunWith("", node.Podherd, "diff", "-f", "/tmp/ns-b/ns.yaml"), `^\+\+\+ new/ns.yaml namespace/b`, `\|1$`)
			n.CLI("delete", "-f", "/tmp/ns-b/ns.yaml")
			wantEqual(n, "the other's file is there", inFolder("ns.yaml"), true)
			n.CLI("delete", "-f", "/tmp/ns-a/ns.yaml")
			wantEqual(n, "its own file is there", inFolder("ns.yaml"), false)
		})
		n.Case("diff, delete and rollback", func(n *node.Node) {
			const stored = node.ManifestDir + "/site.yaml"
			secret := func(value string) string {
				return "---\n{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: " + value + "}}\n"
			}
			first := secret("hunter2") + configMapText("site", "one")
			n.WriteFile("/tmp/site.yaml", first)
			n.CLI("apply", "-f", "/tmp/site.yaml")
			wantEqual(n, "no difference", node.RunWith("", node.Podherd, "diff", "-f", "/tmp/site.yaml"), "||0")
			wantMatch(n, node.RunWith(secret("hunter3"), node.Podherd, "diff", "-f", "-", "--name", "site.yaml"), `^\+  password: '\*\*\* \(after\)'`, `^-  value: one`, `\|\|1$`)
			wantMatch(n, node.RunWith("{", node.Podherd, "diff", "-f", "-"), `\|2$`)
			wantRefusal(n, "no earlier version", "rollback", "site.yaml")

			n.WriteFile(stored, secret("hunter2")+configMapText("site", "edited"))
			n.CLI("rollback", "site.yaml")
			wantEqual(n, "the file", n.ReadFile(stored), first)
			wantMatch(n, n.CLI("rollback", "site.yaml", "--list"), `^2 .*written by hand`, `^3 .*current +rollback to 1`)

			wantMatch(n, node.RunWith(secret("any"), node.Podherd, "delete", "-f", "-"), `^remove +secret/default/login`, `\|0$`)
			wantMatch(n, n.CLI("get", "manifests", "site.yaml"), `Accepted +configmap/default/site$`)
			wantRefusal(n, "secret/default/login not found", "delete", "-f", "/tmp/site.yaml")
			wantEqual(n, "the file is there", inFolder("site.yaml"), false)
			n.CLI("rollback", "site.yaml", "--to-revision", "1")
			wantEqual(n, "the file", n.ReadFile(stored), first)
		})
		n.Case("a read-only folder", func(n *node.Node) {
			const dir = node.ManifestDir + "/locked"
			n.Must(os.MkdirAll(dir, 0o700))
			n.Must(syscall.Mount(dir, dir, "", syscall.MS_BIND, ""))
			n.Must(syscall.Mount("", dir, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
			n.WriteFile("/tmp/both/free.yaml", configMapText("free", "one"))
			n.WriteFile("/tmp/both/locked/locked.yaml", configMapText("locked", "one"))
			wantRefusal(n, "(?s)read-only file system.*Nothing was changed", "apply", "-f", "/tmp/both")
			wantEqual(n, "the other file is there", inFolder("free.yaml"), false)
			n.Must(syscall.Unmount(dir, syscall.MNT_DETACH))
		})
	})
}

func TestAtomicApplyThatIsCutShort(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.WriteFile("/tmp/stuck.yaml", `{apiVersion: v1, kind: Pod, metadata: {name: stuck}, spec: {schedulingGates: [{name: never}], containers: [{name: app, image: app}]}}`)
		for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
			apply := n.StartClient(exec.Command(node.Podherd, "apply", "-f", "/tmp/stuck.yaml", "--atomic"))
			n.Wait("the pod", func() bool { return len(n.Pods()) == 1 })
			n.CrashAgent()
			wantEqual(n, "the file is there", inFolder("stuck.yaml"), true)
			n.Must(apply.Process.Signal(signal))
			wantEqual(n, "the command failed", apply.Wait() != nil, true)
			n.Wait("the undo", func() bool { left, _ := os.ReadDir(node.ManifestDir); return len(left) == 0 && len(n.Pods()) == 0 })
		}
	})
}

func TestHelmHooks(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.WriteFile("/tmp/runs/log", "")
		spec := func(name, script string) string {
			return fmt.Sprintf(`{restartPolicy: Never, volumes: [{name: runs, hostPath: {path: /tmp/runs}}],
  containers: [{name: app, image: %q, command: [sh, -c, "echo %s >>/runs/log; %s"], volumeMounts: [{name: runs, mountPath: /runs}]}]}`, node.BusyboxImage, name, script)
		}
		job := func(name, annotations, script string) string {
			return fmt.Sprintf("---\n{apiVersion: batch/v1, kind: Job, metadata: {name: %s, annotations: {%s}}, spec: {backoffLimit: 0, template: {spec: %s}}}\n", name, annotations, spec(name, script))
		}
		chart := func(version string) string {
			return configMapText("app", version) + job("setup", "helm.sh/hook: pre-install", "test ! -e /runs/fail") +
				job("migrate", "helm.sh/hook: pre-upgrade", "test ! -e /runs/fail") + job("wipe", "helm.sh/hook: pre-delete", "") +
				job("after", "helm.sh/hook: 'post-install,post-upgrade', helm.sh/hook-delete-policy: hook-succeeded", "") +
				"---\n{apiVersion: v1, kind: Pod, metadata: {generateName: probe-, annotations: {helm.sh/hook: 'pre-install,pre-upgrade', helm.sh/hook-weight: '-1'}}, spec: " + spec("probe", "") + "}\n"
		}
		wantRuns := func(want string) {
			n.Helper()
			wantEqual(n, "what ran", strings.Join(strings.Fields(n.ReadFile("/tmp/runs/log")), " "), want)
			n.WriteFile("/tmp/runs/log", "")
		}
		apply := []string{"apply", "-f", "/tmp/app.yaml"}

		n.WriteFile("/tmp/runs/fail", "")
		n.WriteFile("/tmp/app.yaml", chart("one"))
		wantRefusal(n, "pre-install hook job/default/setup", apply...)
		wantRuns("probe setup")
		wantEqual(n, "the file is there", inFolder("app.yaml"), false)
		n.Must(os.Remove("/tmp/runs/fail"))
		n.CLI(apply...)
		wantRuns("probe setup after")
		wantRefusal(n, "not found", "get", "job", "after")

		n.CLI(apply...)
		n.WriteFile("/tmp/app.yaml", chart("two"))
		n.CLI(apply...)
		wantRuns("probe migrate after")

		// Neither a reboot, a rollback nor an undo runs one again.
		n.PowerCut()
		n.Start()
		n.CLI("rollback", "app.yaml", "--wait")
		n.WriteFile("/tmp/runs/fail", "")
		wantRefusal(n, "(?s)pre-upgrade hook.*previous files are back", append(apply, "--atomic")...)
		n.Must(os.Remove("/tmp/runs/fail"))
		n.CLI(apply...)
		wantRuns("probe migrate probe migrate after")

		n.Must(os.Remove(node.ManifestDir + "/app.yaml"))
		n.Wait("the hooks to go with their file", func() bool { return !inFolder("app.yaml.hooks.yaml") && len(n.Pods()) == 0 })

		// A file that was copied in runs its hooks at once, and hands them over at the first apply.
		copied := func(version string) string {
			return configMapText("copied", version) + job("once", "helm.sh/hook: 'pre-install,pre-upgrade'", "") + job("wipe", "helm.sh/hook: pre-delete", "")
		}
		n.WriteFile(node.ManifestDir+"/copied.yaml", copied("one"))
		n.Wait("the Job", func() bool { return n.ReadFile("/tmp/runs/log") != "" })
		wantMatch(n, n.CLI("get", "manifests"), `"wipe" is skipped: pre-delete hooks never run`)
		n.WriteFile("/tmp/copied.yaml", copied("two"))
		n.CLI("apply", "-f", "/tmp/copied.yaml")
		wantRuns("once once")

		n.PowerCut()
		n.Must(os.Remove(node.ManifestDir + "/copied.yaml"))
		n.Start()
		n.Wait("the hooks of a file that went while the agent was down", func() bool { return !inFolder("copied.yaml.hooks.yaml") })
	})
}
