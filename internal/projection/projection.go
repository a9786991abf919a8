// Package projection gives configMap, secret, downwardAPI and projected volumes one form. It only computes.
package projection

import v1 "k8s.io/api/core/v1"

// Of returns a configMap, secret, downwardAPI or projected volume in the form of a
// projected one. It returns nil for other volumes.
func Of(volume v1.Volume) *v1.ProjectedVolumeSource {
	one := func(mode *int32, user *int64, source v1.VolumeProjection) *v1.ProjectedVolumeSource {
		return &v1.ProjectedVolumeSource{DefaultMode: mode, DefaultUser: user, Sources: []v1.VolumeProjection{source}}
	}
	if s := volume.ConfigMap; s != nil {
		return one(s.DefaultMode, s.DefaultUser, v1.VolumeProjection{
			ConfigMap: &v1.ConfigMapProjection{LocalObjectReference: s.LocalObjectReference, Items: s.Items, Optional: s.Optional},
		})
	}
	if s := volume.Secret; s != nil {
		return one(s.DefaultMode, s.DefaultUser, v1.VolumeProjection{
			Secret: &v1.SecretProjection{LocalObjectReference: v1.LocalObjectReference{Name: s.SecretName}, Items: s.Items, Optional: s.Optional},
		})
	}
	if s := volume.DownwardAPI; s != nil {
		return one(s.DefaultMode, s.DefaultUser, v1.VolumeProjection{DownwardAPI: &v1.DownwardAPIProjection{Items: s.Items}})
	}
	return volume.Projected
}
