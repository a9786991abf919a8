//go:build root

package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

// shimOf returns what is in the command line of only this pod's shim.
func shimOf(s node.State) string { return podPartOfIDs(s) + " -address" }

// podPartOfIDs returns the digits in which the IDs of all of a pod's containers end.
func podPartOfIDs(s node.State) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(s.UID))) }

// freezeShim stops the shim of a pod, until the agent kills it.
func freezeShim(n *node.Node, p *node.Pod) {
	n.Helper()
	n.Must(syscall.Kill(n.OnlyProcess(shimOf(p.State())).PID, syscall.SIGSTOP))
}

func TestShimFrozen(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		b := startBystander(n, "bystander")
		sharePIDs := func(s *v1.PodSpec) { s.ShareProcessNamespace = new(true) }
		orderly := n.Apply(pod("orderly", grace(3600), sharePIDs, sidecar("proxy", exitsOnTerm), app("web", stopsAfter("say exit; exit 7"))))
		deaf := n.Apply(pod("deaf", grace(1), app("web", ignoresTerm, preStop(execHook("true")))))
		// The processes of its probe are never reaped, so its PID 1 cannot finish its exit.
		probed := n.Apply(pod("probed", grace(3600), app("web", exitsOnTerm, readiness(execProbe("if [ -e /trace/hang ]; then mark hanging; sleep 1000; fi", 1)))))
		unhealthy := n.Apply(pod("unhealthy", app("web", `trap 'touch /trace/healthy; exit 0' TERM; say start; httpd -p 8080 -h /trace; . idle`,
			liveness(probe(v1.ProbeHandler{HTTPGet: httpGet(8080, "/healthy")}, 3)))))
		unhealthy.Set("healthy")
		kept := n.Apply(pod("kept", app("web", exitsOnTerm, liveness(v1.Probe{ProbeHandler: execProbe("true", 1).ProbeHandler, PeriodSeconds: 1, TimeoutSeconds: 5, FailureThreshold: 1}))))
		frozen := []*node.Pod{orderly, deaf, probed, unhealthy, kept}
		for _, p := range frozen {
			waitUp(p)
		}
		probed.Set("hang")
		probed.WaitMark("hanging")
		before := kept.State()
		for _, p := range frozen {
			freezeShim(n, p)
		}

		n.Stop(n.Agent)
		n.StartAgent()
		orderly.Remove()
		deaf.Remove()
		probed.Remove()
		unhealthy.Unset("healthy")

		start(n, pod("newcomer", app("web", exitsOnTerm)))
		wantMatch(n, n.CLI("top", "pods"), `^kept `, `^bystander `)
		n.CLI("image", "prune")
		b.wantUndisturbed()

		orderly.WaitEvent("ShimNotResponding", "does not answer: sent SIGTERM without it")
		orderly.WaitEvent("Exited", "web exited with code 7")
		orderly.WaitGone()
		orderly.WantOrder("web term", "web exit", "proxy term", "proxy exit")
		orderly.WaitEvent("ShimNotResponding", "killing it")
		deaf.WaitEvent("Exited", "137")
		deaf.WaitGone()
		deaf.WantCount("web term", 1)
		wantWhy(n, "deaf", "ShimNotResponding", "shim does not answer")
		probed.WaitGone()
		unhealthy.WaitRestarted("web", 1)

		wantEqual(n, "the status of a pod that nobody stops", kept.State().Status, before.Status)
		n.Must(syscall.Kill(n.OnlyProcess(shimOf(before)).PID, syscall.SIGCONT))
	})
}

// stuckThreads counts the threads of all processes that wait for a FUSE server.
func stuckThreads() (count int) {
	files, _ := filepath.Glob("/proc/[0-9]*/task/*/wchan")
	for _, file := range files {
		if where, _ := os.ReadFile(file); strings.Contains(string(where), "fuse") || string(where) == "request_wait_answer" {
			count++
		}
	}
	return count
}

func TestDeadMount(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const share = "/var/lib/share"
		inSubPath := func(c *v1.Container) { c.VolumeMounts[0].SubPath = "dead/sub" }
		restarted := start(n, pod("restarted", hostPath("data", share+"/dead", v1.HostPathDirectoryOrCreate), app("web", firstRun("await crash; exit 1"), mounts("data"))))
		scratch := start(n, pod("scratch", emptyDir("data"), app("web", exitsOnTerm, mounts("data"))))
		dead := n.MountDead(share + "/dead")
		inScratch := fmt.Sprint(node.StateDir, "/poddata/", scratch.State().UID, "/volumes/data/sub")
		n.Must(os.Mkdir(inScratch, 0o755))
		n.Must(syscall.Mount(share+"/dead", inScratch, "", syscall.MS_BIND, ""))

		restarted.Set("crash")
		subPath := n.Apply(pod("subpath", hostPath("data", share, v1.HostPathDirectory), app("web", exitsOnTerm, mounts("data"), inSubPath)))
		var replicas []*node.Pod
		for i := range 3 {
			replicas = append(replicas, n.Apply(pod(fmt.Sprint("replica-", i),
				hostPath("data", fmt.Sprint(share, "/dead/", i), v1.HostPathDirectoryOrCreate), app("web", exitsOnTerm, mounts("data")))))
		}
		start(n, pod("beside", hostPath("data", share, v1.HostPathDirectory), app("web", exitsOnTerm, mounts("data"))))

		for _, p := range replicas {
			p.WaitEvent("FailedMount", "is it on a dead mount?")
		}
		wantWhy(n, "replica-0", "FailedMount", `/dead/0 did not answer within 10s`, `umount`)
		wantWhy(n, "subpath", "CannotCreate", `failed to prepare subPath "dead/sub": that path in /var/lib/share did not answer`, `umount`)
		wantWhy(n, "restarted", "CannotCreate", `/var/lib/share/dead did not answer`)
		wantEqual(n, "the threads that hang on the mount", stuckThreads(), 1)

		for _, p := range append(replicas, subPath, scratch) {
			p.Remove()
			p.WaitGone()
		}
		n.Stop(n.Agent)
		n.StartAgent()

		dead.Release()
		restarted.WaitRestarted("web", 1)
	})
}

func TestLockedConfigMap(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		putObject(n, "ConfigMap", "colours", "data: {colour: red}")
		p := start(n, pod("locker", volume("config", v1.VolumeSource{ConfigMap: &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: "colours"}}}),
			app("web", `(until grep -q blue /config/colour; do sleep 0.1; done; say blue) & `+exitsOnTerm, mounts("config"))))
		folders, err := filepath.Glob(node.StateDir + "/poddata/*/volumes/config")
		n.Must(err)
		folder, err := os.Open(folders[0]) // the very folder that the container has
		n.Must(err)
		defer folder.Close()
		n.Must(syscall.Flock(int(folder.Fd()), syscall.LOCK_EX))

		putObject(n, "ConfigMap", "colours", "data: {colour: blue}")

		p.WaitMark("web blue")
		n.Stop(n.Agent)
		n.StartAgent()
	})
}
