//go:build root && cluster

package cluster

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/test/internal/build"
	"podherd/test/internal/cluster"
	"podherd/test/internal/node"
)

// boundTo passes over the scheduler.
func boundTo(c *cluster.Cluster) build.Part { return func(s *v1.PodSpec) { s.NodeName = c.Host } }

func requesting(name v1.ResourceName, amount resource.Quantity) build.Option {
	return func(c *v1.Container) { c.Resources.Requests = v1.ResourceList{name: amount} }
}

func waitMirror(c *cluster.Cluster, name string, other *v1.Pod) *v1.Pod {
	c.Helper()
	return cluster.WaitFor(c, name+"-"+c.Host, "a new, ready mirror", func(mirror *v1.Pod) bool {
		return (other == nil || mirror.UID != other.UID) && node.State{Pod: *mirror}.Is(v1.PodReady)
	})
}

func init() {
	share("QuickPodCostsFewRequests", func(c *cluster.Cluster) {
		requests := c.RecordRequests()
		p := c.Pod(build.Pod("quick", build.Policy(v1.RestartPolicyNever), build.App("job", "echo hello")))
		p.WaitPhase(v1.PodSucceeded)
		wantEqual(c, "the event's source", p.WaitEvent("Started", "").Source, v1.EventSource{Component: "kubelet", Host: c.Host})
		wantEqual(c, "the log", strings.TrimSpace(c.Kubectl("logs", "quick")), "hello")
		p.Remove()
		p.WaitGone()

		// The kubelet makes about 15, since it gets the pod before each patch. A slow start adds patches here too.
		own := slices.DeleteFunc(requests(), func(r cluster.Request) bool {
			return r.Object.Namespace != c.Namespace || r.Object.Resource != "pods" && r.Object.Resource != "events"
		})
		if c.Log(own); len(own) > 12 {
			c.Fatalf("%d requests for one pod", len(own))
		}
	})

	share("StatusIsSharedWithOtherWriters", func(c *cluster.Cluster) {
		spec := build.Pod("web", build.App("web", build.ExitsOnTerm))
		spec.Finalizers = []string{"example.com/keep"}
		p := c.StartPod(spec)
		p.WaitReady()
		cluster.Patch[v1.Pod](c, c.Namespace+"/web/status", `status: {conditions: [{type: Ready, status: "False"}, {type: Theirs, status: "True"}]}`)
		wantEqual(c, "their condition", p.WaitReady().Is("Theirs"), true)

		p.Remove()
		last := p.WaitFor("the node's deletion", func(s node.State) bool { return *s.DeletionGracePeriodSeconds == 0 })
		wantEqual(c, "the phase, Ready and their condition", fmt.Sprint(last.Status.Phase, last.Is(v1.PodReady), last.Is("Theirs")), "Succeededfalse true")
		cluster.Patch[v1.Pod](c, "web", `metadata: {finalizers: null}`)
		p.WaitGone()
	})

	share("ForcedDeletionAndAFinalPhaseStopAPod", func(c *cluster.Cluster) {
		p := c.StartPod(build.Pod("db", build.App("db", build.ExitsOnTerm)))
		c.Kubectl("delete", "pod", "db", "--force")
		p.Save()
		p.WaitMarks("db start", 2)
		wantEqual(c, "the successor's restarts", p.WaitReady().Container("db").RestartCount, 0)

		cluster.Patch[v1.Pod](c, c.Namespace+"/db/status", `status: {phase: Failed}`)
		ended := p.WaitFor("its container to end", func(s node.State) bool { return s.Container("db").State.Terminated != nil })
		wantEqual(c, "the phase", ended.Status.Phase, v1.PodFailed)
	})

	share("RejectionIsFinal", func(c *cluster.Cluster) {
		for name, r := range map[string]struct {
			part            build.Part
			reason, message string
		}{
			"large":  {build.App("large", "", requesting(v1.ResourceCPU, resource.MustParse("1000"))), "OutOfcpu", "requested: 1000000"},
			"astray": {func(s *v1.PodSpec) { s.NodeSelector = map[string]string{"rack": "other"} }, "NodeAffinity", "node affinity/selector"},
			"flex":   {build.Volume("data", v1.VolumeSource{FlexVolume: &v1.FlexVolumeSource{Driver: "example.com/disks"}}), "UnsupportedField", "spec.volumes[0].flexVolume"},
		} {
			p := c.Pod(build.Pod(name, boundTo(c), build.App("app", build.ExitsOnTerm), r.part))
			status := p.WaitPhase(v1.PodFailed).Status
			wantEqual(c, "the reason", status.Reason, r.reason)
			wantEqual(c, "the event", p.WaitEvent(r.reason, r.message).Message, status.Message)
			wantEqual(c, "the containers and starts", len(status.ContainerStatuses)+p.Count("app start"), 0)
			wantMatch(c, c.CLI("get", "pod", "-n", c.Namespace, name), ` 0/\d +`+r.reason+` `)
			wantMatch(c, failing(c, "logs", "-n", c.Namespace, name), `is not available: Pod was rejected`)
		}
	})

	share("FilePodsHaveMirrors", func(c *cluster.Cluster) {
		spec := build.Pod("mirrored", build.App("web", build.ExitsOnTerm, requesting(v1.ResourceCPU, resource.MustParse("7m"))),
			build.Volume("keys", v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "keys", Optional: new(true)}}))
		spec.Namespace = c.Namespace
		p := c.Apply(spec)
		mirror := waitMirror(c, "mirrored", nil)
		wantEqual(c, "the mirror's pod", mirror.Annotations[v1.MirrorPodAnnotationKey], string(p.State().UID))
		wantEqual(c, "its request", mirror.Spec.Containers[0].Resources.Requests.Cpu().String(), "7m")
		c.Wait("its events", func() bool {
			return slices.ContainsFunc(c.Events("Pod", mirror.Name), func(e v1.Event) bool { return e.Reason == "Started" && e.InvolvedObject.UID == mirror.UID })
		})

		cluster.Delete[v1.Pod](c, mirror.Name)
		mirror = waitMirror(c, "mirrored", mirror)
		p.Spec.Labels = map[string]string{"tier": "front"}
		p.Save()
		wantEqual(c, "the new label", waitMirror(c, "mirrored", mirror).Labels["tier"], "front")
		p.WantCount("web start", 1)

		cluster.Apply(c, &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "mirrored"}, Spec: v1.PodSpec{Containers: []v1.Container{{Name: "web", Image: "absent"}}}})
		cluster.WaitFor(c, "mirrored", "to be told of the file pod", func(pod *v1.Pod) bool { return pod.Status.Reason == "NameTaken" })
		cluster.Delete[v1.Pod](c, "mirrored")
		cluster.WaitGone[v1.Pod](c, "mirrored")
		p.Remove()
		cluster.WaitGone[v1.Pod](c, mirror.Name)
	})

	alone("MissedForcedDeletionFreesRoomAndName", func(c *cluster.Cluster) {
		c.Join()
		allCPU := requesting(v1.ResourceCPU, *cluster.Get[v1.Node](c, c.Host).Status.Allocatable.Cpu())
		db := c.StartPod(build.Pod("db", build.Grace(3600), build.App("db", build.IgnoresTerm, allCPU)))

		c.Kill(c.Agent)
		c.Kubectl("delete", "pod", "db", "--force")
		newcomer := c.Pod(build.Pod("newcomer", boundTo(c), build.App("web", build.ExitsOnTerm, allCPU)))
		successor := &db.Spec.Spec.Containers[0]
		successor.Resources, successor.Command = v1.ResourceRequirements{}, build.Pod("db", build.App("db", build.ExitsOnTerm)).Spec.Containers[0].Command
		db.Save()
		c.StartAgent()
		newcomer.WaitPhase(v1.PodRunning)
		db.WaitMarks("db start", 2)
		db.WantCount("db term", 1)
	})

	alone("RestartedAgentEndsNoPod", func(c *cluster.Cluster) {
		c.Join()
		cluster.Patch[v1.Node](c, c.Host, `metadata: {labels: {rack: a}}`)
		cpu := *cluster.Get[v1.Node](c, c.Host).Status.Allocatable.Cpu()
		kept := c.StartPod(build.Pod("kept", build.App("web", build.ExitsOnTerm, requesting(v1.ResourceCPU, cpu)),
			func(s *v1.PodSpec) { s.NodeSelector = map[string]string{"rack": "a"} }))
		deleted := c.StartPod(build.Pod("deleted", build.App("web", build.ExitsOnTerm)))
		done := c.StartPod(build.Pod("done", build.Policy(v1.RestartPolicyNever), build.App("job", "say start; await end")))

		c.Kill(c.Agent)
		cluster.Patch[v1.Node](c, c.Host, `metadata: {labels: {rack: null}}`)
		deleted.Remove()
		done.Set("end")
		c.StartAgent()
		deleted.WaitGone()
		deleted.WantCount("web term", 1)
		done.WaitPhase(v1.PodSucceeded)
		kept.WantCount("web term", 0)

		c.StartPod(build.Pod("critical", boundTo(c), build.App("web", build.ExitsOnTerm, requesting(v1.ResourceCPU, cpu)),
			func(s *v1.PodSpec) { s.PriorityClassName = "system-node-critical" }))
		victim := kept.WaitPhase(v1.PodFailed)
		wantEqual(c, "the victim's reason", victim.Status.Reason, "Preempting")
		wantEqual(c, "DisruptionTarget", victim.Is(v1.DisruptionTarget), true)
		kept.WantCount("web start", 1)
	})
}
