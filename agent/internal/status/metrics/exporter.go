package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	goruntime "runtime"
	gometrics "runtime/metrics"
	"slices"
	"syscall"
	"time"

	"golang.org/x/net/netutil"
	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

const (
	clientTimeout = 10 * time.Second
	// maxClients bounds what a port that anyone may reach can cost the agent.
	maxClients = 16
)

// Exporter serves /healthz and, on one page at /metrics, all that alerts need.
type Exporter struct {
	Meter    Meter
	Counters *Counters
	Pods     func() []*v1.Pod
	State    State
	Reporter *Reporter
	// Ping returns once the agent has shown that it is not stuck.
	Ping   func()
	Logger *slog.Logger
}

// Serve answers on listener until ctx ends.
func (e Exporter) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler: e.handler(), ErrorLog: slog.NewLogLogger(e.Logger.Handler(), slog.LevelWarn),
		ReadTimeout: clientTimeout, WriteTimeout: clientTimeout, MaxHeaderBytes: 16 << 10,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(netutil.LimitListener(listener, maxClients)); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve metrics: %w", err)
	}
	return nil
}

func (e Exporter) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", page(append(e.State.sections(), e.addOwn, e.Reporter.addClaims, e.Reporter.addCgroups)...))
	mux.Handle("GET /healthz", NewHealth(e.Ping).Handler("ok\n"))
	return mux
}

// ObjectsPage leaves out what [Reporter.Pages] has, which whoever scrapes both would count twice.
func (e Exporter) ObjectsPage() http.Handler { return page(append(e.State.sections(), e.addOwn)...) }

func (e Exporter) addOwn(_ context.Context, p *exposition) error {
	e.addPods(p)
	p.family("podherd_pod_start_duration_seconds", "histogram", "Time from a pod's admission until all its app containers had started.").addHistogram(e.Counters.startTimes())
	e.Counters.addCounts(p.family("podherd_repairs_total", "counter", "Repairs of the node, by what was repaired."), "what", e.Counters.repairs)
	e.Counters.addCounts(p.family("podherd_evictions_total", "counter", "Evictions of pods, by the resource that was short."), "resource", e.Counters.evictions)
	addProcess(p)
	return nil
}

func (e Exporter) addPods(p *exposition) {
	phase := p.family("podherd_pod_phase", "gauge", "1 for the pod's phase, 0 for the others.")
	podReady := p.family("podherd_pod_ready", "gauge", "1 if the pod is Ready.")
	state := p.family("podherd_container_state", "gauge", "1 for the container's state, with its reason.")
	ready := p.family("podherd_container_ready", "gauge", "1 if the container is ready.")
	restarts := p.family("podherd_container_restarts_total", "counter", "Restarts of the container.")
	cpu := p.family("podherd_container_cpu_seconds_total", "counter", "CPU time used by the container's present run.")
	memory := p.family("podherd_container_memory_working_set_bytes", "gauge", "Memory charged to the container, less inactive file cache.")
	probes := p.family("podherd_probe_results_total", "counter", "Probe results since the agent started.")
	for _, pod := range e.Pods() {
		ofPod := label("namespace", pod.Namespace) + label("pod", pod.Name)
		for _, name := range []v1.PodPhase{v1.PodPending, v1.PodRunning, v1.PodSucceeded, v1.PodFailed} {
			phase.add(ofPod+label("phase", string(name)), oneIf(pod.Status.Phase == name))
		}
		podReady.add(ofPod, oneIf(slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
			return c.Type == v1.PodReady && c.Status == v1.ConditionTrue
		})))
		for _, c := range statuses(pod) {
			of := ofPod + label("container", c.Name)
			state.add(of+stateLabels(c.State), 1)
			ready.add(of, oneIf(c.Ready))
			restarts.add(of, float64(c.RestartCount))
		}
		for _, s := range e.Meter.sample(pod) {
			cpu.add(ofPod+label("container", s.container), s.CPU.Seconds())
			memory.add(ofPod+label("container", s.container), float64(s.Memory))
		}
		counts := e.Counters.probesOf(pod.UID)
		for _, key := range probeKeys(pod) {
			probes.add(ofPod+label("container", key.container)+label("probe", key.probe)+label("result", key.result), float64(counts[key]))
		}
	}
}

// probeKeys includes results that have not come yet: rate() misses a series' first step unless it began at 0.
func probeKeys(pod *v1.Pod) (keys []probeKey) {
	for _, c := range podspec.Containers(&pod.Spec) {
		add := func(name string, probe *v1.Probe) {
			if probe != nil {
				keys = append(keys, probeKey{c.Name, name, "success"}, probeKey{c.Name, name, "failure"}, probeKey{c.Name, name, "error"})
			}
		}
		add("startup", c.StartupProbe)
		add("liveness", c.LivenessProbe)
		add("readiness", c.ReadinessProbe)
	}
	return keys
}

func stateLabels(state v1.ContainerState) string {
	switch {
	case state.Running != nil:
		return label("state", "running") + label("reason", "")
	case state.Terminated != nil:
		return label("state", "terminated") + label("reason", state.Terminated.Reason)
	case state.Waiting != nil:
		return label("state", "waiting") + label("reason", state.Waiting.Reason)
	}
	return label("state", "waiting") + label("reason", "")
}

// addProcess describes the agent itself, under the names that Prometheus' own library uses.
func addProcess(p *exposition) {
	p.family("go_goroutines", "gauge", "Goroutines in the agent.").add("", float64(goruntime.NumGoroutine()))
	heap := []gometrics.Sample{{Name: "/gc/heap/live:bytes"}}
	gometrics.Read(heap)
	p.family("go_gc_heap_live_bytes", "gauge", "Heap that the agent's last garbage collection found in use.").add("", float64(heap[0].Value.Uint64()))
	var used syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &used) == nil {
		p.family("process_cpu_seconds_total", "counter", "CPU time used by the agent.").add("", time.Duration(used.Utime.Nano()+used.Stime.Nano()).Seconds())
	}
	var kibibytes int64
	if scanProc("self/status", "VmRSS:", &kibibytes) == nil {
		p.family("process_resident_memory_bytes", "gauge", "Resident memory of the agent.").add("", float64(kibibytes<<10))
	}
	if open, err := os.ReadDir("/proc/self/fd"); err == nil {
		p.family("process_open_fds", "gauge", "Open files of the agent.").add("", float64(len(open)))
	}
}
