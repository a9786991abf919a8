//go:build root

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"podherd/test/internal/node"
)

// writesOnce is a script whose first run leaves a file of that many MiB, or fills the disk. Each run says whether it found the file.
func writesOnce(file string, size int) string {
	return fmt.Sprintf("[ -e %s ] && say found; [ -e %s/wrote ] || { touch %[2]s/wrote; dd if=/dev/zero of=%[1]s bs=1M count=%[3]d; }; %[4]s", file, node.TraceMount, size, exitsOnTerm)
}

func storageLimit(limit string) option {
	return func(c *v1.Container) {
		c.Resources.Limits = v1.ResourceList{v1.ResourceEphemeralStorage: resource.MustParse(limit)}
	}
}

func whyOnOneLine(n *node.Node, argv ...string) string {
	out, _ := n.Try(node.Podherd, append([]string{"why"}, argv...)...) // it exits with 1 if it finds a problem
	return strings.Join(strings.Fields(out), " ")
}

func TestStorageLimitsEvict(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		limited := volume("tmp", v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("2Mi"))}})
		scratch := n.Apply(pod("scratch", limited, sidecar("proxy", exitsOnTerm), app("web", writesOnce("/tmp/big", 3), mounts("tmp"))))
		layer := n.Apply(pod("layer", app("web", writesOnce("/big", 3), storageLimit("2Mi")), app("other", exitsOnTerm, storageLimit("100Mi"))))
		logs := n.Apply(pod("logs", policy(v1.RestartPolicyNever), app("web", "seq 50000; "+exitsOnTerm, storageLimit("1Mi"))))
		hooked := n.Apply(pod("hooked", grace(1), app("web", exitsOnTerm, storageLimit("2Mi"), postStart(execHook("dd if=/dev/zero of=/big bs=1M count=3; sleep 1000")))))
		within := start(n, pod("within", limited, app("web", writesOnce("/tmp/big", 1), mounts("tmp"), storageLimit("2Mi"))))

		scratch.WaitFor("the back-off", func(s node.State) bool { return strings.Contains(s.Status.Message, "back-off of 10s") })
		wantMatch(n, whyOnOneLine(n, "scratch"), `volume "tmp" exceeds the limit "2Mi". It was using 3`, `scratch.yaml:\d+: spec.volumes\[0\].emptyDir.sizeLimit`)
		layer.WaitEvent("Evicted", `Container web exceeded its local ephemeral storage limit "2Mi"`)
		failed := logs.WaitPhase(v1.PodFailed)
		wantMatch(n, failed.Status.Reason+": "+failed.Status.Message, `^Evicted: .* total limit of containers 1Mi.* in the logs of container "web"`)
		hooked.WaitEvent("Evicted", `in the writable layer of container "web"`)
		hooked.Remove()
		wantEqual(n, "lines on one eviction in the agent's log", strings.Count(n.Agent.Log(), "in the logs of container"), 1)

		n.CrashAgent()
		starts := scratch.WaitMarks("web start", 2)
		wantAtLeast(n, "the back-off", starts[1]-scratch.WaitMark("proxy term"), 10*time.Second)
		wantAtLeast(n, "the sidecar's wait for the app", scratch.WaitMark("proxy term")-scratch.WaitMark("web term"), 0)
		layer.WaitMarks("web start", 2)
		scratch.WantCount("web found", 0)
		layer.WantCount("web found", 0)
		within.WantCount("web term", 0)
	})
}

func TestDiskPressureEvictsOnlyItsCause(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		other := start(n, pod("other", emptyDir("tmp"), app("web", writesOnce("/tmp/small", 1), mounts("tmp"))))
		done := finish(n, pod("done", emptyDir("tmp"), app("web", "touch /tmp/left", mounts("tmp"))))
		left := node.StateDir + "/poddata/" + string(done.State().UID) + "/volumes/tmp/left"
		n.ReadFile(left)
		n.WriteFile(node.ManifestDir+"/claim.yaml", `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}`)
		var disk syscall.Statfs_t
		n.Must(syscall.Statfs("/var/lib", &disk))
		n.Must(syscall.Mount("", "/var/lib", "", syscall.MS_REMOUNT, fmt.Sprintf("nr_blocks=%d", disk.Blocks-disk.Bfree+(200<<20)/uint64(disk.Bsize))))
		available := func() uint64 {
			n.Must(syscall.Statfs("/var/lib", &disk))
			return disk.Bavail * uint64(disk.Bsize)
		}

		// The writable layer is the hard case: containerd cannot delete it from a disk that is full.
		hog := n.Apply(pod("hog", app("web", writesOnce("/big", 1000))))
		hog.WaitEvent("Evicted", `low on resource: ephemeral-storage`)
		wantMatch(n, whyOnOneLine(n, "hog"), `in the writable layer of container "web"`, `resources.limits\[ephemeral-storage\]`)
		n.Wait("room", func() bool { return available() > 150<<20 })

		_, err := os.Stat(left)
		wantEqual(n, "a finished pod's emptyDir was reclaimed", os.IsNotExist(err), true)

		claim := volume("data", v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}})
		db := start(n, pod("db", claim, app("web", writesOnce("/data/rows", int(available()>>20)-15), mounts("data"))))
		n.Wait("the condition", func() bool { return strings.Contains(whyOnOneLine(n), "The claim default/data uses 1") })
		hog.WaitRestarted("web", 1)
		start(n, pod("late", app("web", exitsOnTerm)))
		hog.WantCount("web found", 0)
		other.WantCount("web term", 0)
		db.WantCount("web term", 0)
		n.CLI("exec", "db", "--", "rm", "/data/rows")
	})
}

// Nearly all memory is reserved, so that pods run short while the machine does not.
func TestMemoryPressureEvictsTheHog(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		var machine syscall.Sysinfo_t
		n.Must(syscall.Sysinfo(&machine))
		const threshold, forPods = 100 << 20, 200 << 20
		total := int64(machine.Totalram) * int64(machine.Unit) >> 20 << 20
		n.Agent.Flags = []string{fmt.Sprintf("--system-reserved=memory=%d", total-threshold-forPods)}
		n.Start()
		self, err := node.Get[v1.NodeList]("/api/v1/nodes")
		n.Must(err)
		wantEqual(n, "allocatable memory", self.Items[0].Status.Allocatable.Memory().String(), "200Mi")

		other := start(n, pod("other", app("web", exitsOnTerm)))
		inMemory := volume("tmp", v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory}})
		hog := n.Apply(pod("hog", policy(v1.RestartPolicyNever), inMemory, app("web", writesOnce("/tmp/big", 130), mounts("tmp"))))
		failed := hog.WaitPhase(v1.PodFailed)
		wantMatch(n, failed.Status.Message, `low on resource: memory.* was using 1[23]\dMi`)
		wantEqual(n, "DisruptionTarget", failed.Is(v1.DisruptionTarget), true)
		wantMatch(n, whyOnOneLine(n, "hog"), "resources.limits.memory")
		other.WantCount("web term", 0)
	})
}
