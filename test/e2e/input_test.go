//go:build root

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

// mountDisk mounts a folder that keeps its content between mounts.
func mountDisk(n *node.Node, dir string) (unmount func()) {
	disk := "/tmp/disk-" + filepath.Base(dir)
	n.Must(os.MkdirAll(disk, 0o755))
	n.Must(os.MkdirAll(dir, 0o755))
	n.Must(syscall.Mount(disk, dir, "", syscall.MS_BIND, ""))
	return func() { n.Must(syscall.Unmount(dir, syscall.MNT_DETACH)) }
}

func waitOutput(n *node.Node, text string, args ...string) {
	n.Wait(fmt.Sprint(args, " to say ", text), func() bool {
		out, err := n.Try(node.Podherd, args...)
		return strings.Contains(fmt.Sprint(out, err), text)
	})
}

func TestUnmountedManifestsStopNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const sub = node.ManifestDir + "/sub"
		top, inner := start(n, pod("top", app("web", exitsOnTerm))), start(n, pod("inner", app("web", exitsOnTerm)))
		n.Stop(n.Agent)
		n.Exec("mv", top.File(), inner.File(), "/tmp")
		unmountAll, unmountSub := mountDisk(n, node.ManifestDir), mountDisk(n, sub)
		n.Exec("mv", "/tmp/top.yaml", node.ManifestDir)
		n.Exec("mv", "/tmp/inner.yaml", sub)
		n.StartAgent()

		unmountSub()
		n.Exec("touch", top.File()) // brings the next scan forward
		waitOutput(n, sub+" is no longer mounted", "get", "manifests")
		n.Stop(n.Agent)
		unmountAll()
		n.StartAgent()
		waitOutput(n, node.ManifestDir+" is no longer mounted", "get", "manifests")
		top.WantCount("web term", 0)
		inner.WantCount("web term", 0)

		n.PowerCut()
		n.Start()
		top.WaitMarks("web start", 2)
		inner.WaitMarks("web start", 2)

		unmountAll = mountDisk(n, node.ManifestDir)
		defer unmountAll()
		waitOutput(n, "touch "+sub+"/.unmounted", "get", "manifests")
		inner.WantCount("web term", 0)
		n.WriteFile(sub+"/.unmounted", "")
		inner.WaitGone()
		top.WantCount("web term", 0)
		top.Remove()
		top.WaitGone()
	})
}

func TestLocalVolumeWaitsForItsDisk(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const dir = "/tmp/data"
		unmount := mountDisk(n, dir)
		n.WriteFile(dir+"/table", "rows")
		n.WriteFile(node.ManifestDir+"/storage.yaml", `
{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: `+dir+`},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: Exists}]}]}}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {volumeName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
		claim := volume("data", v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}})
		db := n.Apply(pod("db", claim, grace(0), app("db", "[ -e /data/table ] && say full || say empty; "+firstRun("await crash; exit 1"), mounts("data"))))
		db.WaitMark("db full")

		unmount()
		db.Set("crash")
		wantMatch(n, db.WaitWaiting("db", "CreateContainerConfigError").Container("db").State.Waiting.Message, dir+" is no longer mounted")
		wantMatch(n, n.CLI("claims", "ls"), "Lost")
		n.PowerCut()
		n.Start()
		db.WaitEvent("FailedMount", "touch "+dir+"/.unmounted")
		db.WantCount("db empty", 0)

		unmount = mountDisk(n, dir)
		db.WaitMarks("db full", 2)
		db.Remove()
		db.WaitGone()
		unmount()
		n.WriteFile(dir+"/.unmounted", "")
		db.Save()
		db.WaitMark("db empty")
	})
}

func TestPodsFollowTheNodesResolver(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const conf, resolved = "/etc/resolv.conf", "/run/systemd/resolve/"
		ownPod, own := inPod(n, pod("own", specFields("dnsPolicy: Default")))
		_, host := inPod(n, pod("host", specFields("hostNetwork: true")))
		_, cluster := inPod(n, pod("cluster"))
		_, edited := inPod(n, pod("edited", specFields("dnsPolicy: Default")))
		edited("echo nameserver 192.0.2.99 > " + conf)
		want := func(inOwn, inHost, search string) {
			n.Wait("the pods to use "+inOwn, func() bool {
				return own("grep nameserver "+conf) == "nameserver "+inOwn && host("grep nameserver "+conf) == "nameserver "+inHost &&
					strings.HasSuffix(cluster("grep search "+conf), search)
			})
		}
		n.Must(os.WriteFile(conf, []byte("nameserver 192.0.2.111\nsearch office\n"), 0o644))
		want("192.0.2.111", "192.0.2.111", "cluster.local office")

		n.Exec("ln", "-sf", resolved+"stub-resolv.conf", conf)
		n.Must(os.MkdirAll(resolved, 0o755))
		n.WriteFile(resolved+"stub-resolv.conf", "nameserver 127.0.0.53\n")
		n.WriteFile(resolved+"resolv.conf", "nameserver 192.0.2.2\n")
		want("192.0.2.2", "127.0.0.53", "cluster.local")
		n.WriteFile(resolved+"next", "nameserver 192.0.2.3\nsearch home\n")
		n.Must(os.Rename(resolved+"next", resolved+"resolv.conf"))
		want("192.0.2.3", "127.0.0.53", "cluster.local home")

		etc := node.StateDir + "/poddata/" + string(ownPod.State().UID) + "/etc/"
		n.Stop(n.Agent)
		n.Must(os.Remove(etc + "resolv.conf.original")) // as an earlier release leaves a pod
		n.Exec("touch", "-r", etc+"hostname", etc+"resolv.conf")
		n.WriteFile(resolved+"resolv.conf", "nameserver 192.0.2.4\n")
		n.StartAgent()
		want("192.0.2.4", "127.0.0.53", "cluster.local")
		wantEqual(n, "a container's own change", edited("cat "+conf), "nameserver 192.0.2.99")
		wantMatch(n, n.CLI("get", "events"), "Repaired .*resolv.conf")
	})
}

func TestLostStateFilesRepeatNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		job := applyWorkload(n, "Job", "migrate", "", policy(v1.RestartPolicyNever), app("job", exitsAtOnce))
		service := addService(n, "web", "selector: {app: web}, ports: [{port: 80}]")
		stopped := start(n, pod("stopped", app("web", exitsOnTerm)))
		n.CLI("stop", "stopped")
		waitOutput(n, "Complete", "get", "jobs")
		n.Stop(n.Agent)
		records, err := filepath.Glob(node.StateDir + "/workloads/job_*")
		n.Must(err)
		n.Must(os.Truncate(records[0], 10))
		for _, name := range []string{"/services/grants.json", "/stopped.json"} {
			n.Exec("ln", "-sf", "/proc/1/mem", node.StateDir+name) // reading it gives EIO
		}
		for _, restart := range []func(){n.StartAgent, n.CrashAgent} {
			restart()
			waitOutput(n, "podherd run job/migrate", "why", "job/migrate")
			waitOutput(n, service.Spec.ClusterIP, "get", "services")
			again, err := node.Get[v1.Service]("/api/v1/namespaces/default/services/web")
			n.Must(err)
			wantEqual(n, "the Service", []string{string(again.UID), again.Spec.ClusterIP}, []string{string(service.UID), service.Spec.ClusterIP})
		}
		job.WantCount("job start", 1)
		n.CLI("run", "job/migrate")
		job.WaitMarks("job start", 2)
		stopped.WantCount("web start", 1)
	})
}
