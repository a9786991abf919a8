//go:build root

package e2e

import (
	"debug/elf"
	"slices"
	"testing"

	"podherd/test/internal/node"
)

// One call of a method by a name that is not constant, as text/template makes,
// has the linker keep every exported method. That costs the agent 6 MB.
func TestTheLinkerDropsUnusedMethods(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		binary, err := elf.Open(node.Podherd)
		n.Must(err)
		defer binary.Close()
		symbols, err := binary.Symbols()
		n.Must(err)
		for name, want := range map[string]bool{"k8s.io/api/core/v1.(*Pod).DeepCopy": true, "k8s.io/api/core/v1.(*Pod).SwaggerDoc": false} {
			linked := slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })
			wantEqual(n, name+" is linked in (go build -ldflags=-dumpdep shows a ReflectMethod)", linked, want)
		}
	})
}
