package describe

import (
	"fmt"
	"io"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// Secret writes the size of each value, and never the value.
func Secret(out io.Writer, secret *v1.Secret) error {
	w := newWriter()
	w.field("Name", secret.Name)
	w.field("Namespace", secret.Namespace)
	w.labelsAndAnnotations(secret)
	w.field("Type", string(secret.Type))
	w.field("Data", each(slices.Sorted(maps.Keys(secret.Data)), func(key string) string { return fmt.Sprintf("%s: %d bytes", key, len(secret.Data[key])) })...)
	return w.flush(out)
}
