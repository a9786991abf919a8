package describe

import (
	"cmp"
	"encoding/json"
	"fmt"

	v1 "k8s.io/api/core/v1"
)

func volumes(s sheet, volumes []v1.Volume) {
	if len(volumes) == 0 {
		s.field("Volumes")
		return
	}
	under := s.section("Volumes")
	for i := range volumes {
		volume(under.section(volumes[i].Name), &volumes[i].VolumeSource)
	}
}

func volume(s sheet, v *v1.VolumeSource) {
	switch {
	case v.EmptyDir != nil:
		s.field("Type", "EmptyDir")
		s.field("Medium", cmp.Or(string(v.EmptyDir.Medium), "Disk"))
		if limit := v.EmptyDir.SizeLimit; limit != nil {
			s.field("SizeLimit", limit.String())
		}
	case v.HostPath != nil:
		s.field("Type", "HostPath")
		s.field("Path", v.HostPath.Path)
		s.optional("HostPathType", text(v.HostPath.Type))
	case v.ConfigMap != nil:
		s.field("Type", "ConfigMap")
		reference(s, "Name", v.ConfigMap.Name, v.ConfigMap.Optional, v.ConfigMap.Items)
	case v.Secret != nil:
		s.field("Type", "Secret")
		reference(s, "SecretName", v.Secret.SecretName, v.Secret.Optional, v.Secret.Items)
	case v.DownwardAPI != nil:
		s.field("Type", "DownwardAPI")
		s.field("Items", each(v.DownwardAPI.Items, downwardFile)...)
	case v.Projected != nil:
		s.field("Type", "Projected")
		for _, source := range v.Projected.Sources {
			projection(s, source)
		}
	case v.PersistentVolumeClaim != nil:
		s.field("Type", "PersistentVolumeClaim")
		s.field("ClaimName", v.PersistentVolumeClaim.ClaimName)
		s.field("ReadOnly", fmt.Sprint(v.PersistentVolumeClaim.ReadOnly))
	case v.Image != nil:
		s.field("Type", "Image")
		s.field("Reference", v.Image.Reference)
		s.optional("PullPolicy", string(v.Image.PullPolicy))
	case v.NFS != nil:
		s.field("Type", "NFS")
		s.field("Server", v.NFS.Server)
		s.field("Path", v.NFS.Path)
		s.field("ReadOnly", fmt.Sprint(v.NFS.ReadOnly))
	default:
		s.field("Source", asWritten(v))
	}
}

func projection(s sheet, p v1.VolumeProjection) {
	switch {
	case p.ConfigMap != nil:
		reference(s, "ConfigMapName", p.ConfigMap.Name, p.ConfigMap.Optional, p.ConfigMap.Items)
	case p.Secret != nil:
		reference(s, "SecretName", p.Secret.Name, p.Secret.Optional, p.Secret.Items)
	case p.DownwardAPI != nil:
		s.field("DownwardAPI", each(p.DownwardAPI.Items, downwardFile)...)
	default:
		s.field("Source", asWritten(p))
	}
}

func reference(s sheet, label, name string, optional *bool, items []v1.KeyToPath) {
	s.field(label, name)
	s.field("Optional", isSet(optional))
	if len(items) > 0 {
		s.field("Items", each(items, func(item v1.KeyToPath) string { return item.Key + " -> " + item.Path })...)
	}
}

func downwardFile(file v1.DownwardAPIVolumeFile) string {
	from := v1.EnvVarSource{FieldRef: file.FieldRef, ResourceFieldRef: file.ResourceFieldRef}
	return file.Path + " " + value(v1.EnvVar{ValueFrom: &from})
}

// asWritten shows the rarer kinds, and any that Kubernetes adds.
func asWritten[T any](source T) string {
	text, err := json.Marshal(source)
	if err != nil {
		return err.Error()
	}
	return string(text)
}
