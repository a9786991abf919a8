//go:build root && cluster

package cluster

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

const savedObjects = node.StateDir + "/cluster/objects"

func init() {
	alone("PowerCutWhileCutOff", powerCutWhileCutOff)
	alone("SavedSecrets", savedSecrets)
	alone("ShutdownThatTheClusterMisses", shutdownThatTheClusterMisses)
}

// savedFile is a saved object. Data is empty if that is encrypted.
type savedFile struct {
	Name string
	Data []byte
	path string
}

func savedFiles(c *cluster.Cluster, prefix string) (files []savedFile) {
	c.Helper()
	paths, err := filepath.Glob(savedObjects + "/*.json")
	c.Must(err)
	for _, path := range paths {
		file := savedFile{path: path}
		if text, err := os.ReadFile(path); err == nil && json.Unmarshal(text, &file) == nil && strings.HasPrefix(file.Name, prefix) {
			files = append(files, file)
		}
	}
	return files
}

func waitSaved(c *cluster.Cluster, prefix string, count int) (files []savedFile) {
	c.Helper()
	c.Wait("the saved copies of "+prefix, func() bool { files = savedFiles(c, prefix); return len(files) == count })
	return files
}

// wantNoWrites looks for a stretch of probes, longer than the agent's periods, in which nothing is written. What a start leaves to do ends before one.
func wantNoWrites(c *cluster.Cluster, probed *node.Pod) {
	c.Helper()
	writes := c.WatchWrites()
	for probes, quiet := 0, 0; quiet < 11; probes++ {
		probed.WaitMarks("probed", probed.Count("probed")+1)
		if written := writes(); len(written) == 0 {
			quiet++
		} else if quiet = 0; probes > 60 {
			c.Fatalf("an idle node writes to %q", written)
		}
	}
}

func waitHeld(p *node.Pod, text string) {
	p.OnAgent().WaitFor("it to wait, since "+text, func(s node.State) bool {
		return s.Status.Reason == "WaitingForCluster" && strings.Contains(s.Status.Message, text)
	})
}

func powerCutWhileCutOff(c *cluster.Cluster) {
	relay := c.JoinThroughRelay()
	applySecret(c)
	data := c.TempDir()
	c.ApplyYAML(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: offline}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: ` + data + `}}}`)
	cluster.WaitFor(c, "offline", "it to be available", func(v *v1.PersistentVolume) bool { return v.Status.Phase == v1.VolumeAvailable }) // or its claim waits 15 s
	c.ApplyYAML(`
{apiVersion: v1, kind: ConfigMap, metadata: {name: site}, data: {title: shop}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: frail}, data: {title: frail}}
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{port: 5432}]}}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: offline}, handler: runc}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {volumeName: offline, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: report}, spec: {template: {spec: {restartPolicy: OnFailure, terminationGracePeriodSeconds: 1,
  containers: [{name: job, image: "` + node.BusyboxImage + `", command: [sleep, "3600"]}]}}}}`)
	c.WriteFile(data+"/stock", "full")
	configMap := func(name string) build.Part {
		return build.Volume(name, v1.VolumeSource{ConfigMap: &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: name}}})
	}
	const token, sees = "/var/run/secrets/kubernetes.io/serviceaccount/token", "web sees correct-horse shop full 5432"
	ordered := []build.Part{build.Sidecar("proxy", build.ExitsOnTerm), build.App("web", build.ExitsOnTerm)}
	shop := c.Pod(build.Pod("shop", configMap("site"), func(s *v1.PodSpec) { s.RuntimeClassName = new("offline") },
		build.Volume("data", v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}),
		build.InitStep("setup", build.ExitsAtOnce),
		build.App("web", `say sees $PASSWORD $(cat /site/title) $(cat /data/stock) $DB_SERVICE_PORT; `+build.ExitsOnTerm,
			secretEnv("login"), build.Mounts("site"), build.Mounts("data"), build.Readiness(build.ExecProbe("mark probed", 1)))))
	deleted, forced := c.Pod(build.Pod("deleted", ordered...)), c.Pod(build.Pod("forced", ordered...))
	frail := c.Pod(build.Pod("frail", configMap("frail"), build.App("web", build.ExitsOnTerm, build.Mounts("frail"))))
	fenced := c.Pod(build.Pod("fenced", build.App("web", build.ExitsOnTerm)))
	done := c.Pod(build.Pod("done", build.Policy(v1.RestartPolicyOnFailure), build.App("web", build.ExitsAtOnce)))
	for _, p := range []*node.Pod{shop, deleted, forced, frail, fenced} {
		p.WaitUp()
	}
	done.WaitPhase(v1.PodSucceeded)
	job := c.WaitReadyPods("job-name=report", 1)[0].Name

	// An earlier release saved no objects.
	c.Stop(c.Agent)
	c.Must(os.RemoveAll(savedObjects))
	c.StartAgent()
	waitSaved(c, "token", 6)
	cluster.Patch[v1.Pod](c, "fenced", `metadata: {annotations: {podherd/start-offline: "false"}}`)
	fenced.OnAgent().WaitFor("its annotation", func(s node.State) bool { return s.Annotations["podherd/start-offline"] != "" })
	wantNoWrites(c, shop)
	lastToken := shellIn(c, "shop", "cat "+token)

	relay.Cut()
	c.PowerCut()
	c.WriteFile(waitSaved(c, "ConfigMap "+c.Namespace+"/frail", 1)[0].path, "garbled")
	c.Must(os.Remove(waitSaved(c, `token for "" and 3607 s of pod `+string(frail.State().UID), 1)[0].path))
	deleted.Remove()
	fenced.Remove()
	c.Kubectl("delete", "pod", "forced", "--force")
	cluster.Apply(c, &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "site"}, Data: map[string]string{"title": "edited"}})
	booted := c.Now()
	c.Start()
	shop.WantOrder("setup exit", sees, "setup exit", sees)
	if waited := shop.Times("setup start")[1] - booted; waited.Seconds() < 10 {
		c.Fatalf("it tried the API server for only %v", waited)
	}
	wantEqual(c, "its token", shellIn(c, "shop", "cat "+token), lastToken)
	waitHeld(fenced, `podherd/start-offline is "false"`)
	waitHeld(frail, `it needs configmap "frail"`)
	wantMatch(c, c.CLI("get", "pods", "-n", c.Namespace), `^`+job+` +0/1 +WaitingForCluster`, `^done +0/1 +Completed`)
	wantMatch(c, c.CLI("why", job, "-n", c.Namespace), `a\s+Job's`, `podherd/start-offline:\s+"true"`)
	wantMatch(c, doctorSays(c), `^FAIL +cluster +cannot reach the API server`, `ConfigMap \S+/frail: .*damaged`, `no saved copy of 1 of the pods' objects, such as token`)
	deleted.WaitMarks("web start", 2)
	forced.WaitMarks("web start", 2)
	wantNoWrites(c, shop)

	c.CrashAgent() // with the events of the boot unsent
	requests := c.RecordRequests()
	relay.Heal()
	for _, p := range []*node.Pod{deleted, forced} {
		p.WantOrder("web term", "web exit", "proxy term", "proxy exit")
		p.OnAgent().WaitGone()
	}
	deleted.WaitGone()
	fenced.WaitGone()
	frail.WaitRestarted("web", 1)
	shop.WaitRestarted("web", 1)
	shop.WaitEvent("SandboxChanged", "The machine restarted")
	c.WaitReadyPods("job-name=report", 1)
	waitForOutput(c, "shop", "cat /site/title", "edited")
	c.Wait("a new token", func() bool { return shellIn(c, "shop", "cat "+token) != lastToken })
	waitSaved(c, "token", 3)
	shop.WantCount("web start", 2)
	fenced.WantCount("web start", 1)
	done.WantCount("web start", 1)
	asked := requests()
	first := func(verb, resource string) int {
		return slices.IndexFunc(asked, func(r cluster.Request) bool { return r.Verb == verb && r.Object.Resource == resource })
	}
	if order := []int{0, first("list", "pods"), first("list", "secrets"), first("patch", "pods")}; !slices.IsSorted(order) {
		c.Fatalf("want the pods' list, then their objects, then their status; got %v", asked)
	}
	cluster.Delete[v1.PersistentVolume](c, "offline")
}

func savedSecrets(c *cluster.Cluster) {
	key := c.TempDir() + "/key"
	relay := c.JoinThroughRelay()
	applySecret(c)
	shop := c.StartPod(build.Pod("shop", build.App("web", `say sees $PASSWORD; `+build.ExitsOnTerm, secretEnv("login"))))
	plain := c.StartPod(build.Pod("plain", build.App("web", build.ExitsOnTerm), func(s *v1.PodSpec) { s.AutomountServiceAccountToken = new(false) }))
	wantMatch(c, c.Exec("stat", "--format=%a", savedObjects, waitSaved(c, "Secret", 1)[0].path), `\A700\n600\n`)

	// A key encrypts what is there already, with no API server.
	relay.Cut()
	flags := c.Agent.Flags
	c.WriteFile(key, strings.Repeat("right", 8))
	c.Agent.Flags = append(slices.Clip(flags), "--secrets-key", key)
	c.CrashAgent()
	c.Wait("the Secret and the token to be encrypted", func() bool {
		secrets := append(savedFiles(c, "Secret"), savedFiles(c, "token")...)
		return len(secrets) == 2 && !slices.ContainsFunc(secrets, func(f savedFile) bool { return len(f.Data) > 0 })
	})

	c.PowerCut()
	c.WriteFile(key, strings.Repeat("wrong", 8))
	later := waitSaved(c, "the Node", 1)[0].path // as if the clock had gone back
	c.WriteFile(later, strings.Replace(c.ReadFile(later), `"at":"2`, `"at":"3`, 1))
	c.Start()
	plain.WaitMarks("web start", 2)
	waitHeld(shop, "another key")
	wantMatch(c, doctorSays(c), `Secret \S+/login: .*another key`, `clock says 2.* has already seen 3`)
	c.WriteFile(key, strings.Repeat("right", 8))
	shop.WaitMarks("web sees correct-horse", 2)

	c.Agent.Flags = append(slices.Clip(flags), "--save-secrets=false")
	c.CrashAgent()
	relay.Heal()
	shop.WaitRestarted("web", 1)
	secrets, err := filepath.Glob(savedObjects + "/secret-*")
	c.Must(err)
	wantEqual(c, "the saved Secrets", secrets, nil)

	c.CLI("leave")
	if _, err := os.Stat(savedObjects); err == nil {
		c.Fatal("the leave has kept the saved objects")
	}
	c.Kubectl("delete", "pods", "--all", "--force")
}

// The uplink goes with the mains, and a battery lasts for the shutdown. The agent has not noticed by then that it is cut off.
func shutdownThatTheClusterMisses(c *cluster.Cluster) {
	c.SetKubeletConfig("shutdownGracePeriod: 600s")
	c.Agent.Flags = []string{"--drain-on-exit"}
	relay := c.JoinThroughRelay()
	shop := c.StartPod(build.Pod("shop", build.App("web", build.ExitsOnTerm)))
	relay.Drop()
	c.Signal(c.Agent, syscall.SIGTERM)
	shop.WaitMark("web exit")
	c.WaitExit(c.Agent)
	c.PowerCut()
	relay.Cut()
	relay.Heal()
	c.Agent.Flags = slices.DeleteFunc(c.Agent.Flags, func(flag string) bool { return flag == "--drain-on-exit" })
	c.Start()
	shop.WaitRestarted("web", 1)
}
