package describe

import (
	"cmp"
	"encoding/json"
	"fmt"

	v1 "k8s.io/api/core/v1"
)

func volumes(w writer, volumes []v1.Volume) {
	if len(volumes) == 0 {
		w.field("Volumes")
		return
	}
	under := w.section("Volumes")
	for i := range volumes {
		volume(under.section(volumes[i].Name), &volumes[i].VolumeSource)
	}
}

func volume(w writer, v *v1.VolumeSource) {
	switch {
	case v.EmptyDir != nil:
		w.field("Type", "EmptyDir")
		w.field("Medium", cmp.Or(string(v.EmptyDir.Medium), "Disk"))
		if limit := v.EmptyDir.SizeLimit; limit != nil {
			w.field("SizeLimit", limit.String())
		}
	case v.HostPath != nil:
		w.field("Type", "HostPath")
		w.field("Path", v.HostPath.Path)
		w.optional("HostPathType", valueOf(v.HostPath.Type))
	case v.ConfigMap != nil:
		w.field("Type", "ConfigMap")
		reference(w, "Name", v.ConfigMap.Name, v.ConfigMap.Optional, v.ConfigMap.Items)
	case v.Secret != nil:
		w.field("Type", "Secret")
		reference(w, "SecretName", v.Secret.SecretName, v.Secret.Optional, v.Secret.Items)
	case v.DownwardAPI != nil:
		w.field("Type", "DownwardAPI")
		w.field("Items", each(v.DownwardAPI.Items, downwardFile)...)
	case v.Projected != nil:
		w.field("Type", "Projected")
		for _, source := range v.Projected.Sources {
			projection(w, source)
		}
	case v.PersistentVolumeClaim != nil:
		w.field("Type", "PersistentVolumeClaim")
		w.field("ClaimName", v.PersistentVolumeClaim.ClaimName)
		w.field("ReadOnly", fmt.Sprint(v.PersistentVolumeClaim.ReadOnly))
	case v.Image != nil:
		w.field("Type", "Image")
		w.field("Reference", v.Image.Reference)
		w.optional("PullPolicy", string(v.Image.PullPolicy))
	case v.NFS != nil:
		w.field("Type", "NFS")
		w.field("Server", v.NFS.Server)
		w.field("Path", v.NFS.Path)
		w.field("ReadOnly", fmt.Sprint(v.NFS.ReadOnly))
	default:
		w.field("Source", asJSON(v))
	}
}

func projection(w writer, p v1.VolumeProjection) {
	switch {
	case p.ConfigMap != nil:
		reference(w, "ConfigMapName", p.ConfigMap.Name, p.ConfigMap.Optional, p.ConfigMap.Items)
	case p.Secret != nil:
		reference(w, "SecretName", p.Secret.Name, p.Secret.Optional, p.Secret.Items)
	case p.DownwardAPI != nil:
		w.field("DownwardAPI", each(p.DownwardAPI.Items, downwardFile)...)
	default:
		w.field("Source", asJSON(p))
	}
}

func reference(w writer, label, name string, optional *bool, items []v1.KeyToPath) {
	w.field(label, name)
	w.field("Optional", orFalse(optional))
	if len(items) > 0 {
		w.field("Items", each(items, func(item v1.KeyToPath) string { return item.Key + " -> " + item.Path })...)
	}
}

func downwardFile(file v1.DownwardAPIVolumeFile) string {
	from := v1.EnvVarSource{FieldRef: file.FieldRef, ResourceFieldRef: file.ResourceFieldRef}
	return file.Path + " " + envValue(v1.EnvVar{ValueFrom: &from})
}

// asJSON shows the rarer kinds, and any that Kubernetes adds.
func asJSON[T any](source T) string {
	text, err := json.Marshal(source)
	if err != nil {
		return err.Error()
	}
	return string(text)
}
