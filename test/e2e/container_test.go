//go:build root

package e2e

import (
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func TestProcess(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		configured := n.Busybox().With("docker.io/library/configured:1")
		configured.Config.Entrypoint = []string{"echo", "entrypoint"}
		configured.Config.Cmd = []string{"cmd"}
		configured.Config.Env = []string{"PATH=/bin", "KEPT=image", "REPLACED=image"}
		configured.Config.WorkingDir = "/tmp"
		configured.Config.User = "nobody"
		n.AddImages(configured)
		// As under containerd 2's unit. The agent's own hard limit is higher.
		n.WriteFile("/tmp/limited", "#!/bin/sh\nulimit -Sn 1024; ulimit -Hn 4000; exec containerd \"$@\"")
		n.Must(os.Chmod("/tmp/limited", 0o755))
		n.Containerd.Program = "/tmp/limited"
		n.Start()

		inEtc := func(c *v1.Container) { c.WorkingDir = "/etc" }
		for name, test := range map[string]struct {
			options []option
			want    string
		}{
			"neither":    {[]option{command()}, "entrypoint cmd"},
			"args":       {[]option{command(), args("args")}, "entrypoint args"},
			"command":    {[]option{command("echo", "command")}, "command"},
			"both":       {[]option{command("echo", "command"), args("args")}, "command args"},
			"from-image": {[]option{command(shell("echo $PWD `id -u` $KEPT $REPLACED")...), env("REPLACED", "pod")}, "/tmp 65534 image pod"},
			"directory":  {[]option{command("pwd"), inEtc}, "/etc"},
			"expansion": {
				[]option{command("echo", "$(B)", "$$(B)", "$(KEPT)"), env("A", "a"), env("B", "$(A)b")},
				"ab $(B) $(KEPT)",
			},
		} {
			n.Case(name, func(n *node.Node) {
				finish(n, pod(name, app("job", "", append(test.options, fromImage("configured:1"))...)))
				wantLogs(n, test.want+"\n", name)
			})
		}

		n.Case("defaults are a pod's, not containerd's", func(n *node.Node) {
			finish(n, pod("defaults", app("job", `
				grep -E 'CapEff|NoNewPrivs' /proc/self/status
				echo files $(ulimit -Sn) $(ulimit -Hn)
				echo run mounts $(grep -c ' /run ' /proc/mounts)
				echo ports from $(cat /proc/sys/net/ipv4/ip_unprivileged_port_start)
				echo pid $$$$
				cat /proc/mounts`)))
			wantMatch(n, n.CLI("logs", "defaults"),
				`^CapEff:\s+00000000a80425fb$`, `^NoNewPrivs:\s+0$`, `^run mounts 0$`, `^ports from 0$`, `^pid 1$`,
				`^files 4000 4000$`,
				` /sys/fs/cgroup\S* cgroup2? ro`, ` /proc/sys proc ro`, ` /sys/firmware `, ` /dev/shm tmpfs .*size=65536k`)
		})

		n.Case("a missing program is a StartError", func(n *node.Node) {
			p := n.Apply(pod("missing", policy(v1.RestartPolicyNever), app("job", "", command("/no/such/program"))))
			state := p.WaitPhase(v1.PodFailed).Container("job").State
			wantExit(n, state, 128, "StartError")
			wantMatch(n, state.Terminated.Message, "/no/such/program")
		})

		n.Case("termination messages", func(n *node.Node) {
			orLogs := func(c *v1.Container) { c.TerminationMessagePolicy = v1.TerminationMessageFallbackToLogsOnError }
			state := n.Apply(pod("messages", policy(v1.RestartPolicyNever),
				app("file", "echo output; echo farewell >/dev/termination-log; exit 1", orLogs),
				app("logs", "echo output; exit 1", orLogs),
				app("none", "echo output; exit 1"),
			)).WaitPhase(v1.PodFailed)
			for name, want := range map[string]string{"file": "farewell\n", "logs": "output\n", "none": ""} {
				wantEqual(n, "the message of "+name, state.Container(name).State.Terminated.Message, want)
			}
		})
	})
}

func TestSharing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Case("containers share namespaces and /dev/shm with their own pod only", func(n *node.Node) {
			const report = `for ns in net ipc uts; do readlink /proc/self/ns/$ns; done; hostname; echo $HOSTNAME; cat /etc/hostname; ls /dev/shm; `
			p := start(n, pod("family", initStep("setup", "touch /dev/shm/note; "+exitsAtOnce),
				app("one", report+exitsOnTerm), app("two", report+exitsOnTerm)))
			finish(n, pod("stranger", app("one", report)))

			var family string
			n.Wait("the report", func() bool {
				family = n.CLI("logs", "family", "-c", "one")
				return strings.HasSuffix(family, "\nfamily\nfamily\nfamily\nnote\n")
			})
			wantLogs(n, family, "family", "-c", "two")
			for line := range strings.Lines(n.CLI("logs", "stranger")) {
				if strings.Contains(family, line) {
					n.Errorf("another pod shares %q", line)
				}
			}
			p.Remove()
		})

		n.Case("the pod's IP is reachable from the node and from other pods", func(n *node.Node) {
			const serve = "echo hello >/tmp/index.html; httpd -p 80 -h /tmp; "
			ip := start(n, pod("server", app("web", serve+"cat /etc/hosts /etc/resolv.conf; "+exitsOnTerm))).State().Status.PodIP
			wantMatch(n, ip, `^10\.86\.`)
			wantEqual(n, "the page", n.Exec("busybox", "wget", "-qO-", "http://"+ip), "hello\n")
			finish(n, pod("client", app("job", "wget -qO- http://"+ip)))
			wantLogs(n, "hello\n", "client")
			wantMatch(n, n.CLI("logs", "server"), `^`+ip+`\sserver$`, `^127.0.0.1\slocalhost$`, `^nameserver `+nameServer+`$`, `^search default.svc.cluster.local svc.cluster.local cluster.local$`, `^options ndots:5$`)
		})

		n.Case("an emptyDir is shared, open to all, and on disk or in memory", func(n *node.Node) {
			inMemory := volume("memory", v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory}})
			finish(n, pod("empty-dir", emptyDir("disk"), inMemory,
				initStep("write", "echo one >/disk/file; echo two >/memory/file", mounts("disk"), mounts("memory")),
				app("read", "cat /disk/file /memory/file; stat -c %a /disk", mounts("disk"), mounts("memory")),
			))
			wantLogs(n, "one\ntwo\n777\n", "empty-dir", "-c", "read")
		})

		n.Case("a hostPath is created on request, can be read-only, and outlasts the pod", func(n *node.Node) {
			readOnly := func(c *v1.Container) { c.VolumeMounts[0].ReadOnly = true }
			p := finish(n, pod("host-path", hostPath("data", "/var/lib/app/data", v1.HostPathDirectoryOrCreate),
				initStep("write", "echo kept >/data/file", mounts("data")),
				app("read", "! rm /data/file", mounts("data"), readOnly),
			))
			p.Remove()
			p.WaitGone()
			wantEqual(n, "the file", n.ReadFile("/var/lib/app/data/file"), "kept\n")
		})

		n.Case("a missing hostPath holds the pod until it is there", func(n *node.Node) {
			p := n.Apply(pod("late-path", hostPath("data", "/var/lib/late", v1.HostPathDirectory), app("web", exitsOnTerm, mounts("data"))))
			p.WaitEvent("FailedMount", "/var/lib/late")
			p.WantCount("web start", 0)
			n.Must(os.Mkdir("/var/lib/late", 0o755))
			waitUp(p)
		})
	})
}
