package metrics

import (
	"cmp"
	"context"
	"strconv"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (s State) addPods(_ context.Context, p *exposition) error {
	pods, _ := s.Objects.Pods.List()
	for _, pod := range pods {
		of := p.object("kube_pod_", "pod", pod).with("uid", string(pod.UID))
		addPodState(of, pod)
		of.prefix = "kube_pod_container_"
		addContainerStates(of, pod, pod.Spec.Containers, pod.Status.ContainerStatuses)
		of.prefix = "kube_pod_init_container_"
		addContainerStates(of, pod, pod.Spec.InitContainers, pod.Status.InitContainerStatuses)
	}
	return nil
}

func addPodState(of subject, pod *v1.Pod) {
	creator := cmp.Or(metav1.GetControllerOfNoCopy(pod), &metav1.OwnerReference{})
	of.with("host_ip", pod.Status.HostIP).with("pod_ip", pod.Status.PodIP).with("node", pod.Spec.NodeName).
		with("created_by_kind", creator.Kind).with("created_by_name", creator.Name).with("priority_class", pod.Spec.PriorityClassName).
		with("host_network", strconv.FormatBool(pod.Spec.HostNetwork)).gauge("info", "1, with the pod's addresses and creator.", 1)
	of.owner(pod)
	of.time("created", "When the pod was created.", &pod.CreationTimestamp)
	of.time("start_time", "When the pod was started.", pod.Status.StartTime)
	of.oneOf("status_phase", "1 for the pod's phase.", "phase", string(pod.Status.Phase), "Pending", "Running", "Succeeded", "Failed", "Unknown")
	if reason := pod.Status.Reason; reason != "" {
		of.with("reason", reason).gauge("status_reason", "1, with the reason for the pod's phase.", 1)
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == v1.PodReady {
			of.condition("status_ready", "1 for the status of the pod's Ready condition.", "condition", c.Status)
		} else if c.Type == v1.PodScheduled && c.Status == v1.ConditionFalse {
			of.gauge("status_unschedulable", "1 while the pod waits to be admitted.", 1)
		}
	}
}

func addContainerStates(ofPod subject, pod *v1.Pod, containers []v1.Container, statuses []v1.ContainerStatus) {
	images := map[string]string{}
	for _, c := range containers {
		images[c.Name] = c.Image
		of := ofPod.with("container", c.Name).with("node", pod.Spec.NodeName)
		of.resources("resource_requests", "What the container requests.", c.Resources.Requests)
		of.resources("resource_limits", "The container's limits.", c.Resources.Limits)
	}
	for _, c := range statuses {
		of := ofPod.with("container", c.Name)
		of.with("image_spec", images[c.Name]).with("image", c.Image).with("image_id", c.ImageID).with("container_id", c.ContainerID).gauge("info", "1, with the container's image.", 1)
		of.gauge("status_ready", "1 if the container is ready.", oneIf(c.Ready))
		of.page.family(of.prefix+"status_restarts_total", "counter", "Restarts of the container.").add(of.labels, float64(c.RestartCount))
		of.gauge("status_waiting", "1 if the container is waiting.", oneIf(c.State.Waiting != nil))
		of.gauge("status_running", "1 if the container is running.", oneIf(c.State.Running != nil))
		of.gauge("status_terminated", "1 if the container has ended.", oneIf(c.State.Terminated != nil))
		if waiting := c.State.Waiting; waiting != nil {
			of.with("reason", waiting.Reason).gauge("status_waiting_reason", "1, with why the container is waiting.", 1)
		}
		if end := c.State.Terminated; end != nil {
			of.with("reason", end.Reason).gauge("status_terminated_reason", "1, with why the container has ended.", 1)
		}
		if last := c.LastTerminationState.Terminated; last != nil {
			of.with("reason", last.Reason).gauge("status_last_terminated_reason", "1, with why the container's previous run ended.", 1)
			of.count("status_last_terminated_exitcode", "The exit code of the container's previous run.", last.ExitCode)
			of.time("status_last_terminated_timestamp", "When the container's previous run ended.", &last.FinishedAt)
		}
	}
}
