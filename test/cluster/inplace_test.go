//go:build root && cluster

package cluster

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

func init() {
	share("NewImageGateAndDeadline", func(c *cluster.Cluster) {
		p := c.Pod(build.Pod("edited", func(s *v1.PodSpec) { s.ReadinessGates = []v1.PodReadinessGate{{ConditionType: "example.com/lb"}} },
			build.Sidecar("proxy", build.ExitsOnTerm), build.App("web", build.ExitsOnTerm)))
		p.WaitMark("web start")
		wantEqual(c, "Ready behind a closed gate", p.WaitPhase(v1.PodRunning).Is(v1.PodReady), false)
		c.Kubectl("patch", "pod", "edited", "--subresource=status", "-p", `{"status": {"conditions": [{"type": "example.com/lb", "status": "True"}]}}`)
		image := p.WaitReady().Spec.Containers[0].Image

		c.Kubectl("set", "image", "pod/edited", "web=localhost:1/missing")
		p.WaitWaiting("web", "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull")
		c.Kubectl("set", "image", "pod/edited", "web="+image)
		web := p.WaitRestarted("web", 1).Container("web")
		wantEqual(c, "its image", web.Image, image)
		wantEqual(c, "it has an imageID and a user", web.ImageID != "" && web.User != nil, true)
		p.WaitMarks("web start", 2)

		cluster.Patch[v1.Pod](c, "edited", `spec: {activeDeadlineSeconds: 1}`)
		wantEqual(c, "the reason", p.WaitPhase(v1.PodFailed).Status.Reason, "DeadlineExceeded")
		p.WantOrder("web start", "web term", "web start", "web term", "proxy term")
	})

	share("LabelsReachDownwardAPIFiles", func(c *cluster.Cluster) {
		c.StartPod(build.Pod("labelled", build.App("web", build.ExitsOnTerm, build.Mounts("info")),
			specFrom(c, `volumes: [{name: info, downwardAPI: {items: [{path: tier, fieldRef: {fieldPath: "metadata.labels['tier']"}}]}}]`)))
		c.Kubectl("label", "pod", "labelled", "tier=front")
		waitForOutput(c, "labelled", "cat /info/tier", "front")
	})

	share("SecondDeletionShortensTheGrace", func(c *cluster.Cluster) {
		p := c.StartPod(build.Pod("stubborn", build.Grace(3600), build.App("web", build.IgnoresTerm)))
		p.Remove()
		p.WaitMark("web term")
		c.Kubectl("delete", "pod", "stubborn", "--grace-period=1", "--wait=false")
		p.OnAgent().WaitGone()
	})

	share("EphemeralContainers", func(c *cluster.Cluster) {
		p := c.StartPod(build.Pod("debugged", build.EmptyDir("spare"), build.App("web", build.ExitsOnTerm)))
		image := p.State().Spec.Containers[0].Image
		c.Kubectl("debug", "debugged", "--image="+image, "--image-pull-policy=Never", "--profile=general", "--target=web", "-c", "look", "--", "sh", "-c", "cat /proc/1/cmdline; exit 3")
		wantEqual(c, "its exit code", waitEphemeral(p, "look", false).Terminated.ExitCode, 3)
		wantMatch(c, c.Kubectl("logs", "debugged", "-c", "look"), `say start`)

		c.ApplyYAML(`{apiVersion: v1, kind: ConfigMap, metadata: {name: late}, data: {WORD: hello}}`)
		c.Kubectl("patch", "pod", "debugged", "--subresource=ephemeralcontainers", "-p", fmt.Sprintf(`{"spec": {"ephemeralContainers": [{"name": "shell", "image": %q, "imagePullPolicy": "Never",
			"command": ["sh", "-c", "while read -r line; do echo got $line; [ $line = bye ] && exit; done"], "stdin": true, "tty": true,
			"envFrom": [{"configMapRef": {"name": "late"}}], "volumeMounts": [{"name": "spare", "mountPath": "/spare"}]}]}}`, image))
		waitEphemeral(p, "shell", true)
		wantMatch(c, c.Kubectl("exec", "debugged", "-c", "shell", "--", "sh", "-c", "touch /spare/file && echo $WORD"), `^hello$`)
		// The input stays open, since its end would end the session before the answer.
		attach := append([]string{"-c", `mkfifo "$0"; exec 3<>"$0"; echo bye >&3; exec "$@" <&3`, p.Dir() + "/input", node.KubectlProgram}, c.KubectlArgs("attach", "-i", "debugged", "-c", "shell")...)
		wantMatch(c, c.Exec("sh", attach...), `got bye`)
		waitEphemeral(p, "shell", false)
		wantEqual(c, "Ready", p.State().Is(v1.PodReady), true)
		p.Remove()
		p.WaitGone()
	})

	share("Resize", func(c *cluster.Cluster) {
		size := func(c *v1.Container) {
			c.Resources.Requests = v1.ResourceList{v1.ResourceCPU: resource.MustParse("10m"), v1.ResourceMemory: resource.MustParse("16Mi")}
			c.Resources.Limits = v1.ResourceList{v1.ResourceCPU: resource.MustParse("500m"), v1.ResourceMemory: resource.MustParse("64Mi")}
		}
		p := c.StartPod(build.Pod("resized", build.App("web", build.ExitsOnTerm, size), build.App("jvm", build.ExitsOnTerm, size, func(c *v1.Container) {
			c.ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer}}
		})))
		resize := func(name, resources string) {
			c.Kubectl("patch", "pod", "resized", "--subresource=resize", "-p", fmt.Sprintf(`{"spec": {"containers": [{"name": %q, "resources": %s}]}}`, name, resources))
		}
		resizeTo := func(name, cpu, memory string, inCgroup ...string) {
			resize(name, fmt.Sprintf(`{"requests": {"cpu": "20m"}, "limits": {"cpu": %q, "memory": %q}}`, cpu, memory))
			state := p.WaitFor("the resize of "+name, func(s node.State) bool {
				has := s.Container(name)
				return has.Ready && has.Resources.Limits.Memory().String() == memory && !s.Is(v1.PodResizeInProgress) && !s.Is(v1.PodResizePending)
			})
			wantEqual(c, "the allocated CPU", new(state.Container(name).AllocatedResources).Cpu().String(), "20m")
			wantMatch(c, c.CLI("exec", "-n", c.Namespace, "resized", "-c", name, "--", "sh", "-c",
				"cd /sys/fs/cgroup; cat cpu.max memory.max cpu/cpu.cfs_quota_us memory/memory.limit_in_bytes 2>/dev/null; true"), inCgroup...)
		}
		resizeTo("web", "1500m", "256Mi", `^150000\b`, `^268435456$`) // more than the whole pod had
		resizeTo("web", "300m", "48Mi", `^30000\b`, `^50331648$`)
		resizeTo("jvm", "100m", "96Mi", `^10000\b`, `^100663296$`) // the pod's CPU shrinks below that of the old run
		wantEqual(c, "the restarts", []int32{p.State().Container("web").RestartCount, p.State().Container("jvm").RestartCount}, []int32{0, 1})

		resize("web", `{"requests": {"cpu": "9000"}, "limits": {"cpu": "9000"}}`)
		waitCondition(p, v1.PodResizePending, v1.PodReasonInfeasible)
		resize("web", `{"requests": {"cpu": "20m", "memory": "4Ki"}, "limits": {"cpu": "300m", "memory": "4Ki"}}`)
		waitCondition(p, v1.PodResizeInProgress, v1.PodReasonError)
		resizeTo("web", "300m", "32Mi", `^33554432$`)
		p.WantCount("web start", 1)
	})

	share("ResizeBeforeTheAppStarts", func(c *cluster.Cluster) {
		cpu := func(limit string) build.Option {
			return func(c *v1.Container) {
				c.Resources.Requests = v1.ResourceList{v1.ResourceCPU: resource.MustParse("10m")}
				c.Resources.Limits = v1.ResourceList{v1.ResourceCPU: resource.MustParse(limit)}
			}
		}
		p := c.Pod(build.Pod("unready", build.Grace(1), build.InitStep("setup", "say start; await go", cpu("500m")), build.App("web", build.ExitsOnTerm, cpu("2"))))
		p.WaitMark("setup start") // by now web is being made, with its old limit
		c.Kubectl("patch", "pod", "unready", "--subresource=resize", "-p", `{"spec": {"containers": [{"name": "web", "resources": {"limits": {"cpu": "1"}}}]}}`)
		p.WaitEvent("ResizeCompleted", "")
		for _, event := range p.Events() {
			wantEqual(c, "the type of the event "+event.Message, event.Type, v1.EventTypeNormal)
		}
		p.Set("go")
		p.WaitMark("web start")
	})

	alone("ChangesOutlastTheAgent", func(c *cluster.Cluster) {
		c.Join()
		p := c.StartPod(build.Pod("kept", build.Grace(1), build.App("web", build.ExitsOnTerm)))
		image := p.State().Spec.Containers[0].Image
		c.Kubectl("debug", "kept", "--image="+image, "--image-pull-policy=Never", "--profile=general", "-c", "shell", "--", "sleep", "3600")
		before := waitEphemeral(p, "shell", true)

		c.Kill(c.Agent)
		c.Kubectl("set", "image", "pod/kept", "web="+path.Base(image)) // another name of the same image
		c.StartAgent()
		p.WaitRestarted("web", 1)
		wantEqual(c, "the ephemeral container", waitEphemeral(p, "shell", true), before)

		// State that cannot be read is not replaced. Reading /proc/1/mem at offset 0 fails with EIO.
		c.Kill(c.Agent)
		file := "/pods/" + string(p.State().UID) + ".json"
		for _, dir := range []string{node.RunDir, node.StateDir} {
			c.Must(errors.Join(os.Rename(dir+file, dir+file+".whole"), os.Symlink("/proc/1/mem", dir+file)))
		}
		c.StartAgent()
		c.StartPod(build.Pod("later", build.App("later", build.ExitsOnTerm)))
		c.Kill(c.Agent)
		for _, dir := range []string{node.RunDir, node.StateDir} {
			_, notALink := os.Readlink(dir + file)
			c.Must(errors.Join(notALink, os.Rename(dir+file+".whole", dir+file)))
		}
		p.WantCount("web start", 2)

		c.Must(errors.Join(os.RemoveAll(node.StateDir+"/pods"), os.RemoveAll(node.RunDir+"/pods")))
		c.StartAgent()
		p.WaitRestarted("web", 2)
		waitEphemeral(p, "shell", false)
	})
}

func waitEphemeral(p *node.Pod, name string, running bool) (state v1.ContainerState) {
	p.WaitFor("ephemeral container "+name, func(s node.State) bool {
		return slices.ContainsFunc(s.Status.EphemeralContainerStatuses, func(status v1.ContainerStatus) bool {
			state = status.State
			return status.Name == name && (running && state.Running != nil || !running && state.Terminated != nil)
		})
	})
	return state
}

func waitCondition(p *node.Pod, kind v1.PodConditionType, reason string) {
	p.WaitFor(string(kind)+" for "+reason, func(s node.State) bool {
		return slices.ContainsFunc(s.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == kind && c.Reason == reason })
	})
}
