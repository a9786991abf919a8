//go:build root

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

func procStatus(field string) string { return "awk '/^" + field + ":/ {print $2}' /proc/self/status; " }

func TestSecurityContext(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		staffed := n.Busybox().With("docker.io/library/staffed:1",
			image.File{Path: "etc/passwd", Mode: 0o644, Data: []byte("root:x:0:0::/:/bin/sh\napp:x:1000:1001::/:/bin/sh\n")},
			image.File{Path: "etc/group", Mode: 0o644, Data: []byte("root:x:0:\napp:x:1001:\nstaff:x:50:app\n")})
		staffed.Config.User = "app"
		n.AddImages(staffed)
		n.WriteFile("/etc/podherd/seccomp/no-mkdir.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]}`)
		n.Agent.Flags = []string{"--allowed-unsafe-sysctls", "kernel.msg*"}
		n.Start()

		const ids, staffedImage = `id -u; id -g; id -G | xargs -n1 | sort -n`, "image: 'staffed:1'"
		_, ownCapabilities, _ := strings.Cut(n.ReadFile("/proc/self/status"), "CapEff:")
		wantOutputs(n, map[string]outputCase{
			"image-user":     {"", staffedImage, ids, "1000 1001 50 1001"},
			"unknown-user":   {"securityContext: {runAsUser: 4242}", staffedImage, ids, "4242 0 0"},
			"container-wins": {"securityContext: {runAsUser: 1, runAsGroup: 2}", "securityContext: {runAsUser: 3, runAsNonRoot: true}", ids, "3 2 2"},
			"groups":         {"securityContext: {runAsGroup: 7, fsGroup: 8, supplementalGroups: [9]}", staffedImage, ids, "1000 7 7 8 9 50"},
			"strict-groups":  {"securityContext: {supplementalGroupsPolicy: Strict, supplementalGroups: [9]}", staffedImage, ids, "1000 1001 9 1001"},
			"capabilities":   {"", "securityContext: {capabilities: {drop: [all], add: [NET_ADMIN, CAP_CHOWN]}}", procStatus("CapEff"), "0000000000001001"},
			"named-drop":     {"", "securityContext: {capabilities: {add: [NET_RAW], drop: [NET_RAW]}}", procStatus("CapBnd"), "00000000a80405fb"},
			"no-escalation":  {"", "securityContext: {allowPrivilegeEscalation: false}", procStatus("NoNewPrivs"), "1"},
			"read-only": {"", "securityContext: {readOnlyRootFilesystem: true}",
				`for f in /tmp/x /etc/resolv.conf /etc/hosts /dev/shm/x; do touch $f 2>/dev/null && echo rw || echo ro; done`, "ro ro rw rw"},
			"default-seccomp": {"securityContext: {seccompProfile: {type: RuntimeDefault}}", "", procStatus("Seccomp") + "unshare -U true 2>/dev/null || echo denied", "2 denied"},
			"own-seccomp": {"", "securityContext: {seccompProfile: {type: Localhost, localhostProfile: no-mkdir.json}}",
				"mkdir /tmp/x 2>/dev/null || echo denied", "denied"},
			"privileged": {"securityContext: {seccompProfile: {type: RuntimeDefault}}", "securityContext: {privileged: true}",
				procStatus("CapEff") + procStatus("Seccomp") + `ls /dev/kmsg; grep -c -e ' /sys sysfs rw' -e ' /proc/sys ' /proc/mounts`,
				strings.Fields(ownCapabilities)[0] + " 0 /dev/kmsg 1"},
			"sysctls": {"securityContext: {sysctls: [{name: net.ipv4.tcp_fin_timeout, value: '7'}, {name: kernel/msgmax, value: '4242'}]}", "",
				"cat /proc/sys/net/ipv4/tcp_fin_timeout /proc/sys/kernel/msgmax", "7 4242"},
			"terminal": {"", "tty: true, stdin: true", "[ -t 0 ] && [ -t 1 ] && echo $TERM", "xterm"},
			"stdin":    {"", "stdin: true", "timeout 1 cat 2>/dev/null; echo $?", "143"},
		})

		for name, test := range map[string]struct{ container, message string }{
			"root-image":      {"securityContext: {runAsNonRoot: true}", "image will run as root"},
			"root-asked":      {"securityContext: {runAsNonRoot: true, runAsUser: 0}", "breaks non-root policy"},
			"named-user":      {staffedImage + ", securityContext: {runAsNonRoot: true}", `non-numeric user \(app\)`},
			"missing-seccomp": {"securityContext: {seccompProfile: {type: Localhost, localhostProfile: none.json}}", "/etc/podherd/seccomp/none.json"},
			"missing-profile": {"securityContext: {appArmorProfile: {type: Localhost, localhostProfile: no-such-profile}}", "AppArmor"},
		} {
			n.Case(name, func(n *node.Node) {
				p := n.Apply(pod(name, app("web", exitsOnTerm, containerFields(test.container))))
				wantMatch(n, p.WaitWaiting("web", "CreateContainerConfigError").Container("web").State.Waiting.Message, test.message)
				p.WantCount("web start", 0)
			})
		}
		n.Case("unsafe sysctl", func(n *node.Node) {
			p := n.Apply(pod("unsafe", specFields("securityContext: {sysctls: [{name: net.core.somaxconn, value: '9'}]}"), app("web", exitsOnTerm)))
			p.WaitFor("a refusal", func(s node.State) bool { return s.Status.Reason == "SysctlForbidden" })
		})
	})
}

func TestResources(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		_, v1Missing := os.Stat("/sys/fs/cgroup/memory")
		script, want, podLimit := "cd /sys/fs/cgroup; cat cpu/cpu.shares cpu/cpu.cfs_quota_us memory/memory.limit_in_bytes", "102 25000 67108864", "memory/podherd/pod%s/memory.limit_in_bytes"
		if v1Missing != nil {
			script, want, podLimit = "cd /sys/fs/cgroup; cat cpu.max memory.max memory.oom.group", "25000 100000 67108864 1", "podherd/pod%s/memory.max"
		}
		wantOutputs(n, map[string]outputCase{
			"limits":      {"", "resources: {requests: {cpu: 100m}, limits: {cpu: 250m, memory: 64Mi}}", script, want},
			"best-effort": {"", "", "cat /proc/self/oom_score_adj", "1000"},
			"burstable":   {"", "resources: {requests: {memory: 1Mi}}", "cat /proc/self/oom_score_adj", "999"},
		})
		n.Case("the pod's cgroup holds its apps and sidecars", func(n *node.Node) {
			limit := func(memory string) option {
				return containerFields("resources: {limits: {cpu: 200m, memory: " + memory + "}}")
			}
			s := start(n, pod("whole", initStep("setup", exitsAtOnce, limit("40Mi")), sidecar("proxy", exitsOnTerm, limit("32Mi")), app("web", exitsOnTerm, limit("32Mi")))).State()
			wantEqual(n, "class", s.Status.QOSClass, v1.PodQOSGuaranteed)
			wantEqual(n, "limit", n.ReadFile("/sys/fs/cgroup/"+fmt.Sprintf(podLimit, s.UID)), "67108864\n")
		})
		n.Case("the kernel kills one container for its pod's limit, and the other ends well", func(n *node.Node) {
			p := n.Apply(pod("pair", policy(v1.RestartPolicyNever), specFields("resources: {limits: {memory: 48Mi}}"),
				app("calm", "say start; dd if=/dev/zero bs=12M count=1 | { head -c 1 >/dev/null; say full; await end; }; true"),
				app("hog", "await go; exec dd if=/dev/zero of=/dev/null bs=40M count=1")))
			p.WaitMark("calm full")
			p.Set("go")
			p.WaitFor("the hog's end", func(s node.State) bool { return s.Container("hog").State.Terminated != nil })
			p.Set("end")
			end := p.WaitPhase(v1.PodFailed)
			wantExit(n, end.Container("hog").State, 137, "OOMKilled")
			wantExit(n, end.Container("calm").State, 0, "Completed")
		})
		for name, hog := range map[string]*v1.Pod{
			"container": pod("hog", app("job", "x=x; while :; do x=$x$x; done", containerFields("resources: {limits: {memory: 32Mi}}"))),
			"pod":       pod("pod-hog", specFields("resources: {limits: {memory: 32Mi}}"), app("job", "x=x; while :; do x=$x$x; done")),
		} {
			n.Case("over the memory limit of its "+name, func(n *node.Node) {
				hog.Spec.RestartPolicy = v1.RestartPolicyNever
				wantExit(n, n.Apply(hog).WaitPhase(v1.PodFailed).Container("job").State, 137, "OOMKilled")
			})
		}
	})
}
