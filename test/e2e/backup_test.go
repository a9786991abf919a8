//go:build root

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

// besideTheShop has what the shop lacks: a DaemonSet, a PersistentVolume, an emptyDir, a pod that has finished, and one to stop.
const besideTheShop = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: place}
spec:
  selector: {matchLabels: {app: place}}
  template:
    metadata: {labels: {app: place}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
      - name: app
        image: busybox:1
        command: [sh, -c, "echo $NODE $IP >>/data/places; touch /scratch/up; sleep 3600"]
        readinessProbe: {exec: {command: [cat, /scratch/up]}, periodSeconds: 1}
        env:
        - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        volumeMounts: [{name: data, mountPath: /data}, {name: scratch, mountPath: /scratch}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: disk}}, {name: scratch, emptyDir: {}}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /var/lib/disk}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: disk}
spec: {volumeName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: once}
spec:
  restartPolicy: Never
  containers: [{name: app, image: "busybox:1", command: [sh, -c, "echo ran >>/data/once"], volumeMounts: [{name: data, mountPath: /data}]}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: disk}}]
---
apiVersion: v1
kind: Service
metadata: {name: any-port}
spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: http}]}
`

const stoppedByHand = `
apiVersion: v1
kind: Pod
metadata: {name: parked}
spec:
  terminationGracePeriodSeconds: 0
  containers: [{name: app, image: "busybox:1", command: [sleep, "3600"]}]
`

func TestBackupIsRestoredOnANewMachine(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		const examples, backup = node.Checkout + "/deploy/examples", "/tmp/backup"
		n.Setenv("PATH", strings.TrimSuffix(node.Podherd, "/podherd")+":"+os.Getenv("PATH"))
		n.Exec("mount", "-t", "tmpfs", "manifests", node.ManifestDir) // which the new machine will not have
		n.AddImages(redisImage(n, "docker.io/library/redis:7.2"))
		n.WriteFile("/tmp/beside.yaml", besideTheShop)
		n.WriteFile("/tmp/parked.yaml", stoppedByHand)
		n.Start()
		apply := func(on *node.Node) {
			on.CLI("apply", "-f", examples+"/shop.yaml", "-f", "/tmp/beside.yaml", "--wait")
		}
		visit := func(on *node.Node) string { return httpText("http://" + on.IP + ":30080/") }
		apply(n)
		n.CLI("apply", "-f", "/tmp/parked.yaml", "--wait")
		n.CLI("stop", "parked")
		wantEqual(n, "the page", visit(n), "Welcome, visitor 1\n")
		waitJob(n, strings.TrimPrefix(strings.Fields(n.CLI("run", "cronjob/backup"))[0], "job/"), batchv1.JobComplete)
		before := lastingState(n)
		// The node has only its own platform's part of this image, and the new machine cannot reach the registry.
		const pulled = privateHost + "/web"
		pinned := pulled + "@" + startPrivateRegistry(n)("web", foreign(n, ""), versioned(n, "", "pulled"))
		n.WriteFile(node.DockerConfigDir+"/config.json", `{"auths": `+logins(privateHost, password)+`}`)
		n.CLI("image", "pull", pulled+":1", pinned)

		wantMatch(n, node.RunWith("", examples+"/backup/backup.sh", "--live", "/tmp/live"), `claim default/disk is left out`, `^\|0\z`)
		wantEqual(n, "the places after a live backup", n.ReadFile("/var/lib/disk/places"), n.Host+" "+n.IP+"\n")
		wantMatch(n, node.RunWith("", examples+"/backup/backup.sh", "/tmp/live"), `exists.*\n\|1$`)
		wantMatch(n, node.RunWith("", examples+"/backup/restore.sh", "/tmp/live"), `agent is running.*\n\|1$`)
		n.Must(os.MkdirAll("/tmp/broken", 0o755))
		n.Must(os.Symlink("/bin/false", "/tmp/broken/ctr"))
		wantMatch(n, node.RunWith("", "env", "PATH=/tmp/broken:"+os.Getenv("PATH"), examples+"/backup/backup.sh", "--live", "/tmp/data-only"), `has the data but no images\n\|1$`)
		n.Exec(examples+"/backup/backup.sh", backup, "/var/lib/disk")
		apply(n)
		wantEqual(n, "the page after the backup", visit(n), "Welcome, visitor 2\n")
		const data = node.StateDir + "/volumes/default/data-db-0"
		n.CLI("stop", "statefulset/db")
		n.Exec("rm", "-r", data)
		n.Exec("tar", "-xPpf", backup+"/node.tar", "--numeric-owner", data)
		n.CLI("start", "statefulset/db")
		apply(n)
		wantEqual(n, "the page with the claim put back", visit(n), "Welcome, visitor 2\n")
		n.CLI("drain")
		n.Exec(examples+"/backup/backup.sh", "/tmp/drained", "/var/lib/disk")
		wantMatch(n, n.CLI("get", "nodes"), `SchedulingDisabled`)
		n.PowerCut()
		wantMatch(n, node.RunWith("", examples+"/backup/restore.sh", backup), `is not empty.*\n\|1$`)

		// The package has started an agent there, and the backup is its only source of images.
		fresh := n.AddSecond()
		fresh.Exec("rm", "-r", node.ImageDir)
		fresh.Start()
		fresh.Stop(fresh.Agent)
		fresh.Exec(examples+"/backup/restore.sh", backup)
		fresh.StartAgent()
		apply(fresh)
		fresh.Exec("rm", node.ImageDir+"/restored.tar")

		wantEqual(n, "the page", visit(fresh), "Welcome, visitor 2\n")
		wantEqual(n, "the stock", fresh.CLI("exec", "db-0", "--", "redis-cli", "lrange", "stock", "0", "-1"), "apples\npears\nplums\n")
		wantEqual(n, "the runs of the finished pod", fresh.ReadFile("/var/lib/disk/once"), "ran\n")
		wantEqual(n, "the places", fresh.ReadFile("/var/lib/disk/places"), n.Host+" "+n.IP+"\n"+fresh.Host+" "+fresh.IP+"\n")
		wantEqual(n, "the Services, Jobs and claims", lastingState(fresh), before)
		wantMatch(n, fresh.CLI("get", "pods"), `^parked +0/1 +Stopped`)
		wantMatch(n, fresh.CLI("get", "manifests"), `^shop.yaml +Accepted`)
		wantMatch(n, fresh.Exec("ls", node.StateDir+"/volumes/default/backups"), `\.rdb$`)
		for name, reference := range map[string]string{"tagged": pulled + ":1", "pinned": pinned} {
			fresh.WriteFile("/tmp/"+name+".yaml", fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s},
  spec: {restartPolicy: Never, containers: [{name: app, image: %q, command: [cat, /version]}]}}`, name, reference))
			fresh.CLI("apply", "-f", "/tmp/"+name+".yaml")
			fresh.Wait("the output of "+name, func() bool { text, _ := fresh.Try(node.Podherd, "logs", name); return text == "pulled\n" })
		}
		fresh.Exec("find", node.ManifestDir, "-type", "f", "-delete")
	})
}

// lastingState has what must be the same after a restore, by object.
func lastingState(n *node.Node) map[string]string {
	state := map[string]string{}
	for _, kind := range []string{"services", "jobs", "cronjobs", "pvc"} {
		var list struct {
			Items []struct {
				Metadata     v1.ObjectReference
				Spec, Status json.RawMessage
			}
		}
		n.Must(json.Unmarshal([]byte(n.CLI("get", kind, "-o", "json")), &list))
		for _, o := range list.Items {
			state[kind+"/"+o.Metadata.Name] = string(o.Metadata.UID) + string(o.Spec) + string(o.Status)
		}
	}
	delete(state, "services/kubernetes") // the machine's own
	return state
}
