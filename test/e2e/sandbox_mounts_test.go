//go:build root

package e2e

import (
	"bufio"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/node"
)

func waitSandboxMounts(n *node.Node, want int) {
	n.Helper()
	n.Wait(fmt.Sprint(want, " mounts of sandboxes"), func() bool {
		return strings.Count(n.ReadFile("/proc/self/mountinfo"), " "+node.RunDir+"/sandboxes/") == want
	})
}

// rootfsMounts counts the containers' root filesystems in the node's mount table, and in that of the stored sandboxes.
func rootfsMounts(n *node.Node) [2]int {
	stored, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*/*.rootfs/*/bin", n.OnlyProcess(node.Podherd+" agent").PID))
	return [2]int{strings.Count(n.ReadFile("/proc/self/mountinfo"), "/rootfs "), len(stored)}
}

func TestSandboxesOutsideTheMountTable(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		n.Agent.Flags = []string{"--unshared-pods", "1"}
		n.Start()
		startWeb(n, "first")
		const look = `for ns in net ipc uts; do readlink /proc/self/ns/$ns; done; hostname; cat /dev/shm/note; grep ' /dev/shm ' /proc/mounts; `
		const serve = "echo hello >/tmp/index.html; httpd -p 8080 -h /tmp; "
		p := start(n, pod("later", initStep("setup", "echo kept >/dev/shm/note; "+exitsAtOnce),
			app("web", look+serve+firstRun("await crash; exit 1"))))
		waitSandboxMounts(n, 4)
		before, page := n.CLI("logs", "later"), "http://"+p.State().Status.PodIP+":8080"
		wantMatch(n, before, `\nlater\nkept\nshm /dev/shm tmpfs .*size=65536k`)

		// With no agent and no container, only the kernel holds the sandbox. The flags are for new pods alone.
		n.Kill(n.Agent)
		p.Set("crash")
		n.Wait("the app to end", func() bool { return len(n.Processes("httpd")) == 0 })
		n.Agent.Flags = []string{"--pods-per-shim", "1"}
		n.StartAgent()
		p.WaitRestarted("web", 1)
		p.WaitMarks("web start", 2)
		p.WantCount("setup start", 1)
		wantLogs(n, before, "later")
		n.Wait("only the first pod's root filesystem to be on the node", func() bool { return rootfsMounts(n) == [2]int{1, 1} })
		wantEqual(n, "a file of the container", n.CLI("exec", "later", "--", "cat", "/tmp/index.html"), "hello\n")
		waitSandboxMounts(n, 4)

		wantMatch(n, n.CLI("debug", "later", "--image", node.BusyboxImage, "--", "sh", "-c", "hostname; wget -qO- 127.0.0.1:8080"), `^later\nhello\n$`)
		waitSandboxMounts(n, 4)

		forward := exec.Command(node.KubectlProgram, n.KubectlArgs("port-forward", "later", ":8080")...)
		out, err := forward.StdoutPipe()
		n.Must(err)
		launch(n, forward)
		line, _ := bufio.NewReader(out).ReadString('\n')
		wantEqual(n, "the forwarded answer", httpText("http://"+regexp.MustCompile(`127\S+`).FindString(line)), "hello\n")

		n.Exec("sh", "-ec", "ip -o link show type veth | cut -d ' ' -f 2 | cut -d @ -f 1 | xargs -n 1 ip link delete")
		n.Wait("the pod to be attached again", func() bool {
			answer, _ := n.Try("timeout", "2", "busybox", "wget", "-qO-", page)
			return answer == "hello\n"
		})

		n.Agent.Flags = []string{"--unshared-pods", "0"}
		n.PowerCut()
		n.Start()
		p.WaitMarks("setup start", 2)
		p.WaitMarks("web start", 3)
		waitSandboxMounts(n, 0)

		// A mount namespace's pin cannot be copied, so it must not be in the way of a pod that mounts its folder.
		for i, mode := range []v1.MountPropagationMode{v1.MountPropagationNone, v1.MountPropagationHostToContainer, v1.MountPropagationBidirectional} {
			spec := pod(strings.ToLower(string(mode)), app("web", exitsOnTerm))
			spec.Spec.Volumes = append(spec.Spec.Volumes, v1.Volume{Name: "run", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: "/run"}}})
			c := &spec.Spec.Containers[0]
			c.SecurityContext = &v1.SecurityContext{Privileged: new(true)}
			c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: "run", MountPath: "/node-run", MountPropagation: &mode})
			start(n, spec)
			// Nor may the unmount of its root filesystem on the node reach the container's own mounts.
			n.Wait("its root filesystem to leave the node", func() bool { return rootfsMounts(n) == [2]int{0, 3 + i} })
			wantEqual(n, "the container's mounts", n.CLI("exec", spec.Name, "--", "ls", "-d", "/node-run/podherd", "/proc/1"), "/node-run/podherd\n/proc/1\n")
		}

		lost := start(n, pod("lost", initStep("setup", exitsAtOnce), app("web", firstRun("await crash; exit 1"))))
		waitSandboxMounts(n, 0)
		n.Must(syscall.Unmount(node.RunDir+"/sandbox-mounts", syscall.MNT_DETACH))
		lost.Set("crash")
		lost.WaitMarks("setup start", 2)
		lost.WaitMarks("web start", 2)
	})
}
