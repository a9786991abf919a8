package plan_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/source/plan"
	"podherd/internal/apitypes"
)

// folder is the content of some manifests, by path.
type folder map[string]string

const (
	podSpec    = "{containers: [{name: app, image: 'web:1', envFrom: [{configMapRef: {name: settings}}]}]}"
	followsMap = "annotations: {podherd/restart-on-config-change: 'true'}"
	pod        = "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: " + podSpec + "}"
	settings   = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: red}}"
	replicated = "metadata: {name: web}, spec: {replicas: 1, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: " + podSpec + "}}}"
	deployment = "{apiVersion: apps/v1, kind: Deployment, " + replicated
	stateful   = "{apiVersion: apps/v1, kind: StatefulSet, " + replicated
	jobSpec    = "{backoffLimit: 1, template: {spec: {restartPolicy: Never, containers: [{name: app, image: 'web:1'}]}}}"
	job        = "{apiVersion: batch/v1, kind: Job, metadata: {name: web}, spec: " + jobSpec + "}"
	cronJob    = "{apiVersion: batch/v1, kind: CronJob, metadata: {name: web}, spec: {schedule: '@daily', jobTemplate: {spec: " + jobSpec + "}}}"
)

func edit(text, old, replacement string) string { return strings.Replace(text, old, replacement, 1) }

// planned returns a line for each change, or the error.
func planned(t *testing.T, current, applied folder) string {
	t.Helper()
	var entries []catalog.Entry[catalog.Object]
	for path, text := range current {
		parsed := manifest.Parse(path, []byte(text))
		if len(parsed.Errors) > 0 {
			t.Fatal(parsed.Errors)
		}
		for _, o := range parsed.Objects {
			entries = append(entries, catalog.Entry[catalog.Object]{Object: o.Value, File: path, Line: o.Line})
		}
	}
	var files []apitypes.File
	for _, path := range slices.Sorted(maps.Keys(applied)) {
		files = append(files, apitypes.File{Path: path, Data: []byte(applied[path])})
	}
	changes, err := plan.Of(files, catalog.New(entries))
	if err != nil {
		return "error: " + err.Error()
	}
	var lines []string
	for _, c := range changes {
		lines = append(lines, fmt.Sprintf("%s %s in %s", c.Action, c.Object, c.File))
	}
	return strings.Join(lines, "\n")
}

func TestEditsOfOneObject(t *testing.T) {
	const claims = "volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]"
	for _, test := range []struct {
		object, old, replacement string
		want                     apitypes.Action
	}{
		{pod, "{apiVersion", "# a comment\n{apiVersion", apitypes.Unchanged},
		{pod, "web:1", "web:2", apitypes.Replace},
		{pod, "{name: web}", "{name: web, labels: {a: b}}", apitypes.Update},
		{pod, "{containers", "{restartPolicy: Always, containers", apitypes.Update},
		{pod, "{name: web}", "{name: web, " + followsMap + "}", apitypes.Update},
		{settings, "red", "blue", apitypes.Update},
		{deployment, "replicas: 1", "replicas: 3", apitypes.Update},
		{deployment, "web:1", "web:2", apitypes.Replace},
		{deployment, "{labels: {app: web}}", "{labels: {app: web, a: b}}", apitypes.Replace},
		{stateful, "replicas: 1", "replicas: 3", apitypes.Update},
		{stateful, "replicas: 1", "replicas: 1, " + claims, apitypes.Replace},
		{stateful, "replicas: 1", "replicas: 1, serviceName: db", apitypes.Replace},
		{job, "backoffLimit: 1", "backoffLimit: 5", apitypes.Update},
		{job, "backoffLimit: 1", "backoffLimit: 1, completions: 2", apitypes.Replace},
		{job, "web:1", "web:2", apitypes.Replace},
		{cronJob, "web:1", "web:2", apitypes.Update},
	} {
		edited := edit(test.object, test.old, test.replacement)
		got := planned(t, folder{"a.yaml": test.object}, folder{"a.yaml": edited})
		if edited == test.object || strings.Contains(got, "\n") || !strings.HasPrefix(got, string(test.want)+" ") {
			t.Errorf("%s\ngot %q, want %s", edited, got, test.want)
		}
	}
}

func TestChangesToAFolder(t *testing.T) {
	const both, nothing = pod + "\n---\n" + settings, "# empty"
	blue := edit(settings, "red", "blue")
	follower := edit(pod, "{name: web}", "{name: web, "+followsMap+"}")
	immutable := edit(settings, " data:", " immutable: true, data:")
	for name, test := range map[string]struct {
		current, applied folder
		want             string
	}{
		"a new file": {nil, folder{"a.yaml": both},
			"create configmap/default/settings in a.yaml\nstart pod/default/web in a.yaml"},
		"objects left out go": {folder{"a.yaml": both}, folder{"a.yaml": nothing},
			"remove configmap/default/settings in a.yaml\nstop pod/default/web in a.yaml"},
		"other files are not listed": {folder{"a.yaml": pod}, folder{"b.yaml": deployment},
			"start deployment/default/web in b.yaml"},
		"another namespace is another object": {folder{"a.yaml": pod}, folder{"a.yaml": edit(pod, "{name: web}", "{name: web, namespace: shop}")},
			"stop pod/default/web in a.yaml\nstart pod/shop/web in a.yaml"},
		"a move between files restarts nothing": {folder{"a.yaml": pod}, folder{"a.yaml": nothing, "b.yaml": pod},
			"update pod/default/web in b.yaml"},

		"new data leaves a pod alone": {folder{"a.yaml": pod, "b.yaml": settings}, folder{"b.yaml": blue},
			"update configmap/default/settings in b.yaml"},
		"new data replaces a pod that asks for that": {folder{"a.yaml": follower, "b.yaml": settings}, folder{"b.yaml": blue},
			"replace pod/default/web in a.yaml\nupdate configmap/default/settings in b.yaml"},
		"new data replaces a workload that asks for that": {folder{"a.yaml": edit(deployment, "{labels:", "{"+followsMap+", labels:"), "b.yaml": settings}, folder{"b.yaml": blue},
			"replace deployment/default/web in a.yaml\nupdate configmap/default/settings in b.yaml"},
		"no pod is replaced by one that could not start": {folder{"a.yaml": follower, "b.yaml": settings}, folder{"b.yaml": nothing},
			"remove configmap/default/settings in b.yaml"},
		"an immutable object can be removed": {folder{"a.yaml": immutable}, folder{"a.yaml": nothing},
			"remove configmap/default/settings in a.yaml"},

		"an error in one file refuses all": {nil, folder{"a.yaml": settings, "b.yaml": edit(pod, "name: app, ", "")},
			"error: b.yaml:1: spec.containers[0].name: is required"},
		"another file has the object": {folder{"a.yaml": both}, folder{"b.yaml": settings},
			"error: b.yaml:1: configmap/default/settings is already defined in a.yaml:3, which keeps it; apply it under that name with --name, or remove it there"},
		"two new files have one object": {nil, folder{"a.yaml": pod, "b.yaml": pod},
			"error: b.yaml:1: pod/default/web is already defined in a.yaml:1, which keeps it; apply it under that name with --name, or remove it there"},
		"an immutable object cannot be edited": {folder{"a.yaml": immutable}, folder{"a.yaml": edit(immutable, "red", "blue")},
			"error: a.yaml:1: immutable: configmap/default/settings is immutable; give the new data another name, or remove the object first and then add it again"},
	} {
		if got := planned(t, test.current, test.applied); got != test.want {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got, test.want)
		}
	}
}
