package volumes

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestKubeletPath(t *testing.T) {
	claim := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{}}
	for _, c := range []struct {
		source v1.VolumeSource
		bound  v1.PersistentVolumeSource
		want   string
	}{
		{source: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}, want: "kubernetes.io~empty-dir/data"},
		{source: v1.VolumeSource{Secret: &v1.SecretVolumeSource{}}, want: "kubernetes.io~secret/data"},
		{source: v1.VolumeSource{DownwardAPI: &v1.DownwardAPIVolumeSource{}}, want: "kubernetes.io~downward-api/data"},
		{source: v1.VolumeSource{Projected: &v1.ProjectedVolumeSource{}}, want: "kubernetes.io~projected/data"},
		{source: v1.VolumeSource{NFS: &v1.NFSVolumeSource{}}, want: "kubernetes.io~nfs/data"},
		{source: claim, bound: v1.PersistentVolumeSource{NFS: &v1.NFSVolumeSource{}}, want: "kubernetes.io~nfs/pv-1"},
		{source: claim, bound: v1.PersistentVolumeSource{HostPath: &v1.HostPathVolumeSource{}}},
		{source: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{}}},
	} {
		claimed := Claimed{Name: "pv-1", Volume: v1.PersistentVolumeSpec{PersistentVolumeSource: c.bound}}
		if got := kubeletPath(v1.Volume{Name: "data", VolumeSource: c.source}, claimed); got != c.want {
			t.Errorf("%s: got %q, want %q", sourceType(c.source), got, c.want)
		}
	}
}
