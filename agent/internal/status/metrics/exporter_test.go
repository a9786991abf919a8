package metrics

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/lifecycle"
	"podherd/runtime"
)

func exporterOf(pods ...*v1.Pod) Exporter {
	machine := &Reporter{Pods: func() []*v1.Pod { return nil }}
	return Exporter{State: emptyState(), Reporter: machine, Counters: NewCounters(), Pods: func() []*v1.Pod { return pods }, Meter: Meter{Usage: func(runtime.Run) (runtime.Usage, error) {
		return runtime.Usage{CPU: 1500 * time.Millisecond, Memory: 8 << 30}, nil
	}}}
}

func get(t *testing.T, h http.Handler, path string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	h.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
	return answer
}

// wantSeries compares the lines of /metrics that begin with prefix.
func wantSeries(t *testing.T, e Exporter, prefix, want string) {
	t.Helper()
	got := "\n"
	for line := range strings.Lines(get(t, e.handler(), "/metrics").Body.String()) {
		if strings.HasPrefix(line, prefix) {
			got += line
		}
	}
	if got != want+"\n" {
		t.Errorf("got%swant%s", got, want)
	}
}

func TestSeriesOfAPod(t *testing.T) {
	web := podWith("web", running("app"), waiting("job", "a \"b\" \\ \n \xff"))
	web.Status.Phase, web.Status.Conditions = v1.PodRunning, []v1.PodCondition{{Type: v1.PodInitialized, Status: v1.ConditionTrue}, {Type: v1.PodReady, Status: v1.ConditionFalse}}
	web.Status.InitContainerStatuses = []v1.ContainerStatus{completed("init")}
	web.Status.ContainerStatuses[0].Ready, web.Status.ContainerStatuses[1].RestartCount = true, 3
	e := exporterOf(web)
	wantSeries(t, e, "podherd_pod_phase", `
podherd_pod_phase{namespace="shop",pod="web",phase="Pending"} 0
podherd_pod_phase{namespace="shop",pod="web",phase="Running"} 1
podherd_pod_phase{namespace="shop",pod="web",phase="Succeeded"} 0
podherd_pod_phase{namespace="shop",pod="web",phase="Failed"} 0`)
	wantSeries(t, e, "podherd_container_", `
podherd_container_state{namespace="shop",pod="web",container="init",state="terminated",reason="Completed"} 1
podherd_container_state{namespace="shop",pod="web",container="app",state="running",reason=""} 1
podherd_container_state{namespace="shop",pod="web",container="job",state="waiting",reason="a \"b\" \\ \n ?"} 1
podherd_container_ready{namespace="shop",pod="web",container="init"} 0
podherd_container_ready{namespace="shop",pod="web",container="app"} 1
podherd_container_ready{namespace="shop",pod="web",container="job"} 0
podherd_container_restarts_total{namespace="shop",pod="web",container="init"} 0
podherd_container_restarts_total{namespace="shop",pod="web",container="app"} 0
podherd_container_restarts_total{namespace="shop",pod="web",container="job"} 3
podherd_container_cpu_seconds_total{namespace="shop",pod="web",container="app"} 1.5
podherd_container_memory_working_set_bytes{namespace="shop",pod="web",container="app"} 8589934592`)
	wantSeries(t, e, "podherd_pod_ready", "\n"+`podherd_pod_ready{namespace="shop",pod="web"} 0`)
	web.Status.Conditions[1].Status = v1.ConditionTrue
	wantSeries(t, e, "podherd_pod_ready", "\n"+`podherd_pod_ready{namespace="shop",pod="web"} 1`)
}

// Prometheus wants each family once, with its series together under its TYPE line.
func TestMetricsAreInPrometheusTextFormat(t *testing.T) {
	answer := get(t, exporterOf(podWith("web", running("app")), podWith("db", waiting("app", "\"\n"))).handler(), "/metrics")
	if got := answer.Header().Get("Content-Type"); !strings.HasPrefix(got, "text/plain; version=0.0.4") {
		t.Errorf("the content type is %q", got)
	}
	const label = `\w+="(?:[^"\\\n]|\\["\\n])*"`
	head := regexp.MustCompile(`^(\w+) .+\n# TYPE (\w+) (counter|gauge|histogram)\n`)
	sample := regexp.MustCompile(`^(\w+?)(?:_bucket|_sum|_count)?(?:\{` + label + `(?:,` + label + `)*\})? [0-9.]+\n$`)
	series := map[string]int{}
	for _, family := range strings.Split(answer.Body.String(), "# HELP ")[1:] {
		h := head.FindStringSubmatch(family)
		if h == nil || h[1] != h[2] || (h[3] == "counter") != strings.HasSuffix(h[1], "_total") || series[h[1]] > 0 {
			t.Fatalf("bad or repeated family: %s", family)
		}
		for line := range strings.Lines(family[len(h[0]):]) {
			if s := sample.FindStringSubmatch(line); s == nil || s[1] != h[1] {
				t.Errorf("in %s: %q", h[1], line)
			}
			series[h[1]]++
		}
	}
	for _, name := range []string{"process_cpu_seconds_total", "process_resident_memory_bytes", "process_open_fds", "go_goroutines", "go_gc_heap_live_bytes"} {
		if series[name] != 1 {
			t.Errorf("%s has %d series", name, series[name])
		}
	}
}

func TestProbeResultsAreCountedFromZeroForEachPod(t *testing.T) {
	web := podWith("web")
	web.Spec.Containers = []v1.Container{{Name: "app", LivenessProbe: &v1.Probe{}}, {Name: "unprobed"}}
	e := exporterOf(web)
	liveness := lifecycle.Op{Kind: lifecycle.LivenessProbe, Container: "app"}
	for _, outcome := range []lifecycle.ProbeOutcome{lifecycle.ProbePassed, lifecycle.ProbeWarned, lifecycle.ProbeFailed} {
		e.Counters.Fact(web.UID, lifecycle.Probed{Op: liveness, Outcome: outcome})
	}
	e.Counters.Fact("another pod", lifecycle.Probed{Op: liveness, Outcome: lifecycle.ProbeErrored})
	const series = "\n" + `podherd_probe_results_total{namespace="shop",pod="web",container="app",probe="liveness",result=`
	wantSeries(t, e, "podherd_probe_", series+`"success"} 2`+series+`"failure"} 1`+series+`"error"} 0`)
	e.Counters.Forget(web)
	wantSeries(t, e, "podherd_probe_", series+`"success"} 0`+series+`"failure"} 0`+series+`"error"} 0`)
}

func TestStartLastsFromAdmissionUntilEveryAppHasStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := exporterOf()
		observeAfter := func(wait time.Duration, pod *v1.Pod) {
			time.Sleep(wait)
			e.Counters.Observe(desired.Observed{Pod: pod})
		}
		admitted := lifecycle.Done{Op: lifecycle.Op{Kind: lifecycle.Admit}}
		e.Counters.Fact("web", admitted)
		e.Counters.Fact("slow", admitted)
		e.Counters.Fact("removed", admitted)
		e.Counters.Forget(podWith("removed"))
		observeAfter(time.Second, podWith("web", running("a"), waiting("b", "ContainerCreating")))
		e.Counters.Fact("web", lifecycle.Done{Op: lifecycle.Op{Kind: lifecycle.Pull}})
		observeAfter(1500*time.Millisecond, podWith("web", completed("a"), running("b")))
		observeAfter(0, podWith("web", running("a"), running("b"))) // a restart is no new start
		observeAfter(0, podWith("removed", running("a")))
		observeAfter(0, podWith("started by an earlier agent", running("a")))
		observeAfter(1000*time.Second, podWith("slow", running("a")))

		wantSeries(t, e, "podherd_pod_start_", strings.ReplaceAll(`
_bucket{le="0.1"} 0
_bucket{le="0.25"} 0
_bucket{le="0.5"} 0
_bucket{le="1"} 0
_bucket{le="2.5"} 1
_bucket{le="5"} 1
_bucket{le="10"} 1
_bucket{le="30"} 1
_bucket{le="60"} 1
_bucket{le="120"} 1
_bucket{le="300"} 1
_bucket{le="600"} 1
_bucket{le="+Inf"} 2
_sum 1005
_count 2`, "\n", "\npodherd_pod_start_duration_seconds"))
	})
}

func TestHealthzFailsWhileTheAgentIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pings atomic.Int32
		unstuck := make(chan struct{})
		h := Exporter{Ping: func() { pings.Add(1); <-unstuck }}.handler()
		for range 3 {
			if answer := get(t, h, "/healthz"); answer.Code != http.StatusServiceUnavailable {
				t.Errorf("while stuck: %d %s", answer.Code, answer.Body)
			}
		}
		if pings.Load() != 1 {
			t.Errorf("%d pings are waiting", pings.Load())
		}
		close(unstuck)
		if answer := get(t, h, "/healthz"); answer.Code != http.StatusOK || answer.Body.String() != "ok\n" {
			t.Errorf("afterwards: %d %s", answer.Code, answer.Body)
		}
	})
}
