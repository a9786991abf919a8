//go:build root

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

func mountScratch(n *node.Node, dir string) {
	n.Helper()
	n.Must(os.MkdirAll(dir, 0o755))
	n.Must(unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	n.Cleanup(func() { n.Must(unix.Unmount(dir, 0)) })
}

func TestVolumes(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		filled := n.Busybox().With("docker.io/library/filled:1",
			image.File{Path: "data/", Mode: 0o750}, image.File{Path: "data/seed", Mode: 0o644, Data: []byte("seed\n")})
		filled.Config.Volumes = map[string]struct{}{"/data": {}, "/own/below": {}}
		n.AddImages(filled)
		n.Start()

		n.Case("sizes, modes, groups and options", func(n *node.Node) {
			finish(n, pod("options", specFields(`securityContext: {fsGroup: 2000}, volumes: [
				{name: memory, emptyDir: {medium: Memory, sizeLimit: 1Mi}}, {name: disk, emptyDir: {mode: 01700}},
				{name: claim, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}]`),
				app("job", `stat -c '%a %g' /memory /disk /claim /part /claim/a/job; grep -c ' /memory tmpfs .*noexec.*size=1024k' /proc/mounts`,
					containerFields(`env: [{name: WHO, value: job}], volumeMounts: [{name: memory, mountPath: /memory, bindMountOptions: [noexec]},
					{name: claim, mountPath: /part, subPathExpr: a/$(WHO)}]`), mounts("disk"), mounts("claim"))))
			wantLogs(n, "2777 2000\n3770 2000\n2777 2000\n2777 2000\n2777 2000\n1\n", "options")
		})

		n.Case("a subPath follows links only inside its volume", func(n *node.Node) {
			at := func(sub string) option {
				return containerFields(`volumeMounts: [{name: work, mountPath: /part, subPath: ` + sub + `}]`)
			}
			p := n.Apply(pod("links", emptyDir("work"),
				initStep("link", "cd /work; echo inside >file; ln -s file in; ln -s /var/lib out", mounts("work")),
				app("in", "say $(cat /part); "+exitsOnTerm, at("in")), app("out", exitsOnTerm, at("out/made"))))
			p.WaitMark("in inside")
			p.WaitEvent("Failed", "leads out of the volume")
			if _, err := os.Stat("/var/lib/made"); err == nil {
				n.Error("a folder was made outside the volume")
			}
		})

		n.Case("a device is waited for, and granted only by its type", func(n *node.Node) {
			n.Apply(pod("unplugged", hostPath("port", "/dev/podherd-absent", v1.HostPathCharDev), app("web", exitsOnTerm, mounts("port")))).
				WaitEvent("FailedMount", "waiting for /dev/podherd-absent")
			n.Must(unix.Mknod("/var/lib/fuse", unix.S_IFCHR|0o666, int(unix.Mkdev(10, 229))))
			finish(n, pod("device", hostPath("typed", "/var/lib/fuse", v1.HostPathCharDev), hostPath("plain", "/var/lib/fuse", v1.HostPathUnset),
				initStep("denied", "! true </plain", mounts("plain")), app("granted", "true <>/typed", mounts("typed"))))
		})

		n.Case("a block device is granted, for reading alone if it is read-only", func(n *node.Node) {
			// No driver has this number, so an open that is allowed finds no device.
			n.Must(unix.Mknod("/var/lib/block", unix.S_IFBLK|0o666, int(unix.Mkdev(60, 0))))
			const try = `for how in '<' '>'; do (eval "true $how/disk") 2>&1 | grep -o -e 'No such device' -e 'not permitted'; done`
			finish(n, pod("block", hostPath("disk", "/var/lib/block", v1.HostPathBlockDev),
				initStep("reader", try, containerFields(`volumeMounts: [{name: disk, mountPath: /disk, readOnly: true}]`)), app("writer", try, mounts("disk"))))
			wantLogs(n, "No such device\nnot permitted\n", "block", "-c", "reader")
			wantLogs(n, "No such device\nNo such device\n", "block", "-c", "writer")
		})

		n.Case("each start makes a hostPath again, and renews /etc/hosts", func(n *node.Node) {
			finish(n, pod("renewed", hostPath("outer", "/var/lib/outer", v1.HostPathUnset), hostPath("inner", "/var/lib/outer/inner", v1.HostPathDirectoryOrCreate),
				initStep("spoil", "rmdir /outer/inner && echo 192.0.2.99 added >>/etc/hosts", mounts("outer")),
				app("job", "touch /inner/file && ! grep added /etc/hosts && grep $(hostname) /etc/hosts", mounts("inner"))))
		})

		n.Case("volumes are writable over a read-only root", func(n *node.Node) {
			finish(n, pod("over", emptyDir("work"), app("job", "touch /tmp/a /not/in/image/b && ! touch /not/c 2>/dev/null && echo $(ls /tmp)",
				containerFields(`securityContext: {readOnlyRootFilesystem: true, runAsUser: 1000},
				volumeMounts: [{name: work, mountPath: /tmp}, {name: work, mountPath: /not/in/image, subPath: part}]`))))
			wantLogs(n, "a part\n", "over")
		})

		n.Case("mounts below a hostPath", func(n *node.Node) {
			mountScratch(n, "/var/lib/tree/early")
			p := start(n, pod("tree", hostPath("tree", "/var/lib/tree", v1.HostPathDirectory),
				app("web", "touch /shallow/early/a && ! touch /deep/early/b && say guarded; "+watching("ls /following/late /shallow/late"),
					containerFields(`volumeMounts: [{name: tree, mountPath: /shallow, readOnly: true},
					{name: tree, mountPath: /deep, readOnly: true, recursiveReadOnly: Enabled},
					{name: tree, mountPath: /following, mountPropagation: HostToContainer}]`))))
			p.WantCount("web guarded", 1)
			wantEqual(n, "the mounts in the status", p.State().Container("web").VolumeMounts[:3], []v1.VolumeMountStatus{
				{Name: "tree", MountPath: "/shallow", ReadOnly: true, RecursiveReadOnly: new(v1.RecursiveReadOnlyDisabled)},
				{Name: "tree", MountPath: "/deep", ReadOnly: true, RecursiveReadOnly: new(v1.RecursiveReadOnlyEnabled)},
				{Name: "tree", MountPath: "/following"},
			})
			mountScratch(n, "/var/lib/tree/late")
			n.WriteFile("/var/lib/tree/late/file", "")
			p.WaitMark("web /following/late: file /shallow/late:")
			p.Remove()
			p.WaitGone()
			wantEqual(n, "the file in the node's mount", n.ReadFile("/var/lib/tree/early/a"), "")
		})

		n.Case("a Bidirectional mount reaches the node and outlasts the pod", func(n *node.Node) {
			n.Must(os.MkdirAll("/var/lib/both/inner", 0o755))
			finish(n, pod("both", hostPath("both", "/var/lib/both", v1.HostPathDirectory), app("job", "mount -t tmpfs none /both/inner",
				containerFields(`securityContext: {privileged: true}, volumeMounts: [{name: both, mountPath: /both, mountPropagation: Bidirectional}]`))))
			n.Must(unix.Unmount("/var/lib/both/inner", 0))
		})

		n.Case("volumes of an image, and an image as a volume", func(n *node.Node) {
			finish(n, pod("images", specFields(`volumes: [{name: own, emptyDir: {}}, {name: image, image: {reference: "filled:1"}}]`),
				app("job", `cat /data/seed /image/data/seed /part/seed; stat -c %a /data; ls /own; touch /data/new && ! touch /image/new 2>/dev/null`, fromImage("filled:1"),
					containerFields(`securityContext: {readOnlyRootFilesystem: true}, volumeMounts: [{name: image, mountPath: /part, subPath: data}]`),
					mounts("own"), mounts("image"))))
			wantLogs(n, "seed\nseed\nseed\n750\n", "images")
		})
	})
}

func TestClaims(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, "
		user := func(name, script string) *v1.Pod {
			return pod(name, specFields(`securityContext: {runAsUser: 1000, fsGroup: 2000}, volumes: [{name: data, persistentVolumeClaim: {claimName: `+name+`}}]`),
				app("web", script+"; "+exitsOnTerm, mounts("data")))
		}
		again := func(p *node.Pod, meanwhile func()) {
			p.Remove()
			p.WaitGone()
			meanwhile()
			p.Save()
		}

		n.Case("a folder lasts until it is deleted by name", func(n *node.Node) {
			const folder = node.StateDir + "/volumes/default/db"
			p := n.Apply(user("db", "echo x >>/data/f; say $(stat -c '%g %s' /data/f)"))
			p.WaitFor("its claim", func(s node.State) bool {
				return s.Status.Phase == v1.PodPending && strings.Contains(s.Status.String(), "persistentvolumeclaim")
			})
			file := putObject(n, "PersistentVolumeClaim", "db", claim+"storageClassName: fast}")
			p.WaitMark("web 2000 2")
			wantMatch(n, n.CLI("get", "pvc"), `^db +Bound +pvc-\S+ +1Gi +RWO +fast`)
			_, err := n.Try(node.Podherd, "claims", "rm", "db")
			wantMatch(n, fmt.Sprint(err), "in use by pod db")

			again(p, func() { n.Must(os.Rename(folder, folder+"-away")) })
			p.WaitEvent("FailedMount", "is missing from "+folder)
			wantMatch(n, n.CLI("claims", "ls"), `^default +db +Lost +`+folder)
			n.Must(os.Rename(folder+"-away", folder))
			p.WaitMark("web 2000 4")

			n.Must(os.Remove(file))
			p.Remove()
			p.WaitGone()
			wantMatch(n, n.CLI("claims", "ls"), `^default +db +Released +`+folder)
			putObject(n, "PersistentVolumeClaim", "db", claim+"storageClassName: fast}")
			p.Save()
			p.WaitMark("web 2000 6")

			n.Must(os.Remove(file))
			p.Remove()
			p.WaitGone()
			n.CLI("claims", "rm", "db")
			if _, err := os.Stat(folder); err == nil {
				n.Error("the folder is still there")
			}
		})

		n.Case("a local volume is waited for, and OnRootMismatch walks it once", func(n *node.Node) {
			putObject(n, "PersistentVolume", "ssd", "spec: {storageClassName: ssd, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, local: {path: /var/lib/ssd}}")
			putObject(n, "PersistentVolumeClaim", "big", claim+"volumeName: ssd}")
			spec := user("big", "touch /data/own && say $(stat -c %g /data/old /data/new)")
			spec.Spec.SecurityContext.FSGroupChangePolicy = new(v1.FSGroupChangeOnRootMismatch)
			p := n.Apply(spec)
			p.WaitEvent("FailedMount", "is missing from /var/lib/ssd")
			wantMatch(n, n.CLI("claims", "ls"), `^default +big +Lost +/var/lib/ssd .*is missing`)
			n.WriteFile("/var/lib/ssd-new/old", "")
			n.Must(os.Rename("/var/lib/ssd-new", "/var/lib/ssd"))
			p.WaitMark("web 2000")
			wantMatch(n, n.CLI("claims", "ls"), `^default +big +Bound`)
			again(p, func() {
				n.WriteFile("/var/lib/ssd/new", "")
				n.Must(os.Chown("/var/lib/ssd/new", 0, 7))
			})
			p.WaitMark("web 2000 7")
		})

		n.Case("a block claim waits for a block volume, and is a device", func(n *node.Node) {
			const use = "volumes: [{name: raw, persistentVolumeClaim: {claimName: raw}}]"
			putObject(n, "PersistentVolumeClaim", "raw", claim+"volumeMode: Block}")
			// No driver has this number, so an open that is allowed finds no device.
			p := n.Apply(pod("raw", specFields(use), app("web", `say $(stat -c '%F %t' /dev/xvda) $( (true <>/dev/xvda) 2>&1 | grep -o 'No such device'); `+exitsOnTerm,
				containerFields("volumeDevices: [{name: raw, devicePath: /dev/xvda}]"))))
			waitHeld(p, "a folder cannot stand in for a device")
			putObject(n, "PersistentVolume", "raw", "spec: {volumeMode: Block, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, local: {path: /var/lib/raw}}")
			p.WaitEvent("FailedMount", "/var/lib/raw is not a block device")
			wantMatch(n, n.CLI("claims", "ls"), `^default +raw +Lost .*its device is missing`)
			n.Must(unix.Mknod("/var/lib/raw", unix.S_IFBLK|0o660, int(unix.Mkdev(60, 0))))
			p.WaitMark("web block special file 3c No such device")
			n.Apply(pod("mounter", specFields(use), app("web", exitsOnTerm, mounts("raw")))).WaitEvent("FailedMount", "belongs in volumeDevices")
		})

		n.Case("a hostPath volume is made only once", func(n *node.Node) {
			putObject(n, "PersistentVolumeClaim", "site", claim+"volumeName: disk}")
			putObject(n, "PersistentVolume", "disk", "spec: {accessModes: [ReadWriteOnce], capacity: {storage: 2Gi}, hostPath: {path: /var/lib/disk}}")
			p := start(n, user("site", "say $(stat -c %g /data)"))
			p.WantCount("web 0", 1)
			wantMatch(n, n.CLI("get", "pv", "disk"), `^disk +2Gi +RWO +Retain +Bound +default/site`)
			again(p, func() { n.Must(os.Remove("/var/lib/disk")) })
			p.WaitEvent("FailedMount", "is missing from /var/lib/disk")
			wantMatch(n, n.CLI("claims", "ls"), `^default +site +Lost +/var/lib/disk .*is missing`)
		})
	})
}
