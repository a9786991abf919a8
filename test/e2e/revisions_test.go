//go:build root

package e2e

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/test/internal/node"
)

// identities returns the UID and creation time of each object that is not a pod's or an event.
func identities(n *node.Node) map[string]string {
	n.Helper()
	found := map[string]string{}
	for _, path := range []string{
		"/api/v1/configmaps", "/api/v1/persistentvolumeclaims", "/api/v1/persistentvolumes", "/api/v1/services", "/api/v1/endpoints", "/api/v1/nodes",
		"/api/v1/namespaces", "/apis/discovery.k8s.io/v1/endpointslices", "/apis/apps/v1/deployments", "/apis/apps/v1/replicasets", "/apis/apps/v1/statefulsets",
	} {
		list := waitObject(n, path, "any", func(l *metav1.PartialObjectMetadataList) bool { return len(l.Items) > 0 })
		for _, object := range list.Items {
			wantEqual(n, "a UID and a creation time for "+object.Name, object.UID != "" && !object.CreationTimestamp.IsZero(), true)
			found[path+"/"+object.Name] = fmt.Sprint(object.UID, object.CreationTimestamp)
		}
	}
	return found
}

func TestRebootKeepsIdentitiesAndOldRevisionsObjects(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const storage = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}"
		putObject(n, "PersistentVolumeClaim", "unused", "spec: {"+storage+"}")
		putObject(n, "PersistentVolume", "free", "spec: {accessModes: [ReadWriteOnce], storageClassName: ssd, capacity: {storage: 1Gi}, hostPath: {path: /srv}}")
		addService(n, "web", "selector: {app: web}, ports: [{port: 80}]")
		addService(n, "headless", "clusterIP: None, selector: {app: web}")
		db := applyWorkload(n, "StatefulSet", "db", "volumeClaimTemplates: [{metadata: {name: data}, spec: {"+storage+"}}]", app("db", exitsOnTerm, mounts("data")))
		var files []string
		deploy := func(version, ready string) workload {
			files = append(files, putObject(n, "ConfigMap", "map-"+version, "data: {COLOUR: red}"), putObject(n, "Secret", "key-"+version, "stringData: {key: "+version+"}"))
			return applyWorkload(n, "Deployment", "web", "", specFields("volumes: [{name: key, secret: {secretName: key-"+version+"}}]"),
				app("web", "trap exit TERM; say $COLOUR $(cat /key/key); . idle", mounts("key"), readiness(execProbe(ready, 1)),
					containerFields("envFrom: [{configMapRef: {name: map-"+version+"}}]")))
		}
		w := deploy("one", "true")
		w.waitRolledOut(1)
		deploy("two", "test -e /trace/mended")
		n.Exec("rm", files[0], files[1])
		w.WaitMark("web red two")
		db.WaitMark("db start")
		n.Wait("the old objects to go", func() bool { return !strings.Contains(n.CLI("get", "cm"), "map-one") })
		n.Wait("both to be retained", func() bool { return strings.Count(n.CLI("get", "events"), "ObjectRetained") >= 2 })
		before := identities(n)

		n.PowerCut()
		n.Start()
		w.WaitMarks("web red one", 2)
		db.WaitMarks("db start", 2)
		if after := identities(n); !maps.Equal(before, after) {
			n.Fatalf("before the reboot:\n%v\nafter it:\n%v", before, after)
		}
		w.Set("mended")
		w.waitRolledOut(2)
		n.Wait("the old objects to be erased", func() bool { left, _ := os.ReadDir(node.StateDir + "/retained"); return len(left) == 0 })
	})
}

func TestWaysOutOfAStuckJob(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		never, misspelt := policy(v1.RestartPolicyNever), containerFields("image: misspelt, imagePullPolicy: Never")
		waitStuck := func(w workload, not string) (job string) {
			n.Wait("a stuck pod", func() bool {
				for _, p := range w.pods() {
					if job = p.OwnerReferences[0].Name; job != not && strings.Contains(fmt.Sprint(p.Status.ContainerStatuses), "ErrImageNeverPull") {
						return true
					}
				}
				return false
			})
			return job
		}
		const schedule = "schedule: '@every 2s', concurrencyPolicy: Forbid"
		cron := applyWorkload(n, "CronJob", "often", schedule, never, app("job", exitsAtOnce, misspelt))
		once := applyWorkload(n, "Job", "once", "", never, app("job", exitsAtOnce, misspelt))

		first := waitStuck(cron, "")
		wantWhy(n, "cronjob/often", "JobStuck", "podherd delete job "+first)
		n.Kubectl("delete", "job", first)
		waitStuck(cron, first)
		applyWorkload(n, "CronJob", "often", schedule, never, app("job", exitsAtOnce))
		cron.WaitMark("job exit")
		cron.Remove()

		waitStuck(once, "")
		n.CLI("delete", "job", "once")
		waitJob(n, "once", batchv1.JobFailed)
		wantKubectlError(n, "Forbidden.*once.yaml", "delete", "job", "once")

		n.WriteFile("/tmp/zone.yaml", strings.Replace(n.ReadFile(once.File()), "kind: Job, metadata: {name: once}, spec: {",
			"kind: CronJob, metadata: {name: once}, spec: {schedule: '@daily', timeZone: Asia/Tokyo, jobTemplate: {spec: {", 1)+"}}")
		n.Exec("unshare", "--mount", "sh", "-ec", "! test -d /usr/share/zoneinfo || mount -t tmpfs none /usr/share/zoneinfo; GOROOT=/none "+node.Podherd+" validate /tmp/zone.yaml")
	})
}
