package manifest_test

import (
	"slices"
	"strings"
	"testing"

	"podherd/agent/internal/source/manifest"
)

func TestLikelyMistakesGetAWarning(t *testing.T) {
	const loop = `command: [sh, -c, "while true; do date; sleep 1; done"]`
	app := func(fields string) string { return "containers: [{name: a, image: b, " + fields + "}]" }
	const live = "livenessProbe: {tcpSocket: {port: 80}}, "
	for spec, want := range map[string]string{
		app(loop): "each stop will take 30s",
		app(loop) + ", shareProcessNamespace: true":                                           "",
		app(loop) + ", terminationGracePeriodSeconds: 1":                                      "",
		app(`command: [sh, -c, "trap exit TERM; while :; do sleep 1; done"]`):                 "",
		app("args: [x]") + ", initContainers: [{name: i, image: b, " + loop + "}]":            "never ends",
		app(`command: [npm start]`):                                                           "one program's name",
		app(`command: ["/opt/My App/run"]`):                                                   "",
		app(`livenessProbe: {exec: {command: [pg_isready -q]}}`):                              "one program's name",
		app(`readinessProbe: {httpGet: {host: localhost, port: 80}}`):                         "is the node",
		app(`readinessProbe: {httpGet: {host: localhost, port: 80}}`) + ", hostNetwork: true": "",
		app(`lifecycle: {preStop: {exec: {command: [sh, -c, sleep 45]}}}`):                    "whole grace period",
		app(`lifecycle: {preStop: {sleep: {seconds: 5}}}`):                                    "",
		app(live + `readinessProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 60}`):        "kill the container 30s after",
		app(live + `readinessProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 20}`):        "",
	} {
		got := manifest.Parse("a.yaml", []byte("{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {"+spec+"}}"))
		if len(got.Errors) > 0 || len(got.Warnings) != min(1, len(want)) || want != "" && !strings.Contains(got.Warnings[0].Message, want) {
			t.Errorf("%s: errors %v, warnings %v; want %q", spec, got.Errors, got.Warnings, want)
		}
	}
}

func TestWarningsOnOneLineKeepTheirOrder(t *testing.T) {
	const probe = "Probe: {tcpSocket: {host: localhost, port: 80}}"
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: b, startup" + probe + ", readiness" + probe + ", liveness" + probe + "}]}}"
	first := manifest.Parse("a.yaml", []byte(pod)).Warnings
	for range 50 {
		if again := manifest.Parse("a.yaml", []byte(pod)).Warnings; len(again) != 3 || !slices.Equal(again, first) {
			t.Fatalf("got %v, and then %v", first, again)
		}
	}
}

func TestLocate(t *testing.T) {
	file := []byte("kind: List\napiVersion: v1\nitems:\n- apiVersion: v1\n  kind: Pod\n  metadata: {name: web}\n  spec:\n    containers:\n    - name: a\n      image: b\n")
	if lines, template := manifest.Locate(file, 4, "web"); lines["spec.containers[0].image"] != 10 || template != "" {
		t.Errorf("got %v and %q", lines, template)
	}
	if lines, _ := manifest.Locate(file, 4, "db"); lines != nil {
		t.Errorf("another pod got %v", lines)
	}
}
