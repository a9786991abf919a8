package api

import (
	"net/http"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/status/cache"
	"podherd/internal/apitypes"
)

// Storage serves what pods keep and read: Secrets, ConfigMaps, claims and volumes.
type Storage struct {
	*cache.Objects
	Binder interface {
		List() []apitypes.Claim
		Remove(namespace, name string) (apitypes.Claim, error)
	}
}

func (g Storage) register(r *router) {
	(&resource[*v1.Secret, *v1.Secret]{
		kind: v1.SchemeGroupVersion.WithKind("Secret"), plural: "secrets", store: g.Secrets, convert: asStored[*v1.Secret],
		fields:  map[string]func(*v1.Secret) string{"type": func(s *v1.Secret) string { return string(s.Type) }},
		columns: []metav1.TableColumnDefinition{column("Name", always), column("Type", always), {Name: "Data", Type: "integer"}, column("Age", always)},
		cells: func(s *v1.Secret, now time.Time) []any {
			return []any{s.Name, string(s.Type), len(s.Data), age(s.CreationTimestamp.Time, now)}
		},
	}).register(r)
	(&resource[*v1.ConfigMap, *v1.ConfigMap]{
		kind: v1.SchemeGroupVersion.WithKind("ConfigMap"), plural: "configmaps", shortNames: []string{"cm"}, store: g.ConfigMaps, convert: asStored[*v1.ConfigMap],
		columns: []metav1.TableColumnDefinition{column("Name", always), {Name: "Data", Type: "integer"}, column("Age", always)},
		cells: func(c *v1.ConfigMap, now time.Time) []any {
			return []any{c.Name, len(c.Data) + len(c.BinaryData), age(c.CreationTimestamp.Time, now)}
		},
	}).register(r)
	(&resource[*v1.PersistentVolumeClaim, *v1.PersistentVolumeClaim]{
		kind: v1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), plural: "persistentvolumeclaims", shortNames: []string{"pvc"},
		store: g.Claims, convert: asStored[*v1.PersistentVolumeClaim], cells: claimCells,
		columns: plainColumns("Name", "Status", "Volume", "Capacity", "Access Modes", "StorageClass", "Age"),
	}).register(r)
	(&resource[*v1.PersistentVolume, *v1.PersistentVolume]{
		kind: v1.SchemeGroupVersion.WithKind("PersistentVolume"), plural: "persistentvolumes", shortNames: []string{"pv"}, clusterScoped: true,
		store: g.Volumes, convert: asStored[*v1.PersistentVolume], cells: volumeCells,
		columns: plainColumns("Name", "Capacity", "Access Modes", "Reclaim Policy", "Status", "Claim", "StorageClass", "Age"),
	}).register(r)
	r.handle(http.MethodGet, podherdAPI+"/claims", g.serveClaims)
	r.handle(http.MethodDelete, podherdAPI+"/namespaces/{namespace}/claims/{name}", g.removeClaim)
}

func claimCells(c *v1.PersistentVolumeClaim, now time.Time) []any {
	class := ""
	if c.Spec.StorageClassName != nil {
		class = *c.Spec.StorageClassName
	}
	return []any{c.Name, c.Status.Phase, c.Spec.VolumeName, capacity(c.Status.Capacity), accessModes(c.Status.AccessModes), class, age(c.CreationTimestamp.Time, now)}
}

func volumeCells(v *v1.PersistentVolume, now time.Time) []any {
	claim := ""
	if ref := v.Spec.ClaimRef; ref != nil {
		claim = ref.Namespace + "/" + ref.Name
	}
	return []any{
		v.Name, capacity(v.Spec.Capacity), accessModes(v.Spec.AccessModes), v.Spec.PersistentVolumeReclaimPolicy,
		v.Status.Phase, claim, v.Spec.StorageClassName, age(v.CreationTimestamp.Time, now),
	}
}

func capacity(list v1.ResourceList) string {
	if size, known := list[v1.ResourceStorage]; known {
		return size.String()
	}
	return ""
}

func accessModes(modes []v1.PersistentVolumeAccessMode) string {
	short := map[v1.PersistentVolumeAccessMode]string{v1.ReadWriteOnce: "RWO", v1.ReadOnlyMany: "ROX", v1.ReadWriteMany: "RWX", v1.ReadWriteOncePod: "RWOP"}
	var words []string
	for _, mode := range modes {
		words = append(words, short[mode])
	}
	return strings.Join(words, ",")
}

type claimList struct {
	metav1.TypeMeta `json:",inline"`
	Items           []apitypes.Claim `json:"items"`
}

func (g Storage) serveClaims(w http.ResponseWriter, _ *http.Request) error {
	writeJSON(w, http.StatusOK, claimList{TypeMeta: metav1.TypeMeta{Kind: "ClaimList", APIVersion: "podherd/v1"}, Items: g.Binder.List()})
	return nil
}

func (g Storage) removeClaim(w http.ResponseWriter, r *http.Request) error {
	was, err := g.Binder.Remove(r.PathValue("namespace"), r.PathValue("name"))
	if err == nil {
		writeJSON(w, http.StatusOK, was)
	}
	return err
}
