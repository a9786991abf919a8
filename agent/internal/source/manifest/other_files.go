package manifest

import (
	"bytes"
	"path"
	"slices"
	"strings"
)

// IgnoreFile is the name of the file whose patterns say which files in its folder are not manifests.
const IgnoreFile = ".podherdignore"

const (
	listIt         = "list it in " + IgnoreFile
	renderKustom   = `its patches, images and generators are not applied, and the files beside it load as they are; use "podherd apply -k DIR" from another folder, or ` + listIt
	renderChart    = `use "helm template CHART | podherd apply -f -", and list the chart's folder in ` + IgnoreFile
	notAnObject    = "this is not a Kubernetes object: "
	kustomizeGroup = "kustomize.config.k8s.io"
)

// otherFiles are those that repositories keep beside their manifests. Names are patterns for a name in lower case, without its extension.
var otherFiles = []struct {
	names, keys  []string // any of the names, or all of the keys at the start of lines
	what, advice string
}{
	{names: []string{"kustomization"}, what: "kustomize's input", advice: renderKustom},
	{names: []string{"chart"}, what: "a Helm chart's description", advice: renderChart},
	{names: []string{"values", "values?*", "*values"}, what: "a Helm chart's values", advice: `give it to "helm template -f", and ` + listIt},
	{names: []string{"helmfile"}, what: "Helmfile's input", advice: `use "helmfile template | podherd apply -f -", and ` + listIt},
	{
		names: []string{"compose", "compose.*", "compose-*", "docker-compose*", "podman-compose*"}, keys: []string{"services"}, what: "a Compose file",
		advice: `write its services as manifests, which "kompose convert" can draft, and ` + listIt,
	},
	{names: []string{"package", "package-lock", "pnpm-lock", "pnpm-workspace", "tsconfig*", "composer"}, what: "a build tool's file", advice: listIt},
	{names: []string{"azure-pipelines", "bitbucket-pipelines", "cloudbuild", "buildspec", "*gitlab-ci", "renovate"}, keys: []string{"on", "jobs"}, what: "a CI system's file", advice: listIt},
}

// explainOtherFile replaces the errors of a file that was never meant as a manifest with one that says what it is.
// A file that loads is left alone.
func explainOtherFile(name string, data []byte, errs []Problem) []Problem {
	if len(errs) == 0 {
		return errs
	}
	if isHelmTemplate(name, data) {
		return []Problem{{File: name, Line: errs[0].Line, Message: "this looks like a template of a Helm chart; " + renderChart}}
	}
	if hasKey(data, "kind") || bytes.Contains(data, []byte(`"apiVersion"`)) {
		return errs
	}
	base := strings.ToLower(strings.TrimSuffix(path.Base(name), path.Ext(name)))
	for _, other := range otherFiles {
		named := slices.ContainsFunc(other.names, func(pattern string) bool { matches, _ := path.Match(pattern, base); return matches })
		if named || other.keys != nil && !slices.ContainsFunc(other.keys, func(key string) bool { return !hasKey(data, key) }) {
			return []Problem{{File: name, Line: errs[0].Line, Message: notAnObject + "it looks like " + other.what + "; " + other.advice}}
		}
	}
	return errs
}

func hasKey(data []byte, key string) bool {
	return bytes.HasPrefix(data, []byte(key+":")) || bytes.Contains(data, []byte("\n"+key+":"))
}

// isHelmTemplate leaves out what Helm has rendered, which may quote its expressions in a ConfigMap.
func isHelmTemplate(name string, data []byte) bool {
	has := func(text string) bool { return bytes.Contains(data, []byte(text)) }
	return strings.Contains("/"+name, "/templates/") && has("{{") && !has("# Source: ") &&
		slices.ContainsFunc([]string{".Values", ".Release.", ".Chart.", `include "`}, has)
}
