package defaults

import (
	"fmt"
	"hash/crc32"
	"path"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

const (
	// RootCA is the ConfigMap with the certificate that verifies the API. It needs no file.
	RootCA = "kube-root-ca.crt"
	// MinTokenSeconds and MaxTokenSeconds are Kubernetes' bounds for a token's life.
	MinTokenSeconds, MaxTokenSeconds = 600, 1 << 32

	tokenVolumePrefix = "kube-api-access-"
	tokenDir          = "/var/run/secrets/kubernetes.io/serviceaccount"
)

// Account is what a pod gets from its service account. It is saved with the pod, apart from
// the spec, so that a change to it restarts nothing. It is a stored format.
type Account struct {
	Token       bool                      `json:"token,omitempty"`
	PullSecrets []v1.LocalObjectReference `json:"pullSecrets,omitempty"`
}

// AddTo changes a pod that has its defaults and its UID, as an API server does.
func (a Account) AddTo(pod *v1.Pod) {
	if len(a.PullSecrets) > 0 {
		pod.Spec.ImagePullSecrets = a.PullSecrets
	}
	if !a.Token {
		return
	}
	name, mounted := fmt.Sprintf("%s%05x", tokenVolumePrefix, crc32.ChecksumIEEE([]byte(pod.UID))>>12), false
	for _, c := range podspec.Containers(&pod.Spec) {
		if !mountsTokenDir(c) {
			c.VolumeMounts, mounted = append(c.VolumeMounts, v1.VolumeMount{Name: name, MountPath: tokenDir, ReadOnly: true}), true
		}
	}
	if !mounted {
		return
	}
	source := v1.VolumeSource{Projected: &v1.ProjectedVolumeSource{Sources: []v1.VolumeProjection{
		{ServiceAccountToken: &v1.ServiceAccountTokenProjection{Path: v1.ServiceAccountTokenKey, ExpirationSeconds: new(int64(3607))}},
		{ConfigMap: &v1.ConfigMapProjection{
			LocalObjectReference: v1.LocalObjectReference{Name: RootCA}, Items: []v1.KeyToPath{{Key: v1.ServiceAccountRootCAKey, Path: v1.ServiceAccountRootCAKey}},
		}},
		{DownwardAPI: &v1.DownwardAPIProjection{Items: []v1.DownwardAPIVolumeFile{
			{Path: v1.ServiceAccountNamespaceKey, FieldRef: &v1.ObjectFieldSelector{FieldPath: "metadata.namespace"}},
		}}},
	}}}
	defaultVolume(&source)
	pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: name, VolumeSource: source})
}

// UsesToken reports whether any of a pod's volumes has a token in it.
func UsesToken(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Projected != nil && projectsToken(v.Projected) })
}

// LacksToken reports whether some container has nothing where clients look for a token.
func LacksToken(pod *v1.Pod) bool {
	return slices.ContainsFunc(podspec.Containers(&pod.Spec), func(c *v1.Container) bool { return !mountsTokenDir(c) })
}

func mountsTokenDir(c *v1.Container) bool {
	return slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return path.Join("/", m.MountPath) == tokenDir })
}
