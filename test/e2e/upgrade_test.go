//go:build root && upgrade

package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

var (
	release       = flag.String("release", "", "the `commit` that TestUpgrade starts from, which make has built")
	releaseFormat = flag.Int("format", 0, "the format of that release's state folder")
)

// installed is the podherd that TestUpgrade runs: first the release, then the checkout's.
const installed = "/tmp/bin/podherd"

// TestUpgrade sets up a node with a released podherd, and replaces the binary. Run it with `make test-upgrade`.
func TestUpgrade(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.AddImages(n.Server())
		install(n, node.Checkout+"/.cache/releases/"+*release+"/podherd")
		n.Agent.Program = installed
		n.Start()
		wantMatch(n, n.ReadFile(node.StateDir+"/node.json"), fmt.Sprintf(`"format": ?%d\b`, *releaseFormat))

		// Each sets something up under the release, and returns what to check once the upgrade has changed nothing.
		var checks []func()
		for _, setUp := range []func(*node.Node) func(){
			inheritSidecarsAndProbes, inheritConfiguration, inheritDeployment, inheritStatefulSet, inheritDaemonSet,
			inheritJob, inheritCronJob, inheritClassesAndVolume, inheritRemovedPod, inheritStoppedPod, inheritBrokenFile,
			inheritKubeconfig, inheritRestartCount, inheritUnlimitedPod, inheritNestedMounts, inheritOutput, inheritAccount,
		} {
			checks = append(checks, setUp(n))
		}
		wantEveryKind(n)
		removed := startOrdered(n, changing+"removed")
		checks = append(checks, inheritBackoff(n))
		keeper := n.OnlyProcess(node.Keeper)
		before := takeSnapshot(n)
		before.forget(*release)

		n.Stop(n.Agent)
		// The first release saved no origin with a pod, and the new agent never sees this one's file.
		removed.Remove()
		install(n, node.Podherd)
		n.StartAgent()

		wantOrderedStop(removed)
		wantUnchanged(n, before)
		wantLinksForShippers(n)
		upgraded := takeSnapshot(n)
		n.Stop(n.Agent)
		n.StartAgent()
		wantUnchanged(n, upgraded)
		for _, check := range checks {
			check()
		}
		wantEqual(n, "whether the release's log keeper was replaced", n.OnlyProcess(node.Keeper).PID != keeper.PID, true)
		// RunBare now removes every file, and wants nothing left of the pods that the release started.
	})
}

// The release's links had no ID of 64 hex digits.
func wantLinksForShippers(n *node.Node) {
	n.Helper()
	links := n.Exec("ls", "/var/log/containers")
	wantMatch(n, links, `^configured_default_talk-`, `^gone_default_web-`)
	for link := range strings.Lines(links) {
		wantMatch(n, link, `^[-a-z0-9]+_default_[a-z]+-[0-9a-f]{64}\.log$`)
	}
}

// install replaces the binary by a rename, as a package manager does.
func install(n *node.Node, program string) {
	n.Helper()
	n.Exec("install", "-D", program, installed+".new")
	n.Must(os.Rename(installed+".new", installed))
}

// startOrdered starts a pod for wantOrderedStop.
func startOrdered(n *node.Node, name string, options ...option) *node.Pod {
	n.Helper()
	return start(n, pod(name, initStep("setup", exitsAtOnce), sidecar("first", exitsOnTerm), sidecar("second", exitsOnTerm),
		app("web", exitsOnTerm, append(options, preStop(execHook("mark prestop")))...)))
}

func wantOrderedStop(p *node.Pod) {
	p.WantOrder("setup start", "web start", "prestop", "web term", "web exit", "second term", "second exit", "first term", "first exit")
	p.WaitGone()
}

func inheritSidecarsAndProbes(n *node.Node) func() {
	p := startOrdered(n, "probed", postStart(execHook("mark hook")), startup(execProbe("mark startup", 1)),
		readiness(execProbe("test ! -e /trace/unready", 1)), liveness(execProbe("mark liveness", 1)))
	return func() {
		p.WaitMarks("liveness", p.Count("liveness")+2)
		p.WantCount("hook", 1)
		p.WantCount("startup", 1)
		p.Set("unready")
		p.WaitFor("the probe to fail", func(s node.State) bool { return !s.Is(v1.PodReady) })
		p.Remove()
		wantOrderedStop(p)
	}
}

func inheritConfiguration(n *node.Node) func() {
	putObject(n, "ConfigMap", "colours", "data: {main: red}")
	putObject(n, "Secret", "password", "stringData: {main: first}")
	p := start(n, pod("configured",
		specFields(`volumes: [{name: map, configMap: {name: colours}}, {name: secret, secret: {secretName: password}},
			{name: disk, emptyDir: {}}, {name: memory, emptyDir: {medium: Memory}}]`),
		initStep("fill", "echo on disk >/disk/data; echo in memory >/memory/data; "+exitsAtOnce, mounts("disk"), mounts("memory")),
		app("talk", "echo before; (await talk; echo after) & "+exitsOnTerm),
		app("web", watching("cat /map/main /secret/main"), mounts("map"), mounts("secret"), mounts("disk"), mounts("memory"))))
	p.WaitMark("web redfirst")
	return func() {
		wantEqual(n, "the emptyDirs", n.CLI("exec", "configured", "-c", "web", "--", "cat", "/disk/data", "/memory/data"), "on disk\nin memory\n")
		p.Set("talk")
		wantLogs(n, "before\nafter\n", "configured", "-c", "talk")
		putObject(n, "ConfigMap", "colours", "data: {main: blue}")
		p.WaitMark("web bluefirst")
		putObject(n, "Secret", "password", "stringData: {main: second}")
		p.WaitMark("web bluesecond")
		p.WantCount("web start", 1)
	}
}

// The release mounted from and into the very files that an edit replaces.
func inheritNestedMounts(n *node.Node) func() {
	put := func(text string) { putObject(n, "ConfigMap", "nested", fmt.Sprintf("data: {a: %s, b: %[1]s}", text)) }
	put("one")
	putObject(n, "Secret", "over", "stringData: {x: secret}")
	p := start(n, pod("nested", specFields(`volumes: [{name: s, secret: {secretName: over}},
			{name: c, configMap: {name: nested, items: [{key: a, path: a}, {key: b, path: b}, {key: a, path: conf/a}]}}]`),
		app("web", watching("cat /c/a /c/b /conf/a"),
			containerFields(`volumeMounts: [{name: s, mountPath: /c/a, subPath: x}, {name: c, mountPath: /conf, subPath: conf}]`), mounts("c")),
		app("whole", watching("cat /c/a /c/conf/a"), mounts("c"))))
	p.WaitMark("web secretoneone")
	return func() {
		for _, text := range []string{"two", "three"} {
			put(text)
			p.WaitMark("web secret" + text + "one")
			p.WaitMark("whole " + text + text)
		}
		p.WantCount("web start", 1)
	}
}

// The Deployment rolls when its Secret changes, so a new way to hash either the template or the data would show.
func inheritDeployment(n *node.Node) func() {
	const file = `{apiVersion: v1, kind: Secret, metadata: {name: greeter}, stringData: {VERSION: "%d"}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: greeter}, spec: {replicas: 2, selector: {matchLabels: {app: greeter}}, template: {
  metadata: {labels: {app: greeter}, annotations: {podherd/restart-on-config-change: "true"}},
  spec: {containers: [{name: web, image: %q, command: [testserver, greet], envFrom: [{secretRef: {name: greeter}}],
    ports: [{name: greet, containerPort: 6060}], readinessProbe: {tcpSocket: {port: greet}, periodSeconds: 1, timeoutSeconds: 30}}]}}}}`
	w := workload{node: n, name: "greeter"}
	rollOut := func(version int) {
		putFile(n, "greeter", fmt.Sprintf(file, version, node.ServerImage))
		waitObject(n, "/apis/apps/v1/namespaces/default/deployments/greeter", "a new revision", func(d *appsv1.Deployment) bool {
			return d.Annotations["deployment.kubernetes.io/revision"] == fmt.Sprint(version) &&
				d.Status.UpdatedReplicas == 2 && d.Status.AvailableReplicas == 2 && len(w.pods()) == 2
		})
	}
	service := addService(n, "greeter", "type: NodePort, selector: {app: greeter}, ports: "+greeterPorts).Spec
	addService(n, "headless", "clusterIP: None, selector: {app: greeter}, ports: "+greeterPorts)
	wantServing := func() {
		pods := w.pods()
		for _, address := range []string{service.ClusterIP + ":80", fmt.Sprint(node.Address, ":", service.Ports[0].NodePort)} {
			waitGreeters(n, "tcp", address, pods[0].Name, pods[1].Name)
		}
		n.Wait("the Services' names", func() bool {
			headless := lookUp("udp", "headless.default", dns.TypeA)
			return lookUp("udp", "greeter.default", dns.TypeA) == service.ClusterIP &&
				strings.Contains(headless, pods[0].Status.PodIP) && strings.Contains(headless, pods[1].Status.PodIP)
		})
	}
	start(n, pod("client", app("web", exitsOnTerm)))
	rollOut(1)
	rollOut(2)
	wantServing()
	return func() {
		wantServing()
		wantMatch(n, n.CLI("exec", "client", "--", "nslookup", "-type=a", "greeter.default.svc.cluster.local"), "^Address: +"+service.ClusterIP+"$")
		rollOut(3)
		wantServing()
		wantMatch(n, n.CLI("rollout", "history", "deploy/greeter"), `^1 `, `^2 `, `^3 `)
	}
}

func inheritStatefulSet(n *node.Node) func() {
	apply := func(version string) workload {
		return applyWorkload(n, "StatefulSet", "db",
			"replicas: 2, serviceName: db, volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]",
			app("db", "trap exit TERM; echo $HOSTNAME "+version+" >>/data/seen; say $(cat /data/seen); . idle", mounts("data")))
	}
	w := apply("a")
	w.WaitMark("db db-0 a")
	w.WaitMark("db db-1 a")
	return func() {
		apply("b")
		w.WaitMark("db db-1 a db-1 b")
		w.WaitMark("db db-0 a db-0 b")
	}
}

func inheritDaemonSet(n *node.Node) func() {
	hostPort := containerFields("ports: [{containerPort: 6060, hostPort: 16060}]")
	w := applyWorkload(n, "DaemonSet", "daemon", "", server(hostPort))
	w.WaitMark("server start")
	return func() {
		waitGreeters(n, "tcp", node.Address+":16060", w.pods()[0].Name)
		applyWorkload(n, "DaemonSet", "daemon", "", server(hostPort, env("VERSION", "2")))
		w.WaitMarks("server start", 2)
		waitGreeters(n, "tcp", node.Address+":16060", w.pods()[0].Name)
	}
}

func inheritJob(n *node.Node) func() {
	never := policy(v1.RestartPolicyNever)
	finished := applyWorkload(n, "Job", "finished", "", never, app("job", "echo done; "+exitsAtOnce))
	running := applyWorkload(n, "Job", "running", "", never, app("job", "say start; await go"))
	waitJob(n, "finished", batchv1.JobComplete)
	running.WaitMark("job start")
	return func() {
		running.Set("go")
		waitJob(n, "running", batchv1.JobComplete)
		running.WantCount("job start", 1)
		finished.WantCount("job start", 1)
		wantLogs(n, "done\n", "job/finished")
	}
}

func inheritCronJob(n *node.Node) func() {
	const path = "/apis/batch/v1/namespaces/default/cronjobs/often"
	apply := func(suspend bool) workload {
		spec := fmt.Sprint("schedule: '@every 2s', concurrencyPolicy: Forbid, suspend: ", suspend)
		return applyWorkload(n, "CronJob", "often", spec, policy(v1.RestartPolicyNever), app("job", exitsAtOnce))
	}
	w := apply(false)
	w.WaitMarks("job exit", 2)
	apply(true)
	waitObject(n, path, "suspended", func(c *batchv1.CronJob) bool { return *c.Spec.Suspend && len(c.Status.Active) == 0 })
	runs := w.Count("job start")
	return func() {
		w.WantCount("job start", runs)
		apply(false)
		w.WaitMarks("job start", runs+1)
		w.Remove()
	}
}

func inheritClassesAndVolume(n *node.Node) func() {
	const storage = "accessModes: [ReadWriteOnce], storageClassName: ssd"
	n.Must(os.Mkdir("/var/lib/ssd", 0o755))
	putFile(n, "priority", "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}")
	putFile(n, "runtime", "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: plain}, handler: runc, overhead: {podFixed: {memory: 16Mi}}}")
	putObject(n, "PersistentVolume", "ssd", "spec: {"+storage+", capacity: {storage: 1Gi}, local: {path: /var/lib/ssd}}")
	putObject(n, "PersistentVolumeClaim", "ssd", "spec: {"+storage+", resources: {requests: {storage: 1Gi}}}")
	p := start(n, pod("classed",
		specFields("priorityClassName: high, runtimeClassName: plain, volumes: [{name: ssd, persistentVolumeClaim: {claimName: ssd}}]"),
		app("web", "echo run >>/ssd/runs; "+exitsOnTerm, mounts("ssd"))))
	return func() {
		n.CLI("delete", "pod", "classed")
		p.WaitMarks("web start", 2)
		wantEqual(n, "the volume", n.ReadFile("/var/lib/ssd/runs"), "run\nrun\n")
	}
}

// The release skipped accounts and roles unread, and gave no pod a token.
func inheritAccount(n *node.Node) func() {
	const rbac = "\n---\n{apiVersion: rbac.authorization.k8s.io/v1, metadata: {name: robot}, "
	robot := start(n, pod(changing+"robot", specFields("serviceAccountName: robot"), app("web", exitsOnTerm)))
	putFile(n, changing+"roles", "{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}"+rbac+
		"kind: ClusterRoleBinding, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, name: robot, namespace: default}]}")
	faulty := start(n, pod(changing+"faulty", app("web", exitsOnTerm)))
	putFile(n, faulty.Spec.Name, n.ReadFile(faulty.File())+rbac+"kind: Role, rules: [{verbz: [get]}]}")
	return func() {
		wantMatch(n, n.CLI("get", "manifests"), `^`+faulty.Spec.Name+`.yaml +Stale`)
		faulty.WantCount("web term", 0)
		robot.WaitEvent("NoToken", "")
		robot.WantCount("web term", 0)
		n.CLI("delete", "pod", robot.Spec.Name)
		robot.WaitMarks("web start", 2)
		robot.WaitReady()
		callerOf(n, robot.Spec.Name).await("/api/v1/pods", 200)
	}
}

func inheritRemovedPod(n *node.Node) func() {
	p := start(n, pod("gone", app("web", "echo last output; "+exitsOnTerm)))
	p.Remove()
	p.WaitGone()
	var steps string
	n.Wait("the timeline", func() bool {
		var err error
		steps, err = n.Try(installed, "timeline", "gone", "-o", "json")
		return err == nil
	})
	return func() {
		wantLogs(n, "last output\n", "gone")
		wantKept(n, "the timeline", flatten(n, steps), flatten(n, n.CLI("timeline", "gone", "-o", "json")))
	}
}

func inheritStoppedPod(n *node.Node) func() {
	p := start(n, pod("stopped", emptyDir("work"), app("web", "echo run >>/work/runs; say $(cat /work/runs); "+exitsOnTerm, mounts("work"))))
	w := applyWorkload(n, "Deployment", "paused", "", app("web", exitsOnTerm))
	w.WaitMark("web start")
	n.Exec(installed, "stop", "pod/stopped")
	n.Exec(installed, "stop", w.ref())
	return func() {
		p.WantCount("web start", 1)
		w.WantCount("web start", 1)
		p.WaitWaiting("web", "Stopped")
		n.CLI("start", "pod/stopped")
		n.CLI("start", w.ref())
		p.WaitMark("web run run")
		w.WaitMarks("web start", 2)
	}
}

func inheritBrokenFile(n *node.Node) func() {
	p := start(n, pod("broken", app("web", exitsOnTerm)))
	putFile(n, "broken", "kind: [")
	n.Wait("the error", func() bool { return strings.Contains(n.Exec(installed, "get", "manifests"), "Stale") })
	return func() {
		wantMatch(n, n.CLI("get", "manifests"), `^broken.yaml +Stale`)
		p.WantCount("web term", 0)
		p.Remove()
		p.WantOrder("web start", "web term")
	}
}

// One container writes all through the upgrade. The other has begun a line, which the release's log keeper holds back.
func inheritOutput(n *node.Node) func() {
	p := start(n, pod("talking", app("prompt", "printf 'name? '; "+exitsOnTerm),
		app("count", "trap exit TERM; say start; i=0; until [ -e /trace/enough ]; do echo $((i+=1)); sleep 0.02; done; echo $i >/trace/count; say done; . idle")))
	return func() {
		wantLogs(n, "name? ", "talking", "-c", "prompt")
		p.Set("enough")
		p.WaitMark("count done")
		wantLogs(n, n.CLI("exec", "talking", "-c", "count", "--", "sh", "-c", "seq $(cat /trace/count)"), "talking", "-c", "count")
	}
}

func inheritUnlimitedPod(n *node.Node) func() {
	p := start(n, pod("unlimited", app("app", exitsOnTerm)))
	return func() { wantDefaultLimits(n, p) }
}

func inheritKubeconfig(n *node.Node) func() {
	path := filepath.Join(n.TempDir(), "kubeconfig")
	n.WriteFile(path, n.Exec(installed, "kubeconfig"))
	return func() {
		wantEqual(n, "kubectl's answer", n.Exec(node.KubectlProgram, "--kubeconfig", path, "--cache-dir", n.TempDir(), "get", "nodes", "-o", "name"),
			"node/"+node.Hostname+"\n")
	}
}

// crashing prints the number of its run, and fails once the test sets crash-NUMBER.
const crashing = `trap 'exit 0' TERM; echo >>/trace/runs; run=$(wc -l </trace/runs); echo run $run; say start; await crash-$run & wait $!; say crash; exit 3`

func inheritRestartCount(n *node.Node) func() {
	p := start(n, pod("restarted", app("web", crashing)))
	p.Set("crash-1")
	p.WaitMarks("web start", 2)
	p.WaitRestarted("web", 1)
	return func() {
		wantLogs(n, "run 1\n", "restarted", "--previous")
		p.Set("crash-2")
		wantSecondBackoff(n, p)
	}
}

// This container is waiting to restart while the binary is replaced.
func inheritBackoff(n *node.Node) func() {
	p := start(n, pod(changing+"backoff", app("web", crashing)))
	p.Set("crash-1", "crash-2")
	p.WaitFor("the second exit", func(s node.State) bool {
		status := s.Container("web")
		return status.RestartCount == 2 || status.RestartCount == 1 && status.State.Running == nil
	})
	return func() { wantSecondBackoff(n, p) }
}

// The first restart is immediate, so an agent that forgot it would not wait before the second.
func wantSecondBackoff(n *node.Node, p *node.Pod) {
	n.Helper()
	started := p.WaitMarks("web start", 3)[2]
	wantAtLeast(n, "the back-off", started-p.Times("web crash")[1], 10*time.Second)
	wantMatch(n, p.WaitRestarted("web", 2).Container("web").ContainerID, `^containerd://[0-9a-f]{64}$`)
}
