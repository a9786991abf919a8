package change

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"podherd/agent"
	"podherd/internal/apitypes"
	"podherd/internal/escape"
)

var kustomizationNames = []string{"kustomization.yaml", "kustomization.yml", "Kustomization"}

// refuseKustomizations keeps bases and patches from being taken for the result.
func refuseKustomizations(cmd *cobra.Command, paths []string, manifests []agent.ManifestFile) error {
	for _, m := range manifests {
		name, dir := filepath.Base(m.Path), filepath.Dir(m.Path)
		given := func(path string) bool { return filepath.Clean(path) == m.Path || filepath.Clean(path) == dir }
		excluded := m.State == apitypes.Ignored && apitypes.IsManifestPath(name) // by an ignore file, since not by its name
		if slices.Contains(kustomizationNames, name) && !excluded && slices.ContainsFunc(paths, given) && !onlyLists(m.Path, manifests) {
			return fmt.Errorf("%s is for kustomize, and is no manifest; use \"%s -k %s\", or name the manifests one by one", m.Path, cmd.CommandPath(), dir)
		}
	}
	return nil
}

// onlyLists reports whether a kustomization changes nothing, and names only files that are applied anyway.
func onlyLists(path string, manifests []agent.ManifestFile) bool {
	var plain struct {
		metav1.TypeMeta `json:",inline"`
		Resources       []string `json:"resources"`
	}
	text, err := os.ReadFile(path)
	if err != nil || yaml.UnmarshalStrict(text, &plain) != nil {
		return false
	}
	return !slices.ContainsFunc(plain.Resources, func(name string) bool {
		return !slices.ContainsFunc(manifests, func(m agent.ManifestFile) bool { return m.Path == filepath.Join(filepath.Dir(path), name) })
	})
}

// kustomize renders a folder with the user's own program.
func kustomize(cmd *cobra.Command, dir string) ([]byte, error) {
	if info, err := os.Stat(dir); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, fmt.Errorf("-k takes the folder that holds a kustomization.yaml, and %s is a file", dir)
	}
	for _, argv := range [][]string{{"kustomize", "build"}, {"kubectl", "kustomize"}} {
		program, err := exec.LookPath(argv[0])
		if err != nil {
			continue
		}
		var stderr bytes.Buffer
		render := exec.CommandContext(cmd.Context(), program, argv[1], absolute(dir)) // a relative path could be taken for a flag or a URL
		render.Stderr = &stderr
		text, err := render.Output()
		said := strings.TrimSpace(stderr.String())
		if err != nil {
			return nil, nothingChanged(fmt.Errorf("%s %s: %w\n%s", strings.Join(argv, " "), dir, err, said))
		} else if said != "" {
			cmd.PrintErrln(strings.Join(escape.Lines(said), "\n"))
		}
		return text, nil
	}
	return nil, errors.New("-k needs kustomize or kubectl, and neither is on PATH (sudo may have a PATH of its own)")
}
