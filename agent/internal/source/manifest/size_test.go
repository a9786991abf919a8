package manifest

import (
	"fmt"
	"strings"
	"testing"
)

func TestExpandedSizeIsBounded(t *testing.T) {
	text, times := strings.Repeat("x", 100_000), strings.Repeat
	variables := "env: [{name: A, value: " + text[:1000] + "}, {name: B, value: '" + times("$(A)", 100) + "'}], "
	spec := func(fields string) string {
		return "volumes: [{name: v, emptyDir: {}}], containers: [{name: app, image: a, " + fields + "}]"
	}
	pod := func(fields string) string {
		return "{apiVersion: v1, kind: Pod, metadata: {name: p},\nspec: {" + spec(fields) + "}}"
	}
	workload := func(kind, name string, replicas int, fields string) string {
		return fmt.Sprintf("---\n{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {replicas: %d, selector: {matchLabels: {a: b}}, "+
			"template: {metadata: {labels: {a: b}}, spec: {%s}}}}\n", kind, name, replicas, spec(fields))
	}
	job := func(counts string) string {
		return "{apiVersion: batch/v1, kind: Job, metadata: {name: j},\nspec: {" + counts + ", template: {spec: {restartPolicy: Never, " + spec("args: ["+text+"]") + "}}}}"
	}
	const app = "spec.containers[0]."
	for name, c := range map[string]struct{ text, field string }{
		"large variable": {pod(variables + "args: ['$(B)']"), ""},
		"escaped":        {pod(variables + "args: ['" + times("$$(B)", 1500) + "']"), ""},
		"never closed":   {pod("args: ['" + times("$(", 1<<19) + "']"), app + "args[0]"},
		"argument":       {pod(variables + "args: [a, '" + times("$(B)", 1500) + "']"), app + "args[1]"},
		"arguments":      {pod(variables + "args: [" + times("'$(B)', ", 1500) + "]"), "spec"},
		"variable":       {pod("env: [{name: A, value: " + text + "}, {name: A, value: $(A)$(A)}]"), app + "env[1].value"},
		"subPathExpr":    {pod(variables + "volumeMounts: [{name: v, mountPath: /v, subPathExpr: $(B)}]"), app + "volumeMounts[0].subPathExpr"},
		"probe":          {pod(variables + "livenessProbe: {exec: {command: ['" + times("$(A)", 200) + "']}}"), app + "livenessProbe.exec.command[0]"},
		"aliases":        {workload("Deployment", "d", 5, "args: [&a "+text+times(", *a", 600)+"]"), "spec.template." + app + "args[42]"},
		"many replicas":  {workload("Deployment", "d", MaxPods, "args: ["+text[:8000]+"]"), ""},
		"large replicas": {workload("Deployment", "d", 200, "args: ["+text+"]"), "spec.replicas"},
		"large set":      {workload("StatefulSet", "d", 200, "args: ["+text+"]"), "spec.replicas"},
		"large Job":      {job("parallelism: 200"), "spec.parallelism"},
		"long Job":       {job("completions: 5000"), ""},
		"many workloads": {workload("Deployment", "a", MaxPods, "") + workload("Deployment", "b", MaxPods, "") + workload("Deployment", "c", 1, ""), "spec.replicas"},
	} {
		errs := Parse("x.yaml", []byte(c.text)).Errors
		if c.field == "" && len(errs) > 0 || c.field != "" && (len(errs) != 1 || errs[0].Field != c.field || errs[0].Line < 2) {
			t.Errorf("%s: got %v, want an error at %q", name, errs, c.field)
		}
	}
}
