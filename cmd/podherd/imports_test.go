package main

import (
	"os/exec"
	"strings"
	"testing"
)

// Each of these, with all below it, costs memory in every podherd process, whether it is used or not.
var heavyImports = map[string]string{
	"k8s.io/client-go/kubernetes":      "internal/apiserver is the client; the clientset and its scheme cost 12 MB",
	"k8s.io/client-go/informers":       "apiserver.Resource.Follow lists and watches",
	"k8s.io/client-go/discovery":       "internal/apiserver knows its paths",
	"k8s.io/kubernetes":                "it is no library",
	"k8s.io/apiserver":                 "serve/kubelet checks callers itself",
	"k8s.io/component-base":            "status/metrics writes the text format itself",
	"github.com/google/gnostic-models": "apiserver.Diff makes strategic merge patches",
}

func TestTheProgramImportsNothingHeavy(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, ".").Output()
	if err != nil || !strings.Contains(string(out), "podherd/internal/apiserver") {
		t.Fatalf("list the imports: %v", err)
	}
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		for heavy, instead := range heavyImports {
			within := func(path string) bool { return strings.HasPrefix(path+"/", heavy+"/") }
			for _, path := range paths[1:] {
				if within(path) && !within(paths[0]) {
					t.Errorf("%s imports %s: %s", paths[0], path, instead)
				}
			}
		}
	}
}
