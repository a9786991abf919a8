package differential

import (
	"encoding/json"
	"regexp"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"podherd/test/differential/internal/script"
)

func TestASeedAlwaysGivesTheSamePod(t *testing.T) {
	for seed := range uint64(50) {
		if diff := cmp.Diff(generate(seed).manifest(), generate(seed).manifest()); diff != "" {
			t.Fatalf("seed %d:\n%s", seed, diff)
		}
	}
}

func TestTheDefaultSeedsCoverEveryFeature(t *testing.T) {
	var all []byte
	for seed := range uint64(300) {
		s := generate(1 + seed)
		text, err := json.Marshal(s.manifest())
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, text...)
		for _, st := range s.steps {
			all = append(all, st.request+" "...)
		}
	}
	for _, feature := range []string{
		`"restartPolicy":"Always","termination`, `"restartPolicy":"OnFailure"`, `"restartPolicy":"Never"`,
		`"name":"init-`, `"name":"side-`, `no-such-command`,
		`"startupProbe":{"exec`, `"startupProbe":{"httpGet`, `"startupProbe":{"tcpSocket`, `"startupProbe":{"grpc`,
		`"readinessProbe":{"exec`, `"readinessProbe":{"httpGet`, `"readinessProbe":{"tcpSocket`, `"readinessProbe":{"grpc`,
		`"livenessProbe":{"exec`, `"livenessProbe":{"httpGet`, `"livenessProbe":{"tcpSocket`, `"livenessProbe":{"grpc`,
		`"postStart":{"exec`, `"postStart":{"httpGet`, `"postStart":{"sleep`,
		`"preStop":{"exec`, `"preStop":{"httpGet`, `"preStop":{"sleep`,
		`"terminationGracePeriodSeconds":0`, `"failureThreshold":\d,"terminationGracePeriodSeconds"`,
		`IgnoresTerm`, `ExitsByItself`, `PostStart\W+fails`, `PreStop\W+fails`, `PreStop\W+hangs`, `Startup\W+fails`,
		`/exit `, `/ready/false `, `/ready/true `, `/liveness/\+--`,
	} {
		if !regexp.MustCompile(feature).Match(all) {
			t.Errorf("no scenario has %s", feature)
		}
	}
}

func TestRequestsGoOnlyToRunningContainers(t *testing.T) {
	for seed := range uint64(2000) {
		s := generate(seed)
		for i, st := range s.steps {
			if st.to != nil && !s.steps[i-1].want[s.index(st.to.Name)].running {
				t.Errorf("seed %d: %q is for a container that does not run", seed, st.name)
			}
			if last := i == len(s.steps)-1; last != (st.want == nil) {
				t.Errorf("seed %d: step %d is %q; the removal must come last", seed, i, st.name)
			}
		}
	}
}

func TestAStepIsNotOverBeforeStatusAndTraceShowIt(t *testing.T) {
	s := &scenario{containers: []*container{newContainer(app, "web")}}
	st := step{want: []steadyState{{runs: 2, running: true, started: true, ready: true}}}
	status := func(restarts int32, ready bool) v1.PodStatus {
		return v1.PodStatus{Phase: v1.PodRunning, ContainerStatuses: []v1.ContainerStatus{{
			Name: "web", RestartCount: restarts, Started: new(true), Ready: ready,
			State: v1.ContainerState{Running: &v1.ContainerStateRunning{}},
		}}}
	}
	marks := []mark{{"web", 0, script.Start}, {"web", 1, script.Start}}
	got := []bool{
		s.isSteady(st, status(1, true), marks),
		s.isSteady(st, status(0, true), marks),
		s.isSteady(st, status(1, false), marks),
		s.isSteady(st, status(1, true), marks[:1]),
	}
	if want := []bool{true, false, false, false}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
