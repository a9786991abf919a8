//go:build root && cluster

package cluster

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

func init() {
	alone("CSIFaults", func(c *cluster.Cluster) {
		r := newCSIRig(c)
		c.Join()
		c.ApplyYAML(r.claimed("db", fullDriver, "ReadWriteOncePod", "", "") + r.claimed("disk", fullDriver, "ReadWriteOnce", "", "volumeMode: Block") +
			r.claimed("stuck", fullDriver, "ReadWriteOnce", "", "") + r.claimed("killed", fullDriver, "ReadWriteOnce", "", "") +
			r.claimed("lossy", fullDriver, "ReadWriteOnce", "", "") + r.claimed("block", fullDriver, "ReadWriteOnce", "", "volumeMode: Block"))
		r.waitBound("db", "disk", "stuck", "killed", "lossy", "block")
		db := r.user("db", "db", "echo row >> /data/rows; say rows $(wc -l < /data/rows); "+build.ExitsOnTerm)
		db.WaitEvent("FailedMount", "driver name full.example.com not found in the list of registered CSI drivers")
		why, _ := c.Try(node.Podherd, "why", "-n", c.Namespace, "db")
		wantMatch(c, why, `its CSI driver has not\s+registered on this node`)
		r.startDriver(fullDriver)

		// A call that hangs holds up its own pod and no other.
		answer := r.hold("stuck", "NodeStageVolume")
		stuck := r.user("stuck", "stuck", build.ExitsOnTerm)
		r.attach("stuck")
		r.waitCalls("stuck", "NodeStageVolume", 1)
		disk := r.blockUser("disk", "disk", `say $(stat -c '%F %t' /dev/xvda) $( (true <>/dev/xvda) 2>&1 | grep -o 'No such device'); `+build.ExitsOnTerm)
		r.attach("db")
		r.attach("disk")
		db.WaitMark("app rows 1")
		disk.WaitMark("app block special file 3c No such device")
		rival := r.user("rival", "db", build.ExitsOnTerm)
		rival.WaitEvent("FailedMount", "ReadWriteOncePod access mode and is already in use by another pod")
		inline := c.Pod(build.Pod("inline", boundTo(c), build.App("app", build.ExitsOnTerm, build.Mounts("data")), specFrom(c, "volumes: [{name: data, csi: {driver: full.example.com}}]")))
		inline.WaitEvent("FailedMount", `volume mode "Ephemeral" not supported by driver full.example.com`)
		removeAll(rival, inline)
		wantStatistics(c, db)
		stuck.WaitEvent("FailedMount", "has not answered NodeStageVolume yet")
		stuck.Remove()
		stuck.OnAgent().WaitFor("its deletion", func(s node.State) bool { return s.DeletionTimestamp != nil })
		r.fail("stuck", "NodeUnstageVolume", "INTERNAL")
		answer()
		stuck.WaitEvent("FailedKillPod", "failed NodeUnstageVolume")
		why, _ = c.Try(node.Podherd, "why", "-n", c.Namespace, "stuck")
		wantMatch(c, why, `failed\s+NodeUnstageVolume`, `Only the CSI driver`)
		r.fail("stuck", "NodeUnstageVolume", "")
		stuck.WaitGone()
		wantMatch(c, r.methods("stuck"), `^Stage (Publish Unpublish )?(Unstage ?)+$`)

		killAtEveryCall(r)
		loseMountsAndRecord(r)
		wantEqual(c, "the calls for a pod that ran through that", r.methods("db"), "Stage Publish")

		// An expansion that cannot work says so in the claim.
		r.fail("db", "NodeExpandVolume", "OUT_OF_RANGE")
		r.grow("db", "9Gi")
		r.annotate("db")
		db.WaitEvent("VolumeResizeFailed", "OutOfRange")
		status := cluster.Get[v1.PersistentVolumeClaim](c, "db").Status
		wantEqual(c, "the claim's state", status.AllocatedResourceStatuses[v1.ResourceStorage], v1.PersistentVolumeClaimNodeResizeInfeasible)

		// After a power cut a pod gets its volume again, and one whose state is lost has it unpublished.
		lost := string(disk.State().UID)
		c.PowerCut()
		c.StartControlPlane()
		c.Kubectl("delete", "pod", "disk", "--force")
		records, err := filepath.Glob(node.StateDir + "/pods/" + lost + "*")
		c.Must(err)
		for _, path := range records {
			c.Must(os.RemoveAll(path))
		}
		c.Start()
		db.WaitMark("app rows 2")
		wantEqual(c, "the calls after a reboot", r.methods("db"), "Stage Publish Expand Stage Publish")
		r.waitInUse("disk", false)
		wantEqual(c, "the calls for the lost pod", r.methods("disk"), "Stage Publish Unpublish Unstage")

		c.CLI("leave")
		wantEqual(c, "the calls at the leave", r.methods("db"), "Stage Publish Expand Stage Publish Unpublish Unstage")
		wantEqual(c, "the data", c.ReadFile(driverDir+"/volumes/db/rows"), "row\nrow\n")
		wantEqual(c, "what is left", c.Exec("find", "/var/lib/kubelet/pods", node.StateDir+"/csi", "-mindepth", "1"), "")
		c.Kubectl("delete", "pods", "--all", "--force")
	})
}

// killAtEveryCall kills the agent and then the driver during each call, once that has had its effect.
func killAtEveryCall(r csiRig) {
	methods := []string{"NodeStageVolume", "NodePublishVolume", "NodeExpandVolume", "NodeUnpublishVolume", "NodeUnstageVolume"}
	var answers []func()
	for _, method := range methods {
		answers = append(answers, r.hold("killed", method))
	}
	r.grow("killed", "2Gi")
	p := r.user("killed", "killed", "echo kept > /data/file; "+build.ExitsOnTerm)
	r.attach("killed")
	for i, method := range methods {
		if method == "NodeUnpublishVolume" {
			p.WaitUp()
			r.waitGrown("killed", "2Gi")
			p.Remove()
		}
		r.waitCalls("killed", method, 1)
		r.CrashAgent()
		r.waitCalls("killed", method, 2)
		for _, driver := range r.Processes("csidriver") {
			if strings.HasPrefix(driver.Command, "csidriver") {
				r.KillProcess(driver.PID)
			}
		}
		r.waitCalls("killed", method, 3)
		p.State() // its object stays until the last answer
		wantMatch(r, r.Kubectl("get", "node", r.Host, "-o", "jsonpath={.status.volumesInUse}"), `\^killed`)
		answers[i]()
	}
	p.WaitGone()
	cluster.WaitGone[storagev1.VolumeAttachment](r.Cluster, r.attachment("killed"))
	wantMatch(r, r.methods("killed"), `^(Stage )+((Publish )+(Expand )+)+(Unpublish )+(Unstage ?)+$`)
	wantEqual(r, "the data", r.ReadFile(driverDir+"/volumes/killed/file"), "kept\n")
	p.WantCount("app start", 1)
}

// loseMountsAndRecord has a container start again after its volume was unmounted, and then go after its record was damaged. So does a block volume's pod.
func loseMountsAndRecord(r csiRig) {
	p := r.user("lossy", "lossy", "echo row >> /data/rows; say rows $(wc -l < /data/rows); trap exit TERM; until rm /data/exit 2>/dev/null; do sleep 0.1; done")
	block := r.blockUser("block", "block", build.ExitsOnTerm)
	r.attach("lossy")
	r.attach("block")
	block.WaitUp()
	p.WaitMark("app rows 1")
	staging := fmt.Sprintf("/var/lib/kubelet/plugins/kubernetes.io/csi/%s/%x/globalmount", fullDriver, sha256.Sum256([]byte("lossy")))
	r.Exec("umount", staging, "/var/lib/kubelet/pods/"+string(p.State().UID)+"/volumes/kubernetes.io~csi/lossy/mount")
	r.fail("lossy", "NodePublishVolume", "OK")
	r.WriteFile(driverDir+"/volumes/lossy/exit", "")
	p.WaitEvent("Failed", "reports success, but has not mounted")
	r.fail("lossy", "NodePublishVolume", "")
	p.WaitMark("app rows 2")
	p.WantCount("app rows 1", 1)

	for _, volume := range []string{"lossy", "block"} {
		r.WriteFile(fmt.Sprintf("%s/csi/%x.json", node.StateDir, sha256.Sum256([]byte("kubernetes.io/csi/"+fullDriver+"^"+volume))), "{")
	}
	r.CrashAgent()
	// Some drivers stage in a folder below the path.
	r.Exec("sh", "-c", `umount "$0" && mkdir "$0/own" && mount -t tmpfs own "$0/own"`, staging)
	p.Remove()
	p.WaitEvent("FailedKillPod", "has left "+staging+"/own mounted")
	wantMatch(r, r.Kubectl("get", "node", r.Host, "-o", "jsonpath={.status.volumesInUse}"), `\^lossy`)
	r.Exec("sh", "-c", `umount "$0" && rmdir "$0"`, staging+"/own")
	p.WaitGone()
	r.waitInUse("lossy", false)
	wantMatch(r, r.methods("lossy"), `^Stage Publish Stage (Publish )+Unpublish (Unstage ?)+$`)
	removeAll(block)
	r.waitInUse("block", false)
	wantEqual(r, "the calls for the block volume", r.methods("block"), "Stage Publish Unpublish Unstage")
	r.Exec("sh", "-c", "rm "+node.StateDir+"/csi/*.damaged")
}

func wantStatistics(c *cluster.Cluster, db *node.Pod) {
	db.WaitUp()
	page := func(path string) string {
		_, body, err := c.AskNode(c.CertificateFor("admin", "system:masters"), http.MethodGet, path)
		c.Must(err)
		return body
	}
	used := `kubelet_volume_stats_used_bytes{namespace="` + c.Namespace + `",persistentvolumeclaim="db"} 300`
	c.Wait("the driver's figures", func() bool { return strings.Contains(page("/metrics"), used) })
	wantMatch(c, strings.Join(strings.Fields(page("/stats/summary")), ""),
		`"availableBytes":650,"capacityBytes":1000,"usedBytes":300,"inodesFree":70,"inodes":100,"inodesUsed":30,"name":"data","pvcRef":\{"name":"db"`)
}

// methods lists the calls that have changed a volume, such as "Stage Publish".
func (r csiRig) methods(volume string) string {
	var methods []string
	for _, line := range r.lines(volume + " ") {
		methods = append(methods, strings.TrimSuffix(strings.TrimPrefix(strings.Fields(line)[1], "Node"), "Volume"))
	}
	return strings.Join(slices.DeleteFunc(methods, func(method string) bool { return method == "GetVolumeStats" }), " ")
}
