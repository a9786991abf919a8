package metrics

import (
	"context"
	"net/http"
	goruntime "runtime"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
)

// Pages returns the Prometheus documents of a kubelet, by path.
func (r *Reporter) Pages() map[string]http.Handler {
	return map[string]http.Handler{
		"/metrics": page(r.addOwn, r.addClaims), "/metrics/resource": page(r.addResources), "/metrics/cadvisor": page(r.addCgroups),
		"/metrics/probes": page(r.addProbes), "/metrics/slis": page(r.Health.addIndicators),
	}
}

// addResources writes what metrics-server reads.
func (r *Reporter) addResources(_ context.Context, p *exposition) error {
	machine, _, err := readNode()
	if err != nil {
		return err
	}
	usageOf := func(subject string) func(labels string, of reading) {
		cpu := p.family(subject+"_cpu_usage_seconds_total", "counter", "CPU time used by the "+subject+".")
		memory := p.family(subject+"_memory_working_set_bytes", "gauge", "Memory charged to the "+subject+", less inactive file cache.")
		return func(labels string, of reading) {
			cpu.addAt(labels, of.CPU.Seconds(), of.at)
			memory.addAt(labels, float64(of.Memory), of.at)
		}
	}
	usageOf("node")("", machine)
	addPod, addContainer := usageOf("pod"), usageOf("container")
	started := p.family("container_start_time_seconds", "gauge", "When the container's present run began.")
	seen := map[string]bool{}
	for _, pod := range r.readPods() {
		if seen[pod.labels()] { // its containers would be counted as the other pod's
			continue
		}
		seen[pod.labels()] = true
		addPod(pod.labels(), pod.reading)
		for _, c := range pod.containers {
			of := label("container", c.name) + pod.labels()
			addContainer(of, c.reading)
			started.add(of, float64(c.began.UnixMilli())/1000)
		}
	}
	return nil
}

func (r *Reporter) addProbes(_ context.Context, p *exposition) error {
	kinds := map[string]string{"startup": "Startup", "liveness": "Liveness", "readiness": "Readiness"}
	results := map[string]string{"success": "successful", "failure": "failed", "error": "unknown"}
	probes := p.family("prober_probe_total", "counter", "Probe results since the agent started.")
	for _, pod := range r.Pods() {
		name, uid := r.InCluster(pod)
		ofPod, counts := label("namespace", pod.Namespace)+label("pod", name)+label("pod_uid", string(uid)), r.Counters.probesOf(pod.UID)
		for _, key := range probeKeys(pod) {
			probes.add(label("container", key.container)+ofPod+label("probe_type", kinds[key.probe])+label("result", results[key.result]), float64(counts[key]))
		}
	}
	return nil
}

// addOwn describes the agent, under the kubelet's names.
func (r *Reporter) addOwn(_ context.Context, p *exposition) error {
	p.family("kubelet_node_name", "gauge", "1, with the Node's name.").add(label("node", r.NodeName), 1)
	version := r.Version()
	major, rest, _ := strings.Cut(strings.TrimPrefix(version, "v"), ".")
	minor, _, _ := strings.Cut(rest, ".")
	p.family("kubernetes_build_info", "gauge", "1, with the version that the Node shows.").add(label("git_version", version)+label("major", major)+label("minor", minor)+
		label("go_version", goruntime.Version())+label("platform", goruntime.GOOS+"/"+goruntime.GOARCH), 1)
	if expiry := r.CredentialExpiry(); !expiry.IsZero() {
		p.family("kubelet_certificate_manager_client_ttl_seconds", "gauge", "Time until the node's client certificate expires.").add("", time.Until(expiry).Round(time.Second).Seconds())
	}
	addRunning(p, r.Pods())
	p.family("kubelet_pod_start_duration_seconds", "histogram", "Time from a pod's admission until all its app containers had started.").addHistogram(r.Counters.startTimes())
	addProcess(p)
	return nil
}

func addRunning(p *exposition, pods []*v1.Pod) {
	var active, running, exited float64
	for _, pod := range pods {
		active += oneIf(desired.Admitted(pod) && !desired.Finished(pod))
		for _, c := range statuses(pod) {
			running, exited = running+oneIf(c.State.Running != nil), exited+oneIf(c.State.Terminated != nil)
		}
	}
	p.family("kubelet_running_pods", "gauge", "Pods that have been admitted and have not finished.").add("", active)
	containers := p.family("kubelet_running_containers", "gauge", "Containers, by state.")
	containers.add(label("container_state", "running"), running)
	containers.add(label("container_state", "exited"), exited)
}
