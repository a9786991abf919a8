//go:build root && cluster

package cluster

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

// kubeletsCalls are those that the kubelet makes in csiCalls. "make test-csi-kubelet" checks that.
//
//go:embed testdata/csi-calls.txt
var kubeletsCalls string

func init() {
	alone("CSICalls", func(c *cluster.Cluster) {
		r := newCSIRig(c)
		c.SetKubeletConfig("shutdownGracePeriod: 60s", "shutdownGracePeriodCriticalPods: 30s")
		c.Join()
		csiCalls(r)
		shutDownBeforeTheDriver(r)
		leaveWithoutTheDriver(r)
	})
}

// shutDownBeforeTheDriver has a shutdown hand back a volume, though that takes a second try.
func shutDownBeforeTheDriver(r csiRig) {
	r.ApplyYAML(r.claimed("moving", fullDriver, "ReadWriteOnce", "", ""))
	r.waitBound("moving")
	driver, p := r.startDriver(fullDriver), r.user("moving", "moving", build.ExitsOnTerm)
	r.attach("moving")
	p.WaitUp()
	r.fail("moving", "NodeUnpublishVolume", "ABORTED")
	r.WriteFile(node.RunDir+"/drain-on-exit", "")
	r.Signal(r.Agent, syscall.SIGTERM)
	r.waitCalls("moving", "NodeUnpublishVolume", 2)
	r.fail("moving", "NodeUnpublishVolume", "")
	r.WaitExit(r.Agent)
	r.waitInUse("moving", false)
	r.StartAgent()
	removeAll(p, driver)
}

// leaveWithoutTheDriver leaves while no agent runs, so that the next one has no driver to ask.
func leaveWithoutTheDriver(r csiRig) {
	r.startDriver(plainDriver)
	p := r.StartPod(build.Pod("last", boundTo(r.Cluster), build.App("app", "echo kept > /data/file; "+build.ExitsOnTerm, build.Mounts("data")),
		specFrom(r.Cluster, "{securityContext: {fsGroup: 2000}, volumes: [{name: data, csi: {driver: plain.example.com, fsType: xfs}}]}")))
	handle := inlineHandle(p, "data")
	late := driverDir + "/volumes/" + handle + "/late"
	r.WriteFile(late, "")
	r.annotate("last")
	r.Wait("fsGroup after a republish", func() bool { return strings.TrimSpace(r.Exec("stat", "-c", "%g", late)) == "2000" })
	r.Stop(r.Agent)
	r.CLI("leave")
	r.StartAgent()
	r.WantNoLeaks()
	wantEqual(r, "the data", r.ReadFile(driverDir+"/volumes/"+handle+"/file"), "kept\n")
	r.Kubectl("delete", "pods", "--all", "--force")
}

func inlineHandle(p *node.Pod, volume string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(string(p.State().UID)+volume)))
}

// csiCalls is for podherd and the kubelet alike.
func csiCalls(r csiRig) {
	c := r.Cluster
	secrets := fmt.Sprintf(`nodeStageSecretRef: {name: stage, namespace: %s}, nodePublishSecretRef: {name: publish, namespace: %[1]s},
 nodeExpandSecretRef: {name: expand, namespace: %[1]s}, volumeAttributes: {tier: fast}, fsType: ext4`, c.Namespace)
	c.ApplyYAML(r.claimed("shared", fullDriver, "ReadWriteOnce", secrets, "mountOptions: [noatime, nodev]") +
		r.claimed("solo", fullDriver, "ReadWriteOncePod", "readOnly: true", "") + r.claimed("refused", fullDriver, "ReadOnlyMany", "", "") +
		r.claimed("raw", fullDriver, "ReadWriteOnce", secrets, "volumeMode: Block") + r.volume("scratch", plainDriver, "ReadWriteMany, ReadWriteOnce", "", ""))
	drivers := []*node.Pod{r.startDriver(fullDriver), r.startDriver(plainDriver)}
	listed, self := r.waitListed(plainDriver, true), cluster.Get[v1.Node](c, c.Host)
	wantEqual(c, "the CSINode's drivers", listed.Spec.Drivers, []storagev1.CSINodeDriver{
		{Name: fullDriver, NodeID: "id-for-full", TopologyKeys: []string{fullDriver + "/rack"}, Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(17))}},
		{Name: plainDriver, NodeID: "id-for-plain"},
	})
	wantEqual(c, "the CSINode's owner", listed.OwnerReferences[0].UID, self.UID)
	wantEqual(c, "the Node's label and annotation", self.Labels[fullDriver+"/rack"]+self.Annotations["csi.volume.kubernetes.io/nodeid"],
		`r1{"full.example.com":"id-for-full","plain.example.com":"id-for-plain"}`)

	r.waitBound("shared", "solo", "refused", "raw")
	r.grow("solo", "3Gi")
	r.fail("refused", "NodePublishVolume", "PERMISSION_DENIED")
	r.fail("raw", "NodePublishVolume", "ABORTED") // a kubelet would go on to take one of the host's loop devices
	group := specFrom(c, "securityContext: {fsGroup: 2000}")
	writer := r.user("writer", "shared", "mkdir /data/sub; echo hello > /data/sub/file; say group $(stat -c %g /data); "+build.ExitsOnTerm, group)
	job := r.user("job", "solo", "echo done > /data/file", build.Policy(v1.RestartPolicyNever))
	refused, raw := r.user("refused", "refused", build.ExitsOnTerm), r.blockUser("raw", "raw", build.ExitsOnTerm)
	own := c.Pod(build.Pod("own", boundTo(c), specFrom(c, `
securityContext: {fsGroup: 2000}
volumes:
- {name: inline, csi: {driver: plain.example.com, fsType: xfs, volumeAttributes: {size: small}, nodePublishSecretRef: {name: publish}}}
- {name: sealed, csi: {driver: plain.example.com, readOnly: true}}
- {name: scratch, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: scratch, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}}}`),
		build.App("app", "say groups $(stat -c %g /inline /sealed /scratch) $(touch /sealed/file 2>&1 | grep -o Read-only); "+build.ExitsOnTerm,
			build.Mounts("inline"), build.Mounts("sealed"), build.Mounts("scratch"))))
	for _, volume := range []string{"shared", "solo", "refused", "raw"} {
		r.attach(volume)
	}
	writer.WaitMark("app group 0") // left to the driver
	own.WaitMark("app groups 2000 0 0 Read-only")
	published := len(r.lines("scratch NodePublishVolume"))
	r.annotate("own")
	r.waitCalls("scratch", "NodePublishVolume", published+1)

	// A pod that has finished keeps no volume.
	job.WaitPhase(v1.PodSucceeded)
	r.waitGrown("solo", "3Gi")
	r.waitInUse("solo", false)

	r.grow("shared", "2Gi")
	r.annotate("writer")
	r.waitGrown("shared", "2Gi")
	writer.WaitEvent("FileSystemResizeSuccessful", `succeeded for volume "shared"`)
	reader := c.Pod(build.Pod("reader", boundTo(c), claimAs("data", "shared", true),
		build.App("app", "say $(cat /data/file) $(touch /data/file 2>&1 | grep -o Read-only); "+build.ExitsOnTerm,
			containerFrom(c, "volumeMounts: [{name: data, mountPath: /data, subPath: sub}]"))))
	reader.WaitMark("app hello Read-only")
	refused.WaitEvent("FailedMount", "PermissionDenied desc = as the test asked")
	r.waitCalls("raw", "NodePublishVolume", 1)

	names := []string{c.Namespace, "NAMESPACE"}
	for _, p := range []*node.Pod{writer, job, refused, raw, own, reader} {
		names = append(names, string(p.State().UID), "UID-of-"+p.Spec.Name)
	}
	for _, volume := range []string{"inline", "sealed"} {
		names = append(names, inlineHandle(own, volume), volume)
	}
	removeAll(writer, job, refused, raw, own)
	removeAll(reader)
	for _, volume := range []string{"shared", "refused", "raw"} {
		r.waitInUse(volume, false)
	}
	wantEqual(c, "the data", c.ReadFile(driverDir+"/volumes/shared/sub/file"), "hello\n")
	removeAll(drivers...)
	r.waitListed(fullDriver, false)
	r.waitListed(plainDriver, false)
	wantEqual(c, "the annotation", cluster.Get[v1.Node](c, c.Host).Annotations["csi.volume.kubernetes.io/nodeid"], "")

	got := steadyCalls(r.lines(""), strings.NewReplacer(names...))
	if got != kubeletsCalls {
		c.Logf("all calls:\n%s", got)
	}
	wantEqual(c, "the calls", got, kubeletsCalls)
}

// steadyCalls groups the calls by volume, and leaves out what depends on time: statistics, tokens, and how often a call is repeated.
func steadyCalls(calls []string, names *strings.Replacer) string {
	token := regexp.MustCompile(`\{\\"token\\":\\"[^"]+",\\"expirationTimestamp\\":\\"[^"]+"\}`)
	calls = slices.DeleteFunc(calls, func(call string) bool { return strings.Contains(call, " NodeGetVolumeStats ") })
	for i, call := range calls {
		calls[i] = token.ReplaceAllString(names.Replace(call), "TOKEN")
	}
	volume := func(call string) string { return strings.Fields(call)[0] }
	slices.SortStableFunc(calls, func(a, b string) int { return strings.Compare(volume(a), volume(b)) })
	calls = slices.CompactFunc(calls, func(a, b string) bool { return a == b && volume(a) != "shared" && volume(a) != "solo" })
	return strings.Join(calls, "\n") + "\n"
}
