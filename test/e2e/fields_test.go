//go:build root

package e2e

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podherd/test/internal/node"
)

// specFields sets fields of a pod's spec, written as the inside of a YAML flow mapping.
func specFields(text string) part { return func(s *v1.PodSpec) { overlayFields(text, s) } }

// containerFields is specFields for a container.
func containerFields(text string) option { return func(c *v1.Container) { overlayFields(text, c) } }

func overlayFields[T any](text string, into *T) {
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), into); err != nil {
		panic(err)
	}
}

// An outputCase is what a script must print, word by word, in a container with some fields set.
type outputCase struct{ spec, container, script, want string }

func wantOutputs(n *node.Node, cases map[string]outputCase) {
	for name, s := range cases {
		n.Case(name, func(n *node.Node) {
			finish(n, pod(name, specFields(s.spec), app("job", s.script, containerFields(s.container))))
			wantEqual(n, "the output", strings.Fields(n.CLI("logs", name)), strings.Fields(s.want))
		})
	}
}
