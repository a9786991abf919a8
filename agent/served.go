package agent

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/files"
)

// publishWritten hands the API the objects that it serves much as they are written.
func (a *agent) publishWritten(snapshot files.Snapshot) {
	a.cache.Namespaces.Declare(snapshot.Namespaces)
	a.cache.SetConfigMaps(catalog.Identified[v1.ConfigMap](snapshot.Objects))
	a.cache.SetSecrets(catalog.Identified[v1.Secret](snapshot.Objects))
	if a.cluster != nil {
		a.cache.SetServices(nil, nil, nil) // no router will say so
	}
	a.publishIngresses()
}

// publishIngresses is also called when the node's address changes. A joined node has no Services for them to lead to.
func (a *agent) publishIngresses() {
	if a.cluster != nil {
		return
	}
	a.publishingIngresses.Lock()
	defer a.publishingIngresses.Unlock()
	objects := a.objects()
	a.cache.SetIngresses(catalog.Identified[networking.Ingress](objects), catalog.Identified[networking.IngressClass](objects), a.runtime.HostIP())
}

func isIngress(key string) bool {
	return strings.HasPrefix(key, "ingress/") || strings.HasPrefix(key, "ingressclass/")
}

// withoutIngresses marks the files' Ingresses and their classes as skipped, on a joined node.
func (c *cluster) withoutIngresses(all []ManifestFile) []ManifestFile {
	return c.without(all, isIngress, func(file *ManifestFile, key string) {
		file.Warnings = append(slices.Clip(file.Warnings), ManifestProblem{
			File: file.Path, Message: key + " is skipped, since a cluster's controller reads only the cluster's objects; create it with kubectl",
		})
	})
}
