package change

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent"
	"podherd/internal/apitypes"
)

// targetPath returns a file's path in the manifest folder.
func (in *input) targetPath(m agent.ManifestFile) string {
	if in.name != "" {
		return filepath.Clean(in.name)
	}
	return inNamespace(in.namespace, in.ownName(m))
}

// inNamespace keeps apart the files that one input gives for two namespaces.
func inNamespace(namespace, path string) string {
	if namespace == metav1.NamespaceDefault {
		namespace = ""
	}
	return filepath.Join(namespace, path)
}

// supporting lists the kinds that standard input is named after only if it has no other.
// Earlier releases skipped them, and the same input must keep its name.
var supporting = []string{"serviceaccount", "role", "rolebinding", "clusterrole", "clusterrolebinding", "ingress", "ingressclass"}

func isSupporting(key string) bool { return slices.Contains(supporting, strings.Split(key, "/")[0]) }

func (in *input) ownName(m agent.ManifestFile) string {
	if in.kustomize != "" {
		return filepath.Base(absolute(in.kustomize)) + ".yaml"
	}
	if m.Path == stdinPath && len(m.Objects) > 0 {
		first := max(0, slices.IndexFunc(m.Objects, func(key string) bool { return !isSupporting(key) }))
		return strings.NewReplacer("/"+cmp.Or(in.namespace, metav1.NamespaceDefault)+"/", "-", "/", "-").Replace(m.Objects[first]) + ".yaml"
	}
	for _, given := range in.paths {
		if below, err := filepath.Rel(given, m.Path); err == nil && below != "." && filepath.IsLocal(below) {
			return below
		}
	}
	return filepath.Base(m.Path)
}

// origin names the folder that a file comes from. What one source gives for two namespaces is two apps.
func (in *input) origin(m agent.ManifestFile) string {
	host, _ := os.Hostname() // without one, the folder alone tells
	from, namespace := host+":"+absolute(cmp.Or(in.kustomize, filepath.Dir(m.Path))), in.namespace
	if m.Path == stdinPath && in.kustomize == "" {
		from = "standard input"
		// A renderer may have been told the namespace instead. What supports an app may be in any.
		if i := slices.IndexFunc(m.Objects, func(key string) bool { return !isSupporting(key) && namespaceOf(key) != "" }); i >= 0 {
			namespace = namespaceOf(m.Objects[i])
		}
	}
	if namespace == "" || namespace == metav1.NamespaceDefault {
		return from
	}
	return from + " for namespace " + namespace
}

// namespaceOf takes a key such as "pod/shop/web". It returns "" for an object that has none.
func namespaceOf(key string) string {
	if parts := strings.Split(key, "/"); len(parts) == 3 {
		return parts[1]
	}
	return ""
}

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil {
		return full
	}
	return path
}

func holdsHooks(path string) bool {
	_, isHooks := apitypes.OwnerOfHooks(path)
	return isHooks
}
