package manifest

import (
	"slices"
	"strings"
	"testing"
)

func TestOtherFilesAreNamed(t *testing.T) {
	const configMap = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
	for _, c := range []struct{ name, text, want string }{
		{"base/kustomization.yaml", "resources: [web.yaml]\n", "podherd apply -k"},
		{"kustomization.yml", "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources: [web.yaml]\n", "podherd apply -k"},
		{"kustomization.yml", "kind: Kustomization\nresources: [web.yaml]\n", "podherd apply -k"},
		{"shop/Chart.yaml", "apiVersion: v2\nname: shop\n", "a Helm chart's description"},
		{"values-prod.yaml", "replicas: 2\n", "a Helm chart's values"},
		{"values.yaml", "", "a Helm chart's values"},
		{"shop/templates/a.yaml", "{{- if .Values.on }}\n" + configMap + "{{- end }}\n", "a template of a Helm chart"},
		{"templates/a.yaml", configMap + "data:\n  a: {{ .Values.a }}\n  b: {{ .Values.b }}\n", "a template of a Helm chart"},
		{"stack.yml", "version: '3'\nservices:\n  web: {}\n", "a Compose file"},
		{"package.json", `{"name": "shop"}`, "a build tool's file"},
		{"ci/test.yml", "on: push\njobs: {}\n", "a CI system's file"},
		{"settings.json", `{"a": 1}`, IgnoreFile},
		// A manifest keeps its own error, whatever its name and whatever it quotes.
		{"values.yaml", configMap + "dta: {}\n", `"data"`},
		{"a.yaml", configMap + "data: {a: '{{ .Values.a }}'}\nimutable: true\n", `"immutable"`},
	} {
		r := Parse(c.name, []byte(c.text))
		if got := slices.Concat(r.Errors, r.Warnings); len(got) != 1 || !strings.Contains(got[0].Message, c.want) {
			t.Errorf("%s: got %v, want one problem with %q", c.name, got, c.want)
		}
	}
	if r := Parse("values.yaml", []byte(configMap)); len(r.Objects) != 1 {
		t.Errorf("a manifest did not load because of its name: %v", r.Errors)
	}
}
