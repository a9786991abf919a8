package manifest

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestUnsupportedNamesWhatAClustersPodCannotHave(t *testing.T) {
	for spec, want := range map[string]string{
		`hostUsers: true, serviceAccountName: a, volumes: [{projected: {sources: [{serviceAccountToken: {path: t}}]}}]`: "",
		`containers: [{securityContext: {procMount: Default, seLinuxOptions: {type: spc_t}}}]`:                          "",
		`securityContext: {seLinuxOptions: {level: s0}}`:                                                                "spec.securityContext.seLinuxOptions",
		`hostUsers: false`: "spec.hostUsers",
		`containers: [{volumeDevices: [{name: disk, devicePath: /dev/disk}]}]`:              "",
		`volumes: [{emptyDir: {}}, {csi: {driver: d}}, {rbd: {}}]`:                          "spec.volumes[2].rbd",
		`resourceClaims: [{name: gpu}], containers: [{resources: {claims: [{name: gpu}]}}]`: "spec.containers[0].resources.claims spec.resourceClaims",
	} {
		var pod v1.Pod
		if err := yaml.UnmarshalStrict([]byte("spec: {"+spec+"}"), &pod); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(Unsupported(&pod, true), " "); got != want {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}

func TestLabelsPassOnAMachineWithoutSELinux(t *testing.T) {
	label := &v1.SELinuxOptions{Level: "s0"}
	pod := &v1.Pod{Spec: v1.PodSpec{
		SecurityContext: &v1.PodSecurityContext{SELinuxOptions: label},
		Containers:      []v1.Container{{SecurityContext: &v1.SecurityContext{SELinuxOptions: label}}},
	}}
	if with, without := Unsupported(pod, true), Unsupported(pod, false); len(with) != 2 || len(without) != 0 {
		t.Errorf("unsupported with SELinux: %q; without: %q", with, without)
	}
}
