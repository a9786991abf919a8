package inspect

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
	"podherd/internal/escape"
)

// selection is the flags that say which objects are meant.
type selection struct {
	namespace, labels, fields string
	allNamespaces             bool
}

func (s *selection) addFlags(cmd *cobra.Command) {
	cli.AddNamespaceFlag(cmd, &s.namespace)
	cmd.Flags().BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
	cmd.Flags().StringVarP(&s.labels, "selector", "l", "", "label `selector`, as in app=web,tier!=test")
}

func (s *selection) query(k kind.Kind) client.Query {
	q := client.Query{Kind: k, Labels: s.labels, Fields: s.fields}
	if !s.allNamespaces && !k.ClusterScoped {
		q.Namespace = s.namespace
	}
	return q
}

// getEach goes on past names that are not found, as kubectl does, and joins their errors in notFound.
func getEach[T any](names []string, get func(name string) (T, error)) (found []T, notFound, err error) {
	for _, name := range names {
		switch object, err := get(name); {
		case apierrors.IsNotFound(err):
			notFound = errors.Join(notFound, err)
		case err != nil:
			return nil, nil, err
		default:
			found = append(found, object)
		}
	}
	return found, notFound, nil
}

func noneFound(namespace string) string {
	if namespace == "" {
		return "No resources found."
	}
	return fmt.Sprintf("No resources found in %s namespace.", escape.Line(namespace))
}
