//go:build root && cluster

package cluster

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

// The two drivers: one that can and asks for everything, and one that only publishes, again and again.
const (
	fullDriver  = "full.example.com"
	plainDriver = "plain.example.com"
	// driverDir is as test/internal/csidriver describes it.
	driverDir = "/var/lib/csi-test"

	csiDrivers = `
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: full.example.com},
 spec: {podInfoOnMount: true, tokenRequests: [{audience: vault}, {audience: ""}]}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: plain.example.com},
 spec: {attachRequired: false, podInfoOnMount: true, requiresRepublish: true, volumeLifecycleModes: [Persistent, Ephemeral]}}
`
)

// csiRig plays the parts of a driver that do not run on the node: its provisioner, attacher and resizer.
type csiRig struct{ *cluster.Cluster }

// newCSIRig comes before the join.
func newCSIRig(c *cluster.Cluster) csiRig {
	c.AddCSIImages()
	c.RestartWith(c.ControllerManager, "--controllers=attachdetach")
	c.WriteFile(driverDir+"/calls", "")
	objects := csiDrivers
	for _, name := range []string{"stage", "publish", "expand"} {
		objects += fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {key: for-%[1]s}}\n", name)
	}
	c.ApplyYAML(objects)
	c.Cleanup(func() {
		if c.Failed() {
			c.Logf("the drivers' calls:\n%s", c.ReadFile(driverDir+"/calls"))
		} else if violations := (csiRig{c}).lines("VIOLATION"); len(violations) > 0 {
			c.Errorf("the drivers saw:\n%s", strings.Join(violations, "\n"))
		}
	})
	return csiRig{c}
}

// startDriver returns once it is in the CSINode. A driver that is killed comes back at once.
func (r csiRig) startDriver(name string) *node.Pod {
	r.Helper()
	capabilities := map[string]string{fullDriver: "STAGE_UNSTAGE_VOLUME GET_VOLUME_STATS EXPAND_VOLUME SINGLE_NODE_MULTI_WRITER VOLUME_MOUNT_GROUP"}[name]
	socket := "/var/lib/kubelet/plugins/" + name + "/csi.sock"
	p := r.Pod(build.Pod(strings.TrimSuffix(name, ".example.com")+"-driver", boundTo(r.Cluster), specFrom(r.Cluster, fmt.Sprintf(`
hostNetwork: true
priorityClassName: system-node-critical
terminationGracePeriodSeconds: 1
containers:
- name: driver
  image: %s
  command: [sh, -c, "trap exit TERM; while :; do csidriver %s /csi/csi.sock %s %s & wait; done"]
  securityContext: {privileged: true}
  volumeMounts:
  - {name: socket, mountPath: /csi}
  - {name: data, mountPath: %[3]s}
  - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
  - {name: plugins, mountPath: /var/lib/kubelet/plugins, mountPropagation: Bidirectional}
- name: registrar
  image: %[5]s
  args: [--csi-address=/csi/csi.sock, --kubelet-registration-path=%s, --timeout=60s]
  volumeMounts: [{name: socket, mountPath: /csi}, {name: registry, mountPath: /registration}]
volumes:
- {name: socket, hostPath: {path: /var/lib/kubelet/plugins/%[2]s, type: DirectoryOrCreate}}
- {name: data, hostPath: {path: %[3]s}}
- {name: pods, hostPath: {path: /var/lib/kubelet/pods, type: Directory}}
- {name: plugins, hostPath: {path: /var/lib/kubelet/plugins, type: Directory}}
- {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}`,
		cluster.CSIDriverImage, name, driverDir, capabilities, cluster.RegistrarImage, socket))))
	r.waitListed(name, true)
	return p
}

func (r csiRig) waitListed(driver string, want bool) *storagev1.CSINode {
	r.Helper()
	return cluster.WaitFor(r.Cluster, r.Host, fmt.Sprintf("%s listed: %v", driver, want), func(n *storagev1.CSINode) bool {
		return want == slices.ContainsFunc(n.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == driver })
	})
}

// volume is the YAML of a PersistentVolume whose name and handle are both name. source and rest are more of its fields.
func (r csiRig) volume(name, driver, mode, source, rest string) string {
	return fmt.Sprintf(`---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {storageClassName: %[1]s, capacity: {storage: 1Gi}, accessModes: [%[3]s],
 csi: {driver: %[2]s, volumeHandle: %[1]s, %[4]s}, %[5]s}}
`, name, driver, mode, source, rest)
}

// claimed is volume with a claim of the same name.
func (r csiRig) claimed(name, driver, mode, source, rest string) string {
	volumeMode := map[bool]string{true: "volumeMode: Block"}[strings.Contains(rest, "Block")]
	return r.volume(name, driver, mode, source, rest) + fmt.Sprintf(`---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}, spec: {storageClassName: %[1]s, accessModes: [%s], resources: {requests: {storage: 1Gi}}, %s}}
`, name, mode, volumeMode)
}

func (r csiRig) waitBound(claims ...string) {
	r.Helper()
	for _, name := range claims {
		cluster.WaitFor(r.Cluster, name, "Bound", func(claim *v1.PersistentVolumeClaim) bool { return claim.Status.Phase == v1.ClaimBound })
	}
}

// user is a pod with a claim at /data.
func (r csiRig) user(name, claim, script string, parts ...build.Part) *node.Pod {
	r.Helper()
	return r.Pod(build.Pod(name, append([]build.Part{boundTo(r.Cluster), build.App("app", script, build.Mounts("data")), claimAs("data", claim, false)}, parts...)...))
}

func (r csiRig) blockUser(name, claim, script string) *node.Pod {
	r.Helper()
	return r.Pod(build.Pod(name, boundTo(r.Cluster), claimAs("data", claim, false),
		build.App("app", script, containerFrom(r.Cluster, "volumeDevices: [{name: data, devicePath: /dev/xvda}]"))))
}

func claimAs(volume, claim string, readOnly bool) build.Part {
	return build.Volume(volume, v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim, ReadOnly: readOnly}})
}

func (r csiRig) waitInUse(volume string, want bool) {
	r.Helper()
	cluster.WaitFor(r.Cluster, r.Host, fmt.Sprintf("%s in use: %v", volume, want), func(n *v1.Node) bool {
		return want == slices.Contains(n.Status.VolumesInUse, v1.UniqueVolumeName("kubernetes.io/csi/"+fullDriver+"^"+volume))
	})
}

func (r csiRig) attachment(volume string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(volume+fullDriver+r.Host)))
}

// attach waits until the node has a volume in use, and has made no call about it.
func (r csiRig) attach(volume string) {
	r.Helper()
	r.waitInUse(volume, true)
	cluster.WaitFor(r.Cluster, r.attachment(volume), "it to be made", func(*storagev1.VolumeAttachment) bool { return true })
	wantEqual(r, "the calls before the attachment", len(r.lines(volume+" ")), 0)
	cluster.Patch[storagev1.VolumeAttachment](r.Cluster, r.attachment(volume)+"/status", "status: {attached: true, attachmentMetadata: {device: /dev/"+volume+"}}")
}

// grow does the controller's part of an expansion.
func (r csiRig) grow(volume, size string) {
	r.Helper()
	cluster.Patch[v1.PersistentVolumeClaim](r.Cluster, r.Namespace+"/"+volume+"/status", fmt.Sprintf(`status: {allocatedResources: {storage: %s},
 allocatedResourceStatuses: {storage: NodeResizePending}, conditions: [{type: FileSystemResizePending, status: "True"}]}`, size))
	cluster.Patch[v1.PersistentVolume](r.Cluster, volume, "spec: {capacity: {storage: "+size+"}}")
}

func (r csiRig) waitGrown(volume, size string) {
	r.Helper()
	status := cluster.WaitFor(r.Cluster, volume, size, func(c *v1.PersistentVolumeClaim) bool { return c.Status.Capacity.Storage().String() == size }).Status
	wantEqual(r, "what is left of the expansion", len(status.Conditions)+len(status.AllocatedResourceStatuses), 0)
}

// annotate saves the wait for the next periodic look at a pod's volumes.
func (r csiRig) annotate(pod string) {
	r.Helper()
	cluster.Patch[v1.Pod](r.Cluster, pod, fmt.Sprintf(`metadata: {annotations: {at: "%d"}}`, r.Now()))
}

func (r csiRig) lines(prefix string) []string {
	return slices.DeleteFunc(strings.Split(r.ReadFile(driverDir+"/calls"), "\n"), func(line string) bool { return line == "" || !strings.HasPrefix(line, prefix) })
}

func (r csiRig) waitCalls(volume, method string, count int) {
	r.Helper()
	r.Wait(fmt.Sprintf("call %d of %s for %s", count, method, volume), func() bool { return len(r.lines(volume+" "+method)) >= count })
}

// hold leaves a call unanswered until release.
func (r csiRig) hold(volume, method string) (release func()) {
	path := driverDir + "/hold/" + method + "-" + volume
	r.WriteFile(path, "")
	return func() { r.Must(os.Remove(path)) }
}

// fail takes "" for a call that is to work again.
func (r csiRig) fail(volume, method, code string) {
	r.WriteFile(driverDir+"/fail/"+method+"-"+volume, `"`+code+`"`)
}

func removeAll(pods ...*node.Pod) {
	for _, p := range pods {
		p.Remove()
	}
	for _, p := range pods {
		p.WaitGone()
	}
}
