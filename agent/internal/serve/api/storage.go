package api

import (
	"errors"
	"net/http"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/builtin/claims"
	"podherd/internal/apitypes"
)

// registerStorage serves what pods keep and read. Secrets are not served.
func (cfg *Config) registerStorage(r *router, own string) {
	(&resource[*v1.ConfigMap, *v1.ConfigMap]{
		kind: v1.SchemeGroupVersion.WithKind("ConfigMap"), plural: "configmaps", shortNames: []string{"cm"}, store: cfg.ConfigMaps, show: asStored[*v1.ConfigMap],
		columns: []metav1.TableColumnDefinition{column("Name", always), {Name: "Data", Type: "integer"}, column("Age", always)},
		cells: func(c *v1.ConfigMap, now time.Time) []any {
			return []any{c.Name, len(c.Data) + len(c.BinaryData), age(c.CreationTimestamp.Time, now)}
		},
	}).register(r)
	(&resource[*v1.PersistentVolumeClaim, *v1.PersistentVolumeClaim]{
		kind: v1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), plural: "persistentvolumeclaims", shortNames: []string{"pvc"},
		store: cfg.Claims.Claims, show: asStored[*v1.PersistentVolumeClaim], cells: claimCells,
		columns: storageColumns("Name", "Status", "Volume", "Capacity", "Access Modes", "StorageClass", "Age"),
	}).register(r)
	(&resource[*v1.PersistentVolume, *v1.PersistentVolume]{
		kind: v1.SchemeGroupVersion.WithKind("PersistentVolume"), plural: "persistentvolumes", shortNames: []string{"pv"}, nodeWide: true,
		store: cfg.Claims.Volumes, show: asStored[*v1.PersistentVolume], cells: volumeCells,
		columns: storageColumns("Name", "Capacity", "Access Modes", "Reclaim Policy", "Status", "Claim", "StorageClass", "Age"),
	}).register(r)
	r.handle(http.MethodGet, own+"/claims", cfg.serveClaims)
	r.handle(http.MethodDelete, own+"/namespaces/{namespace}/claims/{name}", cfg.removeClaim)
}

func asStored[T object](stored T) T { return stored }

func storageColumns(names ...string) (columns []metav1.TableColumnDefinition) {
	for _, name := range names {
		columns = append(columns, column(name, always))
	}
	return columns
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

func (cfg *Config) serveClaims(w http.ResponseWriter, _ *http.Request) error {
	writeJSON(w, http.StatusOK, claimList{TypeMeta: metav1.TypeMeta{Kind: "ClaimList", APIVersion: "podherd/v1"}, Items: cfg.Claims.List()})
	return nil
}

func (cfg *Config) removeClaim(w http.ResponseWriter, r *http.Request) error {
	was, err := cfg.Claims.Remove(r.PathValue("namespace"), r.PathValue("name"))
	switch {
	case errors.Is(err, claims.ErrUnknown):
		return failure(http.StatusNotFound, metav1.StatusReasonNotFound, err.Error())
	case errors.Is(err, claims.ErrRefused):
		return failure(http.StatusConflict, metav1.StatusReasonConflict, err.Error())
	case err == nil:
		writeJSON(w, http.StatusOK, was)
	}
	return err
}
