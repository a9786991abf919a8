//go:build root

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

// waitPressure returns a condition of the node once it has the status, and its message has the text.
func waitPressure(n *node.Node, kind v1.NodeConditionType, status v1.ConditionStatus, text string) (found v1.NodeCondition) {
	n.Helper()
	waitObject(n, "/api/v1/nodes", string(kind)+" with "+text, func(nodes *v1.NodeList) bool {
		return slices.ContainsFunc(nodes.Items[0].Status.Conditions, func(c v1.NodeCondition) bool {
			found = c
			return c.Type == kind && c.Status == status && strings.Contains(c.Message, text)
		})
	})
	return found
}

func waitEvictionCount(n *node.Node, resource string, count int) {
	n.Helper()
	line := fmt.Sprintf("podherd_evictions_total{resource=%q} %d\n", resource, count)
	n.Wait("the metric "+line, func() bool { return strings.Contains(httpText("http://127.0.0.1:9464/metrics"), line) })
}

func logFiles(n *node.Node, pattern string) []string {
	files, err := filepath.Glob(node.LogDir + "/default_" + pattern)
	n.Must(err)
	return files
}

// The state, the images and the logs each have a small filesystem of their own.
func TestPressureOnSeparateFilesystems(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.Must(os.MkdirAll(node.StateDir, 0o700))
		n.Must(syscall.Mount("tmpfs", node.StateDir, "tmpfs", 0, "mode=700,size=128m,nr_inodes=3000"))
		n.KeepMount(node.StateDir)
		n.Agent.Flags = []string{"--metrics-address=127.0.0.1:9464", "--eviction-hard=imagefs.available<40Mi,nodefs.inodesFree<500"}
		n.Start()
		pulled := map[string]string{}
		for _, name := range []string{"unused", "named"} {
			r := startRegistry(n, name)
			r.publish(name)
			pulled[name] = r.name
			n.CLI("image", "pull", r.name)
		}
		n.AddImages(versioned(n, "docker.io/library/imported:1", "imported"))
		n.Wait("the import", func() bool { return strings.Contains(n.CLI("image", "ls"), "imported:1") })
		applyWorkload(n, "Deployment", "later", "replicas: 0", app("web", exitsOnTerm, fromImage(pulled["named"])))
		steady := start(n, pod("steady", app("web", `dd if=/dev/zero of=/big bs=1M count=20; yes $(seq 200) | head -c 11000000; `+exitsOnTerm)))
		gone := finish(n, pod("gone", app("job", "yes $(seq 200) | head -c 6000000")))
		gone.Remove()
		gone.WaitGone()
		goneLogIsLong := func() bool { return len(n.ReadFile(logFiles(n, "gone_*/job/0.log")[0])) > 5<<20 }
		n.Wait("the log's rotation", func() bool { return len(logFiles(n, "steady_*/web/0.log.*")) > 0 })
		shrinkDisk(n, "/var/lib")

		// A pod leaves no block free for the state. The pod with the large layer is on another disk.
		filler := start(n, pod("filler", policy(v1.RestartPolicyNever), emptyDir("data"), app("hog", keepsFilling("head -c 4000000 /dev/zero >>/data/big"), mounts("data"))))
		freeLogs := n.FillDisk("/var/log")
		n.Signal(n.Agent, syscall.SIGSTOP) // or it might evict the pod on the way
		filler.Set("fill")
		filler.WaitMark("hog full")
		n.Signal(n.Agent, syscall.SIGCONT)
		wantMatch(n, filler.WaitPhase(v1.PodFailed).Status.Message, `low on resource: ephemeral-storage.* in emptyDir "data"`)
		waitRoom(n, node.StateDir)
		waitEvictionCount(n, "ephemeral-storage", 1)
		wantEqual(n, "log files of the running pod", len(logFiles(n, "steady_*/web/*")), 1)
		wantEqual(n, "the removed pod's log is long, as there was room before its turn", goneLogIsLong(), true)

		// Another program fills the other two disks. Their turn comes before that of the inodes, which a Job uses up.
		n.WriteFile("/var/lib/ballast", strings.Repeat("x", 16<<20))
		n.FillDisk("/var/log")
		job := applyWorkload(n, "Job", "files", "backoffLimit: 0, podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}",
			policy(v1.RestartPolicyNever), emptyDir("data"),
			app("job", fmt.Sprintf(`say start; mkdir /trace/ran || exit 0; cd /data; seq %d | xargs touch; `, statDisk(n, node.StateDir).Ffree-300)+exitsOnTerm, mounts("data")))
		waitPressure(n, v1.NodeDiskPressure, v1.ConditionTrue, "imagefs.available is")
		waitEvictionCount(n, "inodes", 1)
		wantEqual(n, "the removed pod's log is long", goneLogIsLong(), false)
		wantEqual(n, "the latest log of the running pod", len(logFiles(n, "steady_*/web/0.log")), 1)
		images := n.CLI("image", "ls")
		wantMatch(n, images, "/named:1", "/imported:1")
		wantEqual(n, "the unused image is there", strings.Contains(images, "/unused:1"), false)
		wantMatch(n, n.CLI("get", "events", "-A"), "Reclaimed.*/unused:1")

		wantEqual(n, "failures that the Job counts", waitJob(n, "files", batchv1.JobComplete).Status.Failed, 0)
		wantMatch(n, n.CLI("get", "events", "-A"), `Evicted.*files-.*low on resource: inodes`)
		job.WantCount("job term", 1)
		steady.WantCount("web term", 0)
		freeLogs()
	})
}

// The threshold is just below what is free, so that a few dozen processes meet it.
func TestSoftThresholdOnProcesses(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		other := start(n, pod("other", app("web", exitsOnTerm)))
		shared, err := strconv.Atoi(cgroupLimit(n, "pids", "pids.max"))
		n.Must(err)
		n.Stop(n.Agent)
		n.Agent.Flags = []string{"--metrics-address=127.0.0.1:9464", fmt.Sprint("--eviction-soft=pid.available<", shared-50), "--eviction-soft-grace-period=pid.available=5s"}
		n.StartAgent()
		waitPressure(n, v1.NodePIDPressure, v1.ConditionFalse, "enough")

		job := applyWorkload(n, "Job", "forks", "backoffLimit: 0", policy(v1.RestartPolicyNever), app("job", `for i in $(seq 80); do sleep 1000 & done; `+exitsOnTerm))
		met := waitPressure(n, v1.NodePIDPressure, v1.ConditionTrue, "pid.available is")
		waitJob(n, "forks", batchv1.JobFailed)
		evicted := job.pods()[0]
		wantMatch(n, evicted.Status.Message, `low on resource: pids.* was using 8\d`)
		wantAtLeast(n, "the wait, in whole seconds", evicted.Status.ContainerStatuses[0].State.Terminated.FinishedAt.Sub(met.LastTransitionTime.Time), 4*time.Second)
		wantMatch(n, whyOnOneLine(n, evicted.Name), "--pod-max-pids")
		waitEvictionCount(n, "pids", 1)
		other.WantCount("web term", 0)
	})
}
