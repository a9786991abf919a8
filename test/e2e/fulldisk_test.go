//go:build root

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func statDisk(n *node.Node, dir string) (disk syscall.Statfs_t) {
	n.Helper()
	n.Must(syscall.Statfs(dir, &disk))
	return disk
}

// shrinkDisk leaves 48 MiB and 2000 inodes free in /var/lib or /var/log.
func shrinkDisk(n *node.Node, dir string) {
	n.Helper()
	disk := statDisk(n, dir)
	options := fmt.Sprintf("nr_blocks=%d,nr_inodes=%d", disk.Blocks-disk.Bfree+48<<20/uint64(disk.Bsize), disk.Files-disk.Ffree+2000)
	n.Must(syscall.Mount("", dir, "", syscall.MS_REMOUNT, options))
}

func waitRoom(n *node.Node, dir string) {
	n.Helper()
	n.Wait("room in "+dir, func() bool {
		disk := statDisk(n, dir)
		return disk.Bfree*uint64(disk.Bsize) > 24<<20 && disk.Ffree > 1000
	})
}

func waitReserveRefilled(n *node.Node) {
	n.Helper()
	n.Wait("the reserve to be refilled", func() bool { return strings.Contains(n.CLI("get", "events", "-A"), "has been refilled") })
}

func waitStateCondition(n *node.Node, reason string) {
	n.Helper()
	waitObject(n, "/api/v1/nodes", reason, func(nodes *v1.NodeList) bool {
		return slices.ContainsFunc(nodes.Items[0].Status.Conditions, func(c v1.NodeCondition) bool {
			return c.Type == "StateUnwritable" && c.Reason == reason && (c.Status == v1.ConditionFalse) == (reason == "StateWritable")
		})
	})
}

// keepsFilling is a script that takes any room as soon as there is some. fill must fail when there is none.
func keepsFilling(fill string) string {
	return `trap 'exit 0' TERM; say start; await fill; i=0; while ` + fill + `; do i=$((i+1)); done; say full; while :; do i=$((i+1)); ` + fill + `; done 2>/dev/null`
}

// runWithoutEviction is for stories in which the user deals with a full disk.
func runWithoutEviction(t *testing.T, story func(*node.Node)) {
	node.RunBare(t, func(n *node.Node) {
		n.Agent.Flags = []string{"--eviction-hard=nodefs.available<0,nodefs.inodesFree<0,imagefs.available<0,imagefs.inodesFree<0"}
		n.Start()
		n.Wait("the reserve to be made", func() bool {
			files, _ := os.ReadDir(node.StateDir + "/reserve")
			return len(files) == 512
		})
		story(n)
	})
}

func TestRemovingAPodFreesTheDiskThatItFills(t *testing.T) {
	runWithoutEviction(t, func(n *node.Node) {
		b := startBystander(n, "bystander")
		shrinkDisk(n, "/var/lib")
		shrinkDisk(n, "/var/log")
		for name, fill := range map[string]string{
			"empty-dir": "head -c 4000000 /dev/zero >>/data/big",
			"layer":     "head -c 4000000 /dev/zero >>/big",
			"inodes":    "true >/data/$i",
		} {
			hog := start(n, pod(name, emptyDir("data"), app("hog", keepsFilling(fill), mounts("data"))))
			hog.Set("fill")
			hog.WaitMark("hog full")
			waitStateCondition(n, "DiskFull")
			hog.Remove()
			hog.WaitGone()
			waitRoom(n, "/var/lib")
			waitStateCondition(n, "StateWritable")
		}
		waitReserveRefilled(n)
		replicated := func(count string) workload {
			return applyWorkload(n, "Deployment", "scaled", "replicas: "+count, emptyDir("data"), app("hog", keepsFilling("head -c 4000000 /dev/zero >>/data/big"), mounts("data")))
		}
		w := replicated("1")
		w.Set("fill")
		w.WaitMark("hog full")
		replicated("0")
		waitRoom(n, "/var/lib")
		waitStateCondition(n, "StateWritable")

		talker := start(n, pod("talker", app("web", flood), app("loud", "yes $(seq 100) | head -n 50000; echo end; "+exitsOnTerm)))
		talker.Set("flood", "more")
		wantLogs(n, floodOutput()+"more\n", "talker", "-c", "web")
		wantLogs(n, "end\n", "talker", "-c", "loud", "--tail=1")
		free := n.FillDisk("/var/log")
		talker.Remove()
		talker.WaitGone()
		wantLogs(n, floodOutput()+"more\n", "talker", "-c", "web")
		wantLogs(n, "end\n", "talker", "-c", "loud", "--tail=1")
		disk := statDisk(n, "/var/log")
		wantEqual(n, "whether the long log gave up room", disk.Bfree*uint64(disk.Bsize) > 8<<20, true)
		free()
		b.wantUndisturbed()
	})
}

func TestRebootOnAFullDisk(t *testing.T) {
	runWithoutEviction(t, func(n *node.Node) {
		plain := start(n, pod("plain", initStep("setup", exitsAtOnce), app("web", exitsOnTerm)))
		w := applyWorkload(n, "Deployment", "web", "replicas: 2", serving("v1"))
		w.waitRolledOut(1)
		stopped := start(n, pod("stopped", app("web", exitsOnTerm)))
		shrinkDisk(n, "/var/lib")
		fill := func() {
			_, err := n.Try("sh", "-c", `cat /dev/zero >>/var/lib/filler; mkdir -p /var/lib/files; cd /var/lib/files; i=0; while true >$$.$i; do i=$((i+1)); done; true >last`)
			wantMatch(n, fmt.Sprint(err), "No space left")
		}
		fill()
		n.CLI("stop", "stopped")
		n.CLI("drain")
		n.Wait("the stop to be saved", func() bool { _, err := os.Stat(node.StateDir + "/stopped.json"); return err == nil })
		n.PowerCut()
		fill()
		n.Start()

		plain.WaitMarks("web start", 2)
		w.WaitMarks("v1 start", 4)
		stopped.WantCount("web start", 1)
		n.Exec("rm", "-r", "/var/lib/filler", "/var/lib/files")
		waitReserveRefilled(n)
	})
}

func TestEditsWaitForTheDisk(t *testing.T) {
	runWithoutEviction(t, func(n *node.Node) {
		plain := start(n, pod("plain", app("v0", exitsOnTerm)))
		w := applyWorkload(n, "Deployment", "web", "replicas: 1, strategy: {type: Recreate}", serving("v0"))
		w.waitRolledOut(1)
		for i, fault := range []struct {
			reason, cause string
			begin         func() (end func())
		}{
			{"DiskFull", "no space left", func() func() { return n.FillDisk("/var/lib") }},
			{"DiskReadOnly", "read-only file system", func() func() {
				n.Must(syscall.Mount(node.StateDir, node.StateDir, "", syscall.MS_BIND, ""))
				n.Must(syscall.Mount("", node.StateDir, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
				return func() { n.Must(syscall.Unmount(node.StateDir, syscall.MNT_DETACH)) }
			}},
		} {
			old, next := fmt.Sprint("v", i), fmt.Sprint("v", i+1)
			stopped := start(n, pod("stopped-"+old, app("web", exitsOnTerm)))
			removed := start(n, pod("removed-"+old, app("web", "echo kept; "+exitsOnTerm)))
			record := node.StateDir + "/departed/" + string(removed.State().UID) + ".json"
			end := fault.begin()
			waitStateCondition(n, fault.reason)

			before := n.ReadFile(w.File())
			n.WriteFile("/tmp/web.yaml", strings.ReplaceAll(before, `"name":"`+old, `"name":"`+next))
			_, err := n.Try(node.Podherd, "apply", "-f", "/tmp/web.yaml", "--atomic")
			wantMatch(n, fmt.Sprint(err), fault.cause, "previous files are back")
			wantEqual(n, "the file", n.ReadFile(w.File()), before)

			n.Apply(pod("plain", app(next, exitsOnTerm)))
			applyWorkload(n, "Deployment", "web", "replicas: 1, strategy: {type: Recreate}", serving(next))
			n.Wait("both edits to wait", func() bool { return strings.Count(n.CLI("get", "manifests"), "Stale") == 2 })
			for _, verb := range []string{"status", "restart"} {
				_, err = n.Try(node.Podherd, "rollout", verb, "deploy/web")
				wantMatch(n, fmt.Sprint(err), fault.cause)
			}
			wantMatch(n, strings.Join(strings.Fields(n.CLI("why", "plain")), " "), "cannot be saved.*"+fault.cause)
			wantMatch(n, n.CLI("get", "events", "-A"), "FailedSave.*plain.yaml.*"+fault.cause)

			removed.Remove()
			removed.WaitMark("web exit")
			n.CLI("stop", stopped.Spec.Name)
			stopped.WantCount("web exit", 1)
			n.CrashAgent()
			wantMatch(n, n.CLI("get", "manifests"), "plain.yaml +Stale")
			plain.WantCount(old+" term", 0)
			w.WantCount(old+" term", 0)
			if fault.reason == "DiskReadOnly" {
				n.WriteFile("/tmp/added.yaml", `{apiVersion: v1, kind: Pod, metadata: {name: added}, spec: {containers: [{name: app, image: "`+node.BusyboxImage+`"}]}}`)
				_, err = n.Try(node.Podherd, "apply", "-f", "/tmp/added.yaml", "--atomic", "--timeout", "1h")
				wantMatch(n, fmt.Sprint(err), fault.cause, "previous files are back")
				n.CLI("drain") // the pod that cannot be deleted must not hold it up
				n.CLI("uncordon")
			}

			end()
			removed.WaitGone()
			wantLogs(n, "kept\n", removed.Spec.Name)
			n.Wait("the removed pod's record to be saved", func() bool { _, err := os.Stat(record); return err == nil })
			plain.WaitMark(next + " start")
			w.waitRolledOut(int64(i + 2))
			waitStateCondition(n, "StateWritable")
			n.Wait("the stop to be saved", func() bool {
				saved, _ := os.ReadFile(node.StateDir + "/stopped.json")
				return strings.Contains(string(saved), stopped.Spec.Name)
			})
			stopped.WantCount("web start", 1)
		}
	})
}

// postponeACleanup stops a pod on a full disk. Now and then containerd finds room in its database all the same, and it takes another pod.
func postponeACleanup(n *node.Node) (free func()) {
	const reserve = node.StateDir + "/reserve" // which would give containerd room
	n.Must(os.RemoveAll(reserve))
	n.WriteFile(reserve, "")
	defer os.Remove(reserve)
	for try := range 10 {
		// With Always it would have a root filesystem for its restart, whose making leaves free pages in that database.
		p := start(n, pod(fmt.Sprint("stopped-", try), policy(v1.RestartPolicyOnFailure), app("web", exitsOnTerm)))
		free = n.FillDisk("/var/lib")
		n.CLI("stop", p.Spec.Name)
		var postponed bool
		n.Wait("the clean-up to end or be postponed", func() bool {
			postponed = slices.ContainsFunc(p.Events(), func(e v1.Event) bool { return e.Reason == "CleanupPostponed" })
			return postponed || n.Ctr("containers", "list", "-q") == ""
		})
		if postponed {
			return free
		}
		free()
		n.Ctr("namespaces", "label", "podherd", fmt.Sprintf("filler-%d=%s", try, strings.Repeat("x", 4000)))
	}
	n.Fatal("no clean-up was postponed")
	return nil
}

func TestWhatCouldNotBeWrittenCatchesUp(t *testing.T) {
	runWithoutEviction(t, func(n *node.Node) {
		n.Must(os.MkdirAll(node.StateDir+"/stopped.json.draft/obstacle", 0o700))
		free := postponeACleanup(n)
		n.CrashAgent()
		free()
		n.Wait("the container's records to go", func() bool { return n.Ctr("containers", "list", "-q") == "" })

		waitStateCondition(n, "WriteFailed")
		wantMatch(n, n.Kubectl("get", "nodes", "-o", "json"), "stopped.json")
		n.Must(os.RemoveAll(node.StateDir + "/stopped.json.draft"))
		waitStateCondition(n, "StateWritable")
		wantMatch(n, n.ReadFile(node.StateDir+"/stopped.json"), "pod/default/stopped")
	})
}
