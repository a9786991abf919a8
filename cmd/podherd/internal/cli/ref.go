package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
	"podherd/internal/apitypes"
)

// Ref names one object.
type Ref struct {
	Kind            kind.Kind
	Namespace, Name string
}

// ParseNames reads kubectl's "TYPE [NAME...]" and "TYPE/NAME...".
func ParseNames(args []string, known kind.Set) (k kind.Kind, names []string, err error) {
	if len(args) == 0 {
		return k, nil, fmt.Errorf("say which type you mean: %s", strings.Join(known.Plurals(), ", "))
	}
	word, _, slashed := strings.Cut(args[0], "/")
	if k, err = known.Find(word); err != nil {
		return k, nil, err
	}
	if !slashed {
		return k, args[1:], nil
	}
	for _, arg := range args {
		word, name, _ := strings.Cut(arg, "/")
		if other, err := known.Find(word); err != nil || other != k || name == "" {
			return k, nil, errors.New("give either TYPE NAME... or TYPE/NAME..., all of one type")
		}
		names = append(names, name)
	}
	return k, names, nil
}

// ParseRef reads "TYPE/NAME", "TYPE NAME", or a lone NAME, which is of defaultKind.
func ParseRef(namespace string, args []string, defaultKind kind.Kind, known kind.Set) (Ref, error) {
	if len(args) == 1 && !strings.Contains(args[0], "/") {
		return Ref{defaultKind, namespace, args[0]}, nil
	}
	k, names, err := ParseNames(args, known)
	if err != nil {
		return Ref{}, err
	} else if len(names) != 1 {
		return Ref{}, errors.New("name exactly one object")
	}
	return Ref{k, namespace, names[0]}, nil
}

// ParseKey is the reverse of [Ref.Key], for an object of a known kind.
func ParseKey(key string, known kind.Set) (ref Ref, ok bool) {
	parts := strings.Split(key, "/")
	k, err := known.Find(parts[0])
	if err != nil || len(parts) != 3 {
		return ref, false
	}
	return Ref{k, parts[1], parts[2]}, true
}

// Key is how the agent lists an object of a manifest, as in "pod/default/web".
func (r Ref) Key() string { return r.Kind.Singular + "/" + r.Namespace + "/" + r.Name }

func (r Ref) String() string { return r.Kind.Singular + "/" + r.Name }

// Owns reports whether object belongs to this workload, directly or through a ReplicaSet or Job.
func (r Ref) Owns(object metav1.Object) bool {
	return object.GetNamespace() == r.Namespace && slices.ContainsFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
		return object.GetAnnotations()[apitypes.WorkloadAnnotation] == r.String() || strings.ToLower(owner.Kind) == r.Kind.Singular && owner.Name == r.Name
	})
}

// Get returns the object that ref names.
func Get[T any](ctx context.Context, c *client.Client, ref Ref) (*T, error) {
	return client.Get[T](ctx, c, client.Query{Kind: ref.Kind, Namespace: ref.Namespace}, ref.Name)
}

// Owned returns the objects of a kind that belong to a workload, which must exist.
func Owned[T metav1.Object](ctx context.Context, c *client.Client, owner Ref, k kind.Kind) ([]T, error) {
	if _, err := Get[struct{}](ctx, c, owner); err != nil {
		return nil, err
	}
	all, err := client.List[T](ctx, c, client.Query{Kind: k, Namespace: owner.Namespace})
	return slices.DeleteFunc(all, func(object T) bool { return !owner.Owns(object) }), err
}

// FindPod returns a pod, or else the last state of one that has gone, and then says so.
func FindPod(cmd *cobra.Command, c *client.Client, namespace, name string) (*v1.Pod, error) {
	pod, err := c.Pod(cmd.Context(), namespace, name)
	if !apierrors.IsNotFound(err) {
		return pod, err
	}
	if pod, err = c.RemovedPod(cmd.Context(), namespace, name); err == nil {
		SayRemoved(cmd, pod)
	}
	return pod, err
}

// SayRemoved tells the user that the output is about a pod that has gone.
func SayRemoved(cmd *cobra.Command, pod *v1.Pod) {
	cmd.PrintErrf("Pod %q has gone; this is what it left.\n", pod.Name)
}
