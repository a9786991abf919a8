//go:build vm

package vm

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

const nfsClaim = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: shelf}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  mountOptions: [nfsvers=4.1]
  nfs: {server: 127.0.0.1, path: /srv/nfs/claimed}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shelf}
spec:
  volumeName: shelf
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
`

func TestNFS(t *testing.T) {
	m := node(t)
	m.sh(`mkdir -p /srv/nfs/plain /srv/nfs/claimed /srv/nfs/sealed; echo hello >/srv/nfs/sealed/greeting
		echo '/srv/nfs 127.0.0.1(rw,no_root_squash,no_subtree_check)' >/etc/exports`)
	m.write("/etc/podherd/manifests/shelf.yaml", nfsClaim)
	user := container("user", `say() { echo user "$@" >>/trace/log; }
		say $(grep -c ' nfs4 ' /proc/mounts) mounts, $(grep ' /claimed ' /proc/mounts | grep -o 'vers=[0-9.]*')
		echo one >/plain/file; echo two >/claimed/file
		say $(cat /sealed/greeting; touch /sealed/file 2>&1)
		trap exit TERM; sleep 86400 & wait`)
	p := pod("user", user)
	mount := func(name string, source v1.VolumeSource) {
		p.Spec.Volumes = append(p.Spec.Volumes, v1.Volume{Name: name, VolumeSource: source})
		p.Spec.Containers[0].VolumeMounts = append(p.Spec.Containers[0].VolumeMounts, v1.VolumeMount{Name: name, MountPath: "/" + name})
	}
	mount("plain", v1.VolumeSource{NFS: &v1.NFSVolumeSource{Server: "127.0.0.1", Path: "/srv/nfs/plain"}})
	mount("sealed", v1.VolumeSource{NFS: &v1.NFSVolumeSource{Server: "127.0.0.1", Path: "/srv/nfs/sealed", ReadOnly: true}})
	mount("claimed", v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "shelf"}})
	m.apply(p)

	// The pod waits for its server, and says so.
	m.waitEvent("user", "FailedMount", "127.0.0.1:/srv/nfs/")
	m.sh("systemctl start nfs-server")
	m.waitTrace("user 3 mounts, vers=4.1", "user hello touch: /sealed/file: Read-only file system")

	// Removing the pod unmounts the server's files, and deletes none of them.
	m.removeManifests()
	m.wantOutput("cd /srv/nfs; cat plain/file claimed/file sealed/*", "one\ntwo\nhello")
	m.sh("systemctl stop nfs-server; rm -r /srv/nfs; : >/etc/exports")
}
